"""How the time to load and plan a model grows with its nodes, inputs and outputs."""

import gc
import time
from collections.abc import Callable
from statistics import fmean, median

import numpy as np
import onnx

import crosskern as ck
from bench import peers
from bench.arrays import TOLERANCE, Feeds, relative_error
from bench.outcomes import Figures, Outcome, Untimed

SMALL, LARGE = 200, 2000
REPEATS = 3
FREE_SIZE = 2


def _each(template: str, count: int, between: str = " ") -> str:
    """The template for each number `{i}`, which `{j}` follows."""
    return between.join(template.format(i=i, j=i + 1) for i in range(count))


def _names(template: str, count: int) -> str:
    return _each(template, count, ", ")


def _chain(step: str, constants: str = "") -> Callable[[int], str]:
    return lambda n: f"(float[b, 8] x0) => (x{n}) <{constants}> {{ {_each(step, n)} }}"


# In ONNX's text syntax.
GRAPHS: dict[str, Callable[[int], str]] = {
    "Sum of many inputs": lambda n: f"""({_names("float[b, 8] x{i}", n)}) => (y)
        {{ y = Sum({_names("x{i}", n)}) }}""",
    "Concat of many free sizes": lambda n: f"""({_names("float[b{i}, 8] x{i}", n)}) => (y)
        {{ y = Concat<axis=0>({_names("x{i}", n)}) }}""",
    "Sum of many free sizes": lambda n: f"""({_names("float[b{i}] x{i}", n)}) => (y) <int64 s0 = {{0}}>
        {{ {_each("n{i} = Size(x{i}) s{j} = Add(s{i}, n{i})", n)} y = Cast<to=1>(s{n}) }}""",
    "Split into many outputs": lambda n: f"""(float[b, {n}] x) => ({_names("y{i}", n)})
        {{ {_names("y{i}", n)} = Split<axis=1, num_outputs={n}>(x) }}""",
    "Split of a free size": lambda n: f"""(float[b] x) => (y) <int64[1] n = {{{n}}}>
        {{ t = Tile(x, n) {_names("p{i}", n)} = Split<num_outputs={n}>(t) y = Max({_names("p{i}", n)}) }}""",
    "Split by many free sizes": lambda n: f"""({_names("float[b{i}] x{i}", n)}) => ({_names("y{i}", n)})
        {{ {_each("s{i} = Shape(x{i})", n)} sizes = Concat<axis=0>({_names("s{i}", n)})
           x = Concat<axis=0>({_names("x{i}", n)}) t = Tanh(x) {_names("y{i}", n)} = Split(t, sizes) }}""",
    "One tensor that many read": lambda n: f"""(float[b, 8] x) => ({_names("y{i}", n)})
        <{_names("float w{i} = {{{j}}}", n)}> {{ t = Tanh(x) {_each("y{i} = Mul(t, w{i})", n)} }}""",
    "Many products of one tensor": lambda n: f"""(float[b, 2] x) => (y)
        <{_names("float[2, 2] w{i} = {{1, 2, {i}, 4}}", n)}>
        {{ {_each("p{i} = MatMul(x, w{i})", n)} y = Concat<axis=1>({_names("p{i}", n)}) }}""",
    "Chain of activations": _chain("x{j} = Sin(x{i})"),
    "Chain of softmaxes": _chain("s{i} = Softmax(x{i}) x{j} = Sub(s{i}, x{i})"),
    "Chain of concatenations": _chain(
        "r{i} = Slice(x{i}, start, end) x{j} = Concat<axis=0>(x{i}, r{i})",
        "int64[1] start = {0}, int64[1] end = {1}",
    ),
    "Chain of reshapes": _chain(
        "s{i} = Shape(x{i}) f{i} = Flatten<axis=0>(x{i}) t{i} = Tanh(f{i}) x{j} = Reshape(t{i}, s{i})"
    ),
    "Chain of Ifs on data": _chain(
        """m{i} = ReduceMax<keepdims=0>(x{i}) c{i} = Less(m{i}, zero)
        x{j} = If(c{i}) <then_branch = a () => (o) {{ o = Neg(x{i}) }},
                         else_branch = b () => (o) {{ o = Tanh(x{i}) }}>""",
        "float zero = {0}",
    ),
}  # fmt: skip


def sample(graph: str) -> tuple[onnx.ModelProto, Feeds]:
    """The model of one of `GRAPHS`, and inputs for it."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 20]> g {graph}')
    shapes = {
        i.name: [d.dim_value or FREE_SIZE for d in i.type.tensor_type.shape.dim] for i in model.graph.input
    }
    random = np.random.default_rng(0)
    return model, {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}


def _seconds(model: onnx.ModelProto, feeds: Feeds, backend: str) -> float:
    gc.collect()
    start = time.perf_counter()
    ck.load(model, backend=backend).run(feeds)
    return time.perf_counter() - start


def growth(graph: Callable[[int], str], backend: str) -> Outcome:
    """From the model to its first result, once the kernels are compiled."""
    samples = {count: sample(graph(count)) for count in (SMALL, LARGE)}
    for model, feeds in samples.values():
        results = ck.load(model, backend=backend).run(feeds).values()
        expected = peers.cpu_session(model, 1, {}).run(None, feeds)
        if (error := max(map(relative_error, map(np.asarray, results), expected))) > TOLERANCE:
            return Untimed.wrong(error)
    # In turns, and for as long at each size: or else the small one alone would fit a machine's fast spells.
    rounds = [
        [fmean(_seconds(*samples[count], backend) for _ in range(LARGE // count)) for count in samples]
        for _ in range(REPEATS)
    ]
    small, large = map(median, zip(*rounds, strict=True))
    return Figures({f"seconds for {SMALL}": small, f"seconds for {LARGE}": large, "growth": large / small})
