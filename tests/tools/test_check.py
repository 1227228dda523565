"""`ck.check` names each fault that is planted, and finds none where there is none."""

import json
from dataclasses import replace

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

import crosskern as ck
from bench import networks
from crosskern import ops, passes
from crosskern.ir.expressions import select, total
from crosskern.ir.primitives import Conv, Map, Matmul, Window
from crosskern.runtime import selection
from crosskern.tools.cli import app
from tests import variants
from tests.arrays import values
from tests.fuzz.mutants import originals
from tests.models import model, node

X = values(1, 4, 9, 9)


def network():
    nodes = [
        node("Conv", "x w", "a", name="first", pads=[1] * 4),
        node("MaxPool", "a", "b", name="[pool]", kernel_shape=[3, 3], pads=[1] * 4),
        node("MatMul", "b m", "c", name="dense"),
        node("Relu", "c", "d", name="rectify"),
        node("Softmax", "d", "y", name="last"),
    ]
    return model(
        nodes, {"x": X}, constants={"w": values(4, 4, 3, 3, seed=1) / 8, "m": values(9, 5, seed=2) / 8}
    )


def checked(backend, proto=None, x=X):
    report = ck.check(ck.load(proto or network(), backend="reference"), {"x": x}, backends=[backend])
    found = json.loads(report.json(), parse_constant=pytest.fail)
    assert found["ok"] == report.ok == (found["backends"][backend]["fault"] is None)
    return report, found["backends"][backend]


def plant(monkeypatch, backend, spoil):
    """`spoil` changes a primitive on its way to the kernels."""
    kind = type(selection.named(backend))
    lower = kind.lower
    monkeypatch.setattr(
        kind, "lower", lambda self, n, fast: lower(self, replace(n, primitive=spoil(n.primitive)), fast)
    )


def wrong_pad(primitive):
    if not isinstance(primitive, Window):
        return primitive
    slides = [slide._replace(before=0, after=2) if slide.taps > 1 else slide for slide in primitive.slides]
    return replace(primitive, slides=tuple(slides))


def slightly_off(primitive):
    return (
        replace(primitive, result=primitive.result * 1.00001) if isinstance(primitive, Matmul) else primitive
    )


def test_a_sound_model_passes(compiling_backend):
    report, found = checked(compiling_backend)
    assert report.ok
    assert found["outputs_agree"]
    assert ["MatMul node 'dense'", "Relu node 'rectify'"] in [step["nodes"] for step in found["steps"]]
    assert "output 'y'" in str(report)


def test_a_wrong_pad_is_blamed_on_its_step_alone(compiling_backend, monkeypatch):
    plant(monkeypatch, compiling_backend, wrong_pad)
    report, found = checked(compiling_backend)
    assert found["fault"]["kind"] == "step"
    assert found["fault"]["nodes"] == ["MaxPool node '[pool]'"]
    assert sum(step["comparison"]["wrong"] > 0 for step in found["steps"]) == 1
    assert "MaxPool node '[pool]') is wrong" in str(report)


def test_an_error_too_small_to_show_in_the_outputs_is_found(compiling_backend, monkeypatch):
    plant(monkeypatch, compiling_backend, slightly_off)
    _, found = checked(compiling_backend)
    assert found["outputs_agree"]
    assert "MatMul node 'dense'" in found["fault"]["nodes"]


@pytest.mark.parametrize("special", [np.nan, np.inf])
def test_a_kernel_that_hides_what_is_not_finite_is_found(compiling_backend, monkeypatch, special):
    def hiding(primitive):
        if not isinstance(primitive, Matmul):
            return primitive
        return replace(primitive, result=select(abs(primitive.result) < 1e30, primitive.result, 0))

    x = X.copy()
    x[0, 0, 0, 0] = special
    assert ck.check(lambda x: x @ X * 3, [x], backends=[compiling_backend]).ok
    plant(monkeypatch, compiling_backend, hiding)
    assert "step 1" in str(ck.check(lambda x: x @ X * 3, [x], backends=[compiling_backend])).splitlines()[0]


