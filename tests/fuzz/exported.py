"""Random ONNX graphs whose shapes, bounds and branches are computed from sizes, as exporters write them."""

import itertools
from random import Random
from typing import NamedTuple

import numpy as np
from onnx import TensorProto, helper

from crosskern import Spec
from tests import models

FLOAT, DOUBLE, INT32, INT64 = TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.INT32, TensorProto.INT64
TO_THE_END = 2**63 - 1
MOST_AXES = 4


class Tensor(NamedTuple):
    """Of float32."""

    name: str
    rank: int


class Exporter:
    """`self.Add(a, 1)` adds a node and returns its output's name. What is no name becomes a constant."""

    def __init__(self, random: Random, inputs: dict[str, Spec]):
        self.random, self.inputs = random, inputs
        self.nodes, self.constants, self._numbers = [], {}, itertools.count()
        self.tensors = [Tensor(name, len(spec.shape)) for name, spec in inputs.items()]
        self.sizes = []  # int64 scalars

    def __getattr__(self, op_type):
        def add(*operands, outputs=1, **attributes):
            names = [f"t{next(self._numbers)}" for _ in range(outputs)]
            self.nodes.append(models.node(op_type, list(map(self._name, operands)), names, **attributes))
            return names[0] if outputs == 1 else names

        return add

    def _name(self, operand):
        if isinstance(operand, Tensor | str):
            return getattr(operand, "name", operand)
        name = f"c{len(self.constants)}"
        self.constants[name] = np.float32(operand) if type(operand) is float else np.asarray(operand)
        return name

    def subgraph(self, build, **inputs):
        """`build` takes the names of the inputs, whose types are given, and returns those of the outputs."""
        outer, self.nodes = self.nodes, []
        names = [f"{name}{next(self._numbers)}" for name in inputs]
        outputs = [helper.make_empty_tensor_value_info(self.Identity(name)) for name in build(*names)]
        declared = [
            helper.make_tensor_value_info(n, *kind) for n, kind in zip(names, inputs.values(), strict=True)
        ]
        inner, self.nodes = self.nodes, outer
        return helper.make_graph(inner, "body", declared, outputs)

    def vector(self, *sizes):
        return self.Concat(*([s] if isinstance(s, int) else self.Unsqueeze(s, [0]) for s in sizes), axis=0)

    def axis(self, x):
        return self.random.randrange(x.rank)

    def dimension(self, x, axis):
        axis -= self.random.choice([0, x.rank])
        end = {"end": axis + 1} if axis != -1 else {}
        return self.random.choice([
            lambda: self.Gather(self.Shape(x), axis),
            lambda: self.Squeeze(self.Shape(x, start=axis, **end)),
            lambda: self.Squeeze(self.Slice(self.Shape(x), [axis], [axis + 1 or TO_THE_END]), [0]),
        ])()  # fmt: skip

    def dimensions(self, x):
        return [self.dimension(x, axis) for axis in range(x.rank)]

    def size(self, depth=2):
        """Any function of the sizes so far, which may be negative or huge."""
        x = self.random.choice(self.tensors)
        if depth and self.random.random() < 0.8:
            formula = self.random.choice(FORMULAS)
            self.sizes.append(formula(self, self.size(depth - 1), self.random.randint(1, 5)))
            return self.sizes[-1]
        return self.random.choice([
            *[lambda: self.dimension(x, self.axis(x))] * 6,
            lambda: self.Size(x),
            lambda: self.ReduceProd(self.Shape(x, start=1), keepdims=0),
            lambda: self.ReduceMax(self.Shape(x), keepdims=0),
            lambda: self.Gather(self.Shape(self.NonZero(self.Greater("x", 0.5))), 1),
        ])()  # fmt: skip

    def between(self, low, high):
        """A size within these bounds."""
        size = self.size()
        is_clipped = self.random.random() < 0.4
        return self.Clip(size, low, high) if is_clipped else self.Add(self.Mod(size, high - low + 1), low)

    def model(self, outputs):
        return models.model(self.nodes, self.inputs, outputs, constants=self.constants, opset=20)


def _through_floats(g, size, number):
    """As in ceil(height / stride). ONNX leaves the cast of a float past int64 undefined."""
    code, dtype = g.random.choice([(FLOAT, np.float32), (DOUBLE, np.float64)])
    x = g.Cast(g.Clip(size, -(10**6), 10**6), to=code)
    x = g.random.choice([g.Div, g.Mul, lambda x, _: g.Sqrt(g.Abs(x))])(
        x, dtype(number / g.random.choice([1, 2, 10]))
    )
    return g.Cast(g.random.choice([g.Floor, g.Ceil, g.Round, g.Identity])(x), to=INT64)


def _chosen(g, size, number):
    test = g.random.choice([g.Less, g.Equal, g.Greater, g.LessOrEqual, g.GreaterOrEqual])
    return g.Where(test(size, g.random.choice([number, g.size(0)])), g.size(0), g.random.choice([size, -1]))


