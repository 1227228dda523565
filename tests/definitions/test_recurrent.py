"""RNN, GRU and LSTM against ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
from onnx import helper

import crosskern as ck
from crosskern import Spec, ops
from tests.arrays import assert_close, assert_equal, floats, values
from tests.models import model, node

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
INPUTS, UNITS = 3, 5


def weights_of(kind, directions=1):
    rows = GATES[kind] * UNITS
    shapes = {"w": (rows, INPUTS), "r": (rows, UNITS), "b": (2 * rows,)}
    shapes |= {"p": (3 * UNITS,)} if kind == "LSTM" else {}
    return {name: values(directions, *shape) / 6 for name, shape in shapes.items()}


def feeds_of(kind, directions, steps, batch):
    feeds = {
        "x": values(steps, batch, INPUTS),
        "sequence_lens": np.maximum(steps * np.arange(batch, 0, -1) // batch, min(steps, 1)).astype("int32"),
        "initial_h": values(directions, batch, UNITS),
    }
    return feeds | ({"initial_c": values(directions, batch, UNITS, seed=1)} if kind == "LSTM" else {})


def layer(kind, directions, *, is_bare=False, **attributes):
    """A model with a free length and batch. A bare one has none of the optional inputs."""
    state = Spec((directions, "batch", UNITS), "float32")
    specs = {"x": Spec(("steps", "batch", INPUTS), "float32")}
    inputs, outputs = ["x", "w", "r"], ["y", "y_h", "y_c"] if kind == "LSTM" else ["y", "y_h"]
    if not is_bare:
        specs |= {"sequence_lens": Spec(("batch",), "int32"), "initial_h": state}
        specs |= {"initial_c": state} if kind == "LSTM" else {}
        inputs += ["b", *list(specs)[1:], *(["p"] if kind == "LSTM" else [])]
    constants = {name: array for name, array in weights_of(kind, directions).items() if name in inputs}
    call = node(kind, inputs, outputs, hidden_size=UNITS, **attributes)
    return model([call], specs, outputs, constants=constants)


def check(kind, sizes, backend="reference", **options):
    directions = 2 if options.get("direction") == "bidirectional" else 1
    proto = layer(kind, directions, **options)
    loaded, session = ck.load(proto, backend=backend), onnxruntime.InferenceSession(proto.SerializeToString())
    for steps, batch in sizes:
        feeds = {n: x for n, x in feeds_of(kind, directions, steps, batch).items() if n in loaded.inputs}
        assert_close(tuple(loaded.run(feeds).values()), tuple(session.run(None, feeds)), scale=10)
    return loaded


@pytest.mark.parametrize("is_bare", [False, True])
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("kind", GATES)
def test_any_length_and_batch_run_on_one_plan(kind, direction, is_bare):
    loaded = check(kind, [(9, 1), (1, 1), (8, 3), (3, 2), (70, 4)], direction=direction, is_bare=is_bare)
    assert len(loaded._executors[0].plans) == 1


def test_a_model_that_is_first_fed_one_step_gets_one_more_plan_for_longer_ones(backend):
    loaded = check("LSTM", [(1, 1), (1, 2), (9, 1), (1, 1), (30, 3)], backend)
    assert sorted(bool(plan.stages) for plan in loaded._executors[0].plans) == [False, True]


@pytest.mark.parametrize("kind", ["GRU", "LSTM"])
def test_long_sequences(kind, compiling_backend):
    loaded = check(kind, [(15, 2), (601, 3), (1, 1)], compiling_backend, direction="bidirectional")
    assert len(loaded._executors[0].plans) == 1


@pytest.mark.parametrize(
    ("kind", "attributes"),
    [
        ("GRU", {"linear_before_reset": 1}),
        ("GRU", {"linear_before_reset": 1, "clip": 0.4}),
        ("GRU", {"clip": 0.4}),
        ("RNN", {"clip": 0.4}),
        ("LSTM", {"input_forget": 1}),
        ("LSTM", {"clip": 0.4}),
        ("RNN", {"activations": ["Relu", "Softsign"]}),
        ("RNN", {"activations": ["Softplus", "ThresholdedRelu"], "activation_alpha": [0.3]}),
        ("GRU", {"activations": ["HardSigmoid", "Elu", "Sigmoid", "LeakyRelu"]}),
        (
            "LSTM",
            {
                "activations": ["Sigmoid", "LeakyRelu", "ScaledTanh", "HardSigmoid", "Tanh", "Affine"],
                "activation_alpha": [0.2, 0.7, 0.3, 0.5],
                "activation_beta": [1.5, 0.4, 0.1],
            },
        ),
    ],
)
def test_attributes(kind, attributes):
    check(kind, [(11, 3)], direction="bidirectional", **attributes)


def test_clip_leaves_the_cell_unbounded_as_onnx_runtime_does():
    zeros, c = np.zeros((1, 4, 1), "float32"), floats([[[8]]])
    results = ops.lstm(zeros[:, :1], zeros, zeros, initial_c=c, clip=1, return_y_c=True, backend="reference")
    assert_close(results, (floats([[[[np.tanh(4) / 2]]]]), c / 2))


def both_ways(feeds, **attributes):
    arguments = weights_of("LSTM", 2) | feeds | attributes
    return ops.lstm(
        **arguments, direction="bidirectional", return_y_h=True, return_y_c=True, backend="reference"
    )


@pytest.mark.parametrize("steps", [1, 32, 33])
def test_a_fixed_length_in_either_layout(steps):
    feeds = feeds_of("LSTM", 2, steps, 3)
    proto = layer("LSTM", 2, direction="bidirectional")
    y, h, c = onnxruntime.InferenceSession(proto.SerializeToString()).run(None, feeds)
    assert_close(both_ways(feeds), (y, h, c), scale=10)
    swapped = {name: x.swapaxes(0, 1) if x.ndim == 3 else x for name, x in feeds.items()}
    assert_close(both_ways(swapped, layout=1), tuple(np.moveaxis(a, -2, 0) for a in (y, h, c)), scale=10)


@pytest.mark.parametrize("kind", GATES)
@pytest.mark.parametrize("steps", [1, 2, 9])
def test_a_free_length_with_the_batch_first(kind, steps, backend):
    feeds, proto = feeds_of(kind, 2, steps, 3), layer(kind, 2, direction="bidirectional")
    expected = onnxruntime.InferenceSession(proto.SerializeToString()).run(None, feeds)
    proto.graph.node[0].attribute.append(helper.make_attribute("layout", 1))
    for each in proto.graph.input:
        if len(sizes := each.type.tensor_type.shape.dim) == 3:
            sizes.insert(0, sizes.pop(1))
    swapped = {name: x.swapaxes(0, 1) if x.ndim == 3 else x for name, x in feeds.items()}
    found = ck.load(proto, backend=backend).run(swapped).values()
    assert_close(tuple(found), tuple(np.moveaxis(a, -2, 0) for a in expected), scale=10)


def test_an_empty_sequence_keeps_its_initial_states(backend):
    loaded = ck.load(layer("LSTM", 2, direction="bidirectional"), backend=backend)
    for steps, batch in (0, 2), (3, 2), (0, 1), (3, 0):
        feeds = feeds_of("LSTM", 2, steps, batch) | {"sequence_lens": np.zeros(batch, "int32")}
        expected = np.zeros((steps, 2, batch, UNITS), "float32"), feeds["initial_h"], feeds["initial_c"]
        assert_equal(tuple(loaded.run(feeds).values()), expected)
        assert_equal(both_ways(feeds), expected)


def test_padding_is_never_read():
    feeds = feeds_of("LSTM", 2, 6, 2)
    expected = both_ways(feeds)
    feeds["x"][3:, 1] = np.nan
    assert_equal(both_ways(feeds), expected)


def test_float16_states_are_not_rounded_between_steps():
    arguments = {
        name: x.astype("float16") for name, x in (weights_of("GRU") | {"x": values(40, 2, INPUTS)}).items()
    }
    wide = ops.gru(**{name: x.astype("float32") for name, x in arguments.items()}, backend="reference")
    assert_equal(ops.gru(**arguments, backend="reference"), wide.astype("float16"))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": values(4, INPUTS)}, "expected three axes each"),
        ({"x": values(4, 2, 7)}, r"w has shape \(1, 20, 3\); expected \(1, 20, 7\)"),
        ({"direction": "bidirectional"}, r"expected \(2, 20, 3\)"),
        ({"direction": "sideways"}, "direction is 'sideways'"),
        ({"r": values(1, 15, UNITS)}, "r has shape"),
        ({"b": values(1, 20)}, "b has shape"),
        ({"p": values(1, 20)}, "p has shape"),
        ({"initial_c": values(2, 1, UNITS)}, "initial_c has shape"),
        ({"hidden_size": 4}, "hidden_size is 4"),
        ({"sequence_lens": np.array([1])}, "sequence_lens has shape"),
        ({"sequence_lens": np.array([1, 5])}, "out of range"),
        ({"sequence_lens": np.array([-1, 4])}, "out of range"),
        ({"activations": ["Tanh"]}, "expected 3 for each direction"),
        ({"activations": ["Tanh", "Tanh", "Swish"]}, "expected names among"),
        ({"activation_alpha": 0.5}, "activation_alpha is 0.5"),
        ({"clip": -1}, "clip is -1"),
    ],
)
def test_bad_arguments_are_refused(changes, message):
    with pytest.raises(ck.InvalidArgument, match=message):
        ops.lstm(**weights_of("LSTM") | feeds_of("LSTM", 1, 4, 2) | changes, backend="reference")