def test_a_wrong_fusion_is_blamed_on_its_pass(compiling_backend, monkeypatch):
    fuse = passes.fuse

    def forgets_the_relu(graph, *arguments):
        graph = fuse(graph, *arguments)
        nodes = [
            replace(n, primitive=replace(n.primitive, result=total(n.output.dtype)))
            if isinstance(n.primitive, Matmul) and len(n.origins) > 1
            else n
            for n in graph.nodes
        ]
        return replace(graph, nodes=tuple(nodes))

    monkeypatch.setattr(passes, "fuse", forgets_the_relu)
    _, found = checked(compiling_backend)
    assert found["fault"]["kind"] == "pass"
    assert found["fault"]["text"].startswith("the pass fuse changes")
    assert "Relu node 'rectify'" in found["fault"]["nodes"]


def test_a_wrong_memory_plan_is_told_from_a_wrong_step(monkeypatch):
    plan_memory = passes.plan_memory

    def one_slot(graph):
        buffers = sum(plan_memory(graph).slots, ())
        return replace(graph, slots=(buffers,) if len(graph.nodes) > 2 else tuple((b,) for b in buffers))

    def residual(x):
        first = ops.softmax(x)
        return ops.softmax(first, axis=1) @ ops.softmax(first, axis=2)

    monkeypatch.setattr(passes, "plan_memory", one_slot)
    assert (
        json.loads(ck.check(residual, [X], backends=["cpu"]).json())["backends"]["cpu"]["fault"]["kind"]
        == "plan"
    )


def fault(backend, function, *inputs):
    report = ck.check(function, inputs, backends=[backend])
    assert not report.ok
    return json.loads(report.json(), parse_constant=pytest.fail)["backends"][backend]["fault"]


def changing(kind, change):
    return lambda p: replace(p, result=change(p.result)) if isinstance(p, kind) else p


def with_nodes(change):
    return lambda graph: replace(graph, nodes=tuple(change(graph.nodes)))


def one_more(nodes):
    return [replace(n, primitive=changing(Matmul, lambda y: y + 1)(n.primitive)) for n in nodes]


MASK = np.where(np.arange(9) < 2, 0, -1e9).astype("float32")
WRONG_PASSES = {
    "drops a part": (with_nodes(lambda nodes: nodes[1:]), lambda x: ops.concat(x * 0, x, axis=1), "concat"),
    "reorders": (with_nodes(reversed), lambda x: ops.softmax(x) @ X, "softmax"),
    "swaps outputs": (
        lambda graph: replace(graph, outputs=graph.outputs[::-1]),
        lambda x: (-x, x * 2),
        "neg",
    ),
    "errs beside a mask": (with_nodes(one_more), lambda x: x @ X + MASK, "matmul"),
    "spoils an index": (
        with_nodes(one_more),
        lambda x: ops.gather(MASK[:1], ops.cast(x @ (X * 0), to="int32")),
        "matmul",
    ),
}


@pytest.mark.parametrize(("spoil", "function", "name"), WRONG_PASSES.values(), ids=WRONG_PASSES)
def test_a_pass_is_named_however_it_goes_wrong(compiling_backend, monkeypatch, spoil, function, name):
    assert ck.check(function, [X], backends=[compiling_backend]).ok
    monkeypatch.setattr(passes, "drop_repeats", spoil)
    found = fault(compiling_backend, function, X)
    assert found["text"].startswith("the pass drop_repeats")
    assert name in found["nodes"]


def test_a_wrong_index_is_blamed_on_its_step_and_not_on_the_user(compiling_backend, monkeypatch):
    plant(monkeypatch, compiling_backend, changing(Map, lambda y: y + 100))
    found = fault(compiling_backend, lambda x, i: ops.gather(x, i * i, axis=1), X, np.array([0, 1]))
    assert (found["kind"], found["nodes"]) == ("step", ["mul"])