def _divisor(g, number):
    return g.random.choice([number, -number - 1, g.Max(g.size(0), 1)])


FORMULAS = [
    lambda g, size, number: g.random.choice([g.Add, g.Sub, g.Mul, g.Min, g.Max])(size, g.size(1)),
    lambda g, size, number: g.random.choice([g.Add, g.Sub, g.Mul, g.Min, g.Max])(size, number),
    lambda g, size, number: g.Sub(number, size),
    lambda g, size, number: g.Div(size, _divisor(g, number)),
    lambda g, size, number: g.Div(g.Add(size, number - 1), number),
    lambda g, size, number: g.Mod(size, _divisor(g, number)),
    lambda g, size, number: g.random.choice([g.Neg, g.Abs, g.Sign])(size),
    lambda g, size, number: g.Cast(g.Mul(g.Cast(size, to=INT32), np.int32(number**13)), to=INT64),
    lambda g, size, number: g.Div(g.Mul(size, 2**61 + number), 2**60),
    lambda g, size, number: g.Cast(g.Not(g.Cast(size, to=TensorProto.BOOL)), to=INT64),
    lambda g, size, number: g.Gather(g.vector(size, number, g.size(0)), g.Mod(g.size(0), 3)),
    _through_floats,
    _through_floats,
    _chosen,
]


def _along(g, vector, x, axis):
    return g.Unsqueeze(vector, [other for other in range(x.rank) if other != axis]) if x.rank > 1 else vector


def sliced(g, x):
    start, end = (g.random.choice([g.size(), g.Neg(g.size(1)), 0, -1]) for _ in range(2))
    step = g.random.choice([1, 1, 1, 2, 3, -1, -2])
    if g.random.random() < 0.6:  # or else most would be empty
        start, end = (g.between(0, 1), TO_THE_END) if step > 0 else (g.between(-2, -1), -TO_THE_END)
    return g.Slice(x, g.vector(start), g.vector(end), [g.axis(x)], [step])


def rolled(g, x):
    at, axes = g.vector(g.size()), [g.axis(x)]
    return g.Concat(g.Slice(x, at, [TO_THE_END], axes), g.Slice(x, [0], at, axes), axis=axes[0])


def merged(g, x):
    sizes = g.dimensions(x)
    shape = [*sizes[:-2], g.random.choice([-1, g.Mul(*sizes[-2:])])] if x.rank > 1 else [-1, 1]
    return Tensor(g.Reshape(x, g.vector(*shape), allowzero=1), len(shape))


def flattened_and_restored(g, x):
    return g.Reshape(g.Tanh(g.Reshape(x, [0, -1])), g.Shape(x), allowzero=1)


def in_windows(g, x):
    """Padded to a multiple, and cut into windows."""
    *sizes, length = g.dimensions(x)
    window = g.random.choice([2, 3, 4, g.between(1, 3)])
    extra = g.Mod(g.Sub(window, g.Mod(length, window)), window)
    padded = g.Pad(x, g.vector(0, extra), "", [-1], mode=g.random.choice(["constant", "edge"]))
    if x.rank == MOST_AXES:
        return padded
    shape = g.vector(*sizes, g.Div(g.Add(length, extra), window), window)
    return Tensor(g.Reshape(padded, shape, allowzero=1), x.rank + 1)


def expanded(g, x):
    """As PyTorch writes `expand(k, -1, ...)`."""
    wanted = g.vector(g.between(1, 3), *[-1] * x.rank)
    ones = g.ConstantOfShape(g.Shape(wanted), value=helper.make_tensor("one", INT64, [1], [1]))
    result = g.Expand(x, g.Where(g.Equal(wanted, g.Mul(ones, -1)), ones, wanted))
    return g.ReduceSum(result, [0], keepdims=0) if x.rank == MOST_AXES else Tensor(result, x.rank + 1)


def tiled(g, x):
    axis = g.axis(x)
    return g.Tile(x, g.vector(*(g.between(1, 2) if other == axis else 1 for other in range(x.rank))))


def with_positions(g, x):
    axis, start, step = g.axis(x), g.between(-5, 5), g.random.choice([1, 1, 2, -1])
    positions = g.Range(start, g.Add(start, g.Mul(g.dimension(x, axis), step)), step)
    return g.Add(x, _along(g, g.Cast(positions, to=FLOAT), x, axis))


def masked(g, x):
    axis = g.axis(x)
    mask = g.Less(g.Range(0, g.dimension(x, axis), 1), g.size())
    return g.Where(_along(g, mask, x, axis), x, -1.5)


def triangle(g, x):
    return g.Trilu(x, g.between(-3, 3), upper=g.random.randrange(2)) if x.rank > 1 else x.name


def with_a_prefix(g, x):
    axis, sizes = g.axis(x), g.dimensions(x)
    sizes[axis] = g.between(0, 3)
    prefix = g.ConstantOfShape(g.vector(*sizes), value=helper.make_tensor("half", FLOAT, [1], [0.5]))
    return g.Concat(prefix, x, axis=axis)


def resized(g, x):
    *sizes, length = g.dimensions(x)
    length = g.random.choice([g.Mul(length, 2), g.between(1, 9)])
    return g.Resize(x, "", "", g.vector(*sizes, length), mode="linear") if x.rank in (2, 4) else x.name


def chunked(g, x):
    axis = g.axis(x)
    length = g.dimension(x, axis)
    half = g.Div(g.Add(length, 1), 2)
    first, second = g.Split(x, g.vector(half, g.Sub(length, half)), axis=axis, outputs=2)
    return g.random.choice([first, g.Concat(second, g.Neg(first), axis=axis)])


def listed(g, x):
    axis = g.axis(x)
    parts = g.SplitToSequence(x, g.between(2, 4), axis=axis)
    at = g.Mod(g.size(), g.Max(g.SequenceLength(parts), 1))
    return g.ConcatFromSequence(g.SequenceInsert(parts, g.Neg(g.SequenceAt(parts, at)), at), axis=axis)


def largest(g, x):
    axis = g.axis(x)
    return g.TopK(x, g.vector(g.Min(g.dimension(x, axis), g.between(1, 4))), axis=axis, outputs=2)[0]


def gathered(g, x):
    axis = g.axis(x)
    length = g.dimension(x, axis)
    indices = g.random.choice(
        [g.Range(g.Sub(length, 1), -1, -2), g.vector(g.Mod(g.size(), g.Max(length, 1)), -1)]
    )
    return g.Gather(x, indices, axis=axis)


def assigned(g, x):
    """As PyTorch writes `x[a:] = -x[a:]`."""
    rows = g.Slice(g.Range(0, g.dimension(x, 0), 1), g.vector(g.between(-2, 2)), [TO_THE_END])
    return g.ScatterND(x, g.Unsqueeze(rows, [-1]), g.Neg(g.Gather(x, rows)))


def scaled(g, x):
    return g.Div(x, g.Sqrt(g.Cast(g.between(1, 50), to=FLOAT)))


def branched(g, x):
    condition = g.Equal(g.between(0, 1), 1)
    then, otherwise = (lambda: [g.Neg(x)]), (lambda: [g.Concat(x, x, axis=g.axis(x))])
    return g.If(condition, then_branch=g.subgraph(then), else_branch=g.subgraph(otherwise))


def looped(g, x):
    def body(turn, going, state):
        grown = g.Concat(state, g.Slice(state, [0], g.vector(turn), [0]), axis=0)
        return going, g.Add(g.random.choice([state, grown]), g.Cast(turn, to=FLOAT))

    inputs = {"turn": (INT64, []), "going": (TensorProto.BOOL, []), "state": (FLOAT, [None] * x.rank)}
    return g.Loop(g.between(0, 3), True, x, body=g.subgraph(body, **inputs))


def transposed(g, x):
    return g.Transpose(x, perm=g.random.sample(range(x.rank), x.rank))


def attended(g, x):
    if x.rank == 1:
        return g.CumSum(x, 0)
    keys = g.Transpose(bounded := g.Tanh(x), perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])
    return g.MatMul(g.Softmax(g.MatMul(bounded, keys)), x)


def centred(g, x):
    axis = g.axis(x)
    return g.Sub(x, g.Div(g.ReduceSum(x, [axis]), g.Cast(g.Add(g.dimension(x, axis), 1), to=FLOAT)))


def pooled(g, x):
    """Padded first, since a window that fits nowhere is an error here and not in ONNX Runtime."""
    if not (each := max(x.rank - 2, 0)):
        return x.name
    padded = g.Pad(x, [0] * each + [1] * each, "", list(range(2, x.rank)))
    return g.MaxPool(padded, kernel_shape=[3] * each, strides=[2] * each, pads=[1] * 2 * each)


STEPS = [sliced, sliced, rolled, merged, flattened_and_restored, in_windows, expanded, tiled, with_positions]
STEPS += [masked, triangle, with_a_prefix, resized, chunked, listed, largest, gathered, assigned, scaled]
STEPS += [branched, looped, transposed, attended, centred, pooled]


def graph(random):
    """Returns the model, its inputs, and the names of its steps. Its outputs are a tensor and some sizes."""
    dimensions = ["a", "a", "b", "b", "c", 3, 4]
    inputs = {name: Spec(random.choices(dimensions, k=random.randint(1, 3)), "float32") for name in "wx"}
    g, steps = Exporter(random, inputs), random.choices(STEPS, k=random.randint(1, 5))
    for step in steps:
        result = step(g, x := g.tensors[-1])
        g.tensors.append(result if isinstance(result, Tensor) else Tensor(result, x.rank))
    outputs = [g.Identity(g.tensors[-1]), *random.sample(g.sizes, min(len(g.sizes), 2))]
    return g.model(outputs), inputs, [step.__name__ for step in steps]