def test_a_wrong_condition_does_not_keep_a_loop_going(compiling_backend, monkeypatch):
    x, true = np.array(0, "float32"), np.array(True)
    turn = [node("Add", "s one", "t"), node("Less", "t three", "again", name="test")]
    body = model(turn, {"i": np.array(0), "go": true, "s": x}, ["again", "t"]).graph
    constants = {"c": true, "one": x + 1, "three": x + 3}
    loop = model([node("Loop", ["", "c", "x"], "y", body=body)], {"x": x}, constants=constants)
    assert checked(compiling_backend, loop, x)[0].ok
    plant(monkeypatch, compiling_backend, changing(Map, lambda y: y | True if y.dtype == bool else y))
    monkeypatch.setattr("crosskern.runtime.repeats.MOST_TURNS", 50)
    _, found = checked(compiling_backend, loop, x)
    assert found["fault"]["nodes"] == ["Less node 'test' in Loop node #0"]
    assert not found["outputs_agree"]


@pytest.mark.parametrize("spoil", [lambda flat: flat // 2, lambda flat: flat * 2])
def test_a_fault_in_what_stays_on_the_device_is_found(compiling_backend, monkeypatch, spoil):
    kind = type(selection.named(compiling_backend))
    download = kind.download
    monkeypatch.setattr(kind, "download", lambda *arguments: spoil(download(*arguments)))

    def function(x, k):
        k = ops.softmax(k)  # which is kept, so the count beside it stays on the device until it is read
        return ops.topk(x, ops.argmax(k))[0], -k

    found = fault(compiling_backend, function, X, np.eye(9)[6].astype("float32"))
    assert found["kind"] == "plan"


@pytest.mark.parametrize("side", [8, 24])  # each size of Winograd's tile
def test_a_convolution_may_spread_an_infinity_only_to_its_neighbours(compiling_backend, monkeypatch, side):
    def convolve(x):
        return ops.conv(x, values(32, 32, 3, 3), pads=1)

    x = values(2, 32, side, side)
    x[0, 0, 3, 4] = np.inf
    assert ck.check(convolve, [x], backends=[compiling_backend]).ok
    plant(monkeypatch, compiling_backend, changing(Conv, lambda y: y * np.nan))
    assert fault(compiling_backend, convolve, x)["nodes"] == ["conv"]


def test_a_backend_that_cannot_run_it_is_passed_over_unless_it_was_asked_for():
    x = X.astype("float64")
    report = ck.check(lambda x: -x, [x])
    assert report.ok
    assert "cpu: the outputs and all" in str(report)
    assert "webgpu: not checked" in str(report)
    with pytest.raises(ck.Unsupported, match="float64"):
        ck.check(lambda x: -x, [x], backends=["cpu", "webgpu"])


def test_what_is_no_model_is_named():
    with pytest.raises(ck.InvalidArgument, match=r"^check: model is a str; expected what `load` returns"):
        ck.check("model.onnx", [X])


def test_a_float16_overflow_is_located(compiling_backend):
    x = np.full((2, 64), 40, "float16")
    nodes = [node("Softplus", "x", "a"), node("MatMul", "a m", "b", name="large"), node("Softmax", "b", "y")]
    _, found = checked(compiling_backend, model(nodes, {"x": x}, constants={"m": x.T.copy()}), x)
    assert found["fault"]["kind"] == "overflow"
    assert found["fault"]["nodes"] == found["first_not_finite"] == ["MatMul node 'large'"]


def test_a_mask_of_infinities_is_no_fault(compiling_backend):
    def masked(x):
        return ops.softmax(ops.where(ops.less(x, x[..., :1]), -np.inf, x))

    report = ck.check(masked, [X.astype("float16")], backends=[compiling_backend])
    assert report.ok
    assert "infinity" not in str(report)


def test_a_long_sum_of_equal_terms_is_no_fault(compiling_backend):
    tenths = np.full((40, 20_000), 0.1, "float32")
    assert ck.check(lambda a, b: a @ b, [tenths, tenths.T], backends=[compiling_backend]).ok


def test_cuts_and_random_numbers_without_a_seed_are_followed():
    def sampled(x):
        return ops.nonzero(ops.less(ops.random_uniform_like(x), 0.5)) * 2

    found = json.loads(ck.check(sampled, {"x": X}).json())["backends"]
    assert set(variants.COMPILING) <= found.keys()
    assert all(backend["ok"] and backend["outputs_agree"] for backend in found.values())


@pytest.mark.exhaustive
def test_real_networks_pass():
    for proto, feeds in [
        (networks.squeezenet(), networks.image_feeds(1, "NCHW", seed=0)),
        (networks.seeded_minilm(), networks.token_feeds(1, 9, seed=0)),
    ]:
        report = ck.check(ck.load(proto, backend="cpu"), feeds, backends=["cpu"])
        assert report.ok, report
        assert "steps are right" in str(report)


@pytest.mark.parametrize(
    ("inputs", "backends", "mention"),
    [
        ([X, X], None, "got 2 inputs"),
        (X, None, "expected a dict"),
        ({"z": X}, None, "'x' is missing"),
        ([X], [], "backends is"),
        ([X], ["reference"], "other than 'reference'"),
        ([X], ["gpu"], "'gpu'"),
    ],
)
def test_bad_arguments_are_named(inputs, backends, mention):
    with pytest.raises(ck.InvalidArgument, match=f"check: .*{mention}"):
        ck.check(lambda x: -x, inputs, backends=backends)


@pytest.mark.exhaustive
def test_the_commands_exit_status(tmp_path, monkeypatch):
    onnx.save(network(), path := str(tmp_path / "network.onnx"))

    def status(*arguments):
        return CliRunner().invoke(app, ["check", *arguments], catch_exceptions=False).exit_code

    assert [status(path), status(path, "missing.npy"), status("--json")] == [0, 2, 0]
    plant(monkeypatch, "cpu", wrong_pad)
    assert [status(path, "--backend", "cpu"), status("--backend", "cpu")] == [1, 1]


def test_the_reproducer_has_only_the_failing_nodes_and_fails_again(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(network(), "network.onnx")

    def command(arguments):
        return CliRunner().invoke(app, f"check --backend cpu {arguments}".split(), catch_exceptions=False)

    assert command("network.onnx --save fault").exit_code == 0
    assert not (tmp_path / "fault").exists()
    plant(monkeypatch, "cpu", slightly_off)
    assert "shows again" in command("network.onnx --save fault").stderr
    graph = onnx.load("fault/model.onnx").graph
    assert [[item.name for item in part] for part in (graph.node, graph.input, graph.initializer)] == [
        ["dense", "rectify"], ["b"], ["m"],
    ]  # fmt: skip
    assert command("fault/model.onnx fault/inputs.npz").exit_code == 1
    assert command("network.onnx --save fault").exit_code == 2


@pytest.mark.parametrize(
    "proto", originals()[1:7], ids=["if", "loop", "scan", "function", "sparse", "shapes"]
)
def test_the_reproducer_of_any_structure_is_valid_and_fails_again(tmp_path, monkeypatch, proto):
    monkeypatch.chdir(tmp_path)
    onnx.save(proto, "network.onnx")
    plant(monkeypatch, "cpu", changing(Map, lambda y: y + 1 if y.dtype.kind == "f" else y))
    for arguments in "network.onnx --save fault", "fault/model.onnx fault/inputs.npz":
        command = f"check --backend cpu {arguments}".split()
        assert CliRunner().invoke(app, command, catch_exceptions=False).exit_code == 1
    assert all(output.type.tensor_type.elem_type for output in onnx.load("fault/model.onnx").graph.output)
