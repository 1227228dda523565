"""`ck.load`: its sources, what it refuses, and the inputs of a loaded model."""

import pickle

import numpy as np
import onnx
import pytest

import crosskern as ck
from crosskern import Spec
from crosskern.runtime import selection
from tests.arrays import assert_close, assert_equal, floats, values
from tests.models import WEIGHTS, dense_layer, model, node

X = values(2, 3)
Y = np.maximum(X @ WEIGHTS, 0)


@pytest.fixture(autouse=True)
def on_reference():
    with ck.use("reference"):
        yield


def test_a_path_bytes_or_a_proto(tmp_path):
    proto, path = dense_layer(), tmp_path / "dense.onnx"
    onnx.save(proto, path)
    for source in path, str(path), path.read_bytes(), proto:
        loaded = ck.load(source)
        assert loaded.inputs == {"x": Spec(("batch", 3), "float32")}
        assert loaded.outputs == {"y": Spec(("batch", 4), "float32")}
        assert_equal(loaded.run({"x": X})["y"], Y)
    assert proto == dense_layer()


def test_external_data(tmp_path):
    path = tmp_path / "dense.onnx"
    onnx.save(dense_layer(), path, save_as_external_data=True, location="weights", size_threshold=0)
    loaded = ck.load(path)
    with pytest.raises(ck.InvalidArgument, match="by its path"):
        ck.load(path.read_bytes())
    (tmp_path / "weights").unlink()
    with pytest.raises(ck.InvalidArgument, match=r"^load: .*weights"):
        ck.load(path)
    assert_equal(pickle.loads(pickle.dumps(loaded))(X), Y)


def test_external_data_may_be_linked_but_not_from_elsewhere(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    for folder in blobs, snapshot:
        folder.mkdir()
    onnx.save(dense_layer(), blobs / "m.onnx", save_as_external_data=True, location="w", size_threshold=0)
    for name in "m.onnx", "w":  # as in Hugging Face's cache
        (snapshot / name).symlink_to(blobs / name)
    assert_equal(ck.load(snapshot / "m.onnx")(X), Y)
    (snapshot / "copy.onnx").write_bytes((blobs / "m.onnx").read_bytes())
    with pytest.raises(ck.InvalidArgument, match="not a file in the model's folder"):
        ck.load(snapshot / "copy.onnx")


@pytest.mark.parametrize("content", [b"", b"not a model", dense_layer().SerializeToString()[:60]], ids=len)
def test_a_bad_file_is_named(tmp_path, content):
    (tmp_path / "bad.onnx").write_bytes(content)
    with pytest.raises(ck.InvalidArgument, match=r"^load: .*bad\.onnx"):
        ck.load(tmp_path / "bad.onnx")


def test_what_is_no_file_is_refused(tmp_path):
    for source in tmp_path / "absent.onnx", tmp_path, None, 3:
        with pytest.raises(ck.InvalidArgument, match=r"^load: cannot read"):
            ck.load(source)


@pytest.mark.parametrize(
    ("nodes", "mention"),
    [
        ([node("Relu", "z", "y")], "'z'"),
        ([node("Relu", "x", "z")], "'y'"),
        ([node("Relu", "x", "y"), node("Neg", "x", "y")], "twice"),
        ([node("Relu", "z", "y"), node("Neg", "y", "z")], "cycle"),
        ([node("Relu", "x", "y", name="odd", slope=2)], "'odd'.*slope"),
        ([node("Add", "x", "y", name="odd")], "'odd'.*1 inputs"),
        ([node("Add", ["x", ""], "y", name="odd")], "'odd'"),
        ([node("MatMul", "x x", "y", name="odd")], r"'odd'.*\(2, 3\)"),
        ([node("Softmax", "x", "y", name="odd", axis=5)], "'odd'.*axis"),
        ([node("Split", "x", "y z", name="odd", axis=1, num_outputs=3)], "'odd'.*outputs"),
    ],
)
def test_a_malformed_graph_is_refused_at_load(nodes, mention):
    with pytest.raises(ck.InvalidArgument, match=f"^load: .*{mention}"):
        ck.load(model(nodes, {"x": X}))


def test_an_input_that_is_listed_twice_is_refused():
    proto = dense_layer()
    proto.graph.input.append(proto.graph.input[0])
    with pytest.raises(ck.InvalidArgument, match=r"^load: the input 'x' is defined twice"):
        ck.load(proto)


def test_all_unsupported_nodes_are_listed_at_once(backend):
    nodes = [
        node("StringConcat", "x x", "a", name="first"),
        node("Relu", "a", "b", name="fine"),
        node("Relu", "b", "c", name="second", domain="com.example"),
        node("Cast", "c", "d", name="third", to=onnx.TensorProto.STRING),
        node("StringNormalizer", "d", "y", name="fourth"),
    ]
    with pytest.raises(ck.Unsupported) as caught:
        ck.load(model(nodes, {"x": X}), backend=backend)
    named = [each.name for each in nodes if repr(each.name) in str(caught.value)]
    assert named == ["first", "second", "third", "fourth"]


def test_what_only_a_gpu_refuses_is_listed_with_the_rest(gpu):
    nodes = [
        node("Cast", "x", "wide", name="widen", to=onnx.TensorProto.DOUBLE),
        node("Neg", "wide", "y", name="negate"),
        node("StringNormalizer", "x", "z", name="text"),
    ]
    with pytest.raises(ck.Unsupported) as caught:
        ck.load(model(nodes, {"x": Spec(("n", 3), "float32")}, ["y", "z"]), backend=gpu)
    assert all(repr(each.name) in str(caught.value) for each in nodes)


@pytest.mark.parametrize("opset", [-(2**63), 5, 99])
def test_an_opset_out_of_range_is_unsupported(opset):
    with pytest.raises(ck.Unsupported, match=f"opset,? {opset}"):
        ck.load(model([node("Add", "x x", "y")], {"x": X}, opset=opset))


@pytest.mark.parametrize(
    ("older", "opset", "expected"),
    [
        (node("Slice", "x", "y", starts=[1], ends=[9], axes=[1]), 9, X[:, 1:]),
        (node("Pad", "x", "y", pads=[0, 1, 0, 0], value=2.0), 10, np.insert(X, 0, 2, 1)),
        (node("Clip", "x", "y", min=-0.5), 10, X.clip(-0.5)),
        (node("Unsqueeze", "x", "y", axes=[-1]), 11, X[..., None]),
        (node("ReduceMean", "x", "y", axes=[0], keepdims=0), 17, X.mean(0)),
        (node("Softmax", "x", "y", axis=0), 12, np.exp(X) / np.exp(X).sum()),
        (node("Split", "x", "z y", axis=1, split=[1, 2]), 11, X[:, 1:]),
        (node("Split", "x", "z y"), 13, X[1:]),
    ],
    ids=lambda value: getattr(value, "op_type", ""),
)
def test_older_opsets_keep_their_meaning(older, opset, expected):
    assert_close(ck.load(model([older], {"x": X}, opset=opset))(X), expected)


def test_nodes_may_come_in_any_order_and_outputs_keep_theirs(backend):
    nodes = [node("Sub", "z w", "y"), node("Neg", "x", "z")]
    proto = model(nodes, {"w": X, "x": X}, ["z", "w", "y", "x"], constants={"w": X * 2})
    assert_equal(ck.load(proto, backend=backend)(X), (-X, X * 2, -3 * X, X))


def test_an_input_of_another_width_is_converted(backend):
    assert_equal(ck.load(dense_layer(), backend=backend)(X.astype("float64")), Y)
    for wanted, given in ("int64", "int32"), ("int8", "int64"):
        loaded = ck.load(model([node("Identity", "x", "y")], {"x": Spec((2,), wanted)}), backend=backend)
        assert_equal(loaded(np.array([-128, 127], given)), np.array([-128, 127], wanted))


@pytest.mark.parametrize(
    ("changes", "mention"),
    [
        ({"a": None}, "'a' is missing"),
        ({"c": X}, "'c' is unknown"),
        ({"a": values(2, 4)}, r"'a' has shape \(2, 4\); expected \('n', 3\)"),
        ({"a": values(3)}, r"'a' has shape \(3,\)"),
        ({"b": np.zeros((5, 1), "int32")}, r"'b' has shape \(5, 1\)"),
        ({"a": X.astype("int32")}, "'a' is int32; expected float32"),
        ({"b": floats([0, 1])}, "'b' is float32; expected int32"),
        ({"b": np.array([0, 2**31])}, "'b' holds 2147483648"),
    ],
)
def test_a_wrong_input_is_named(backend, monkeypatch, changes, mention):
    inputs = {"a": Spec(("n", 3), "float32"), "b": Spec(("n",), "int32")}
    loaded = ck.load(model([node("Gather", "a b", "y")], inputs), backend=backend)
    monkeypatch.setattr(selection.named(backend), "compile", None)
    feeds = {"a": X, "b": np.zeros(2, "int32"), **changes}
    with pytest.raises(ck.InvalidArgument, match=f"^run: .*{mention}"):
        loaded.run({name: array for name, array in feeds.items() if array is not None})


def test_a_call_takes_one_array_per_input():
    with pytest.raises(ck.InvalidArgument, match=r"2 inputs; expected 1, \['x'\]"):
        ck.load(dense_layer())(X, X)


def test_an_error_at_run_time_begins_with_its_node(backend):
    proto = model([node("Gather", "w i", "y", name="embed")], {"i": np.array([0])}, constants={"w": WEIGHTS})
    with pytest.raises(ck.InvalidArgument, match=r"^Gather node 'embed': .*out of range"):
        ck.load(proto, backend=backend)(np.array([3]))


def test_dimensions_without_a_name_are_independent():
    unknown = Spec((None,), "float32")
    loaded = ck.load(model([node("Concat", "a b", "y", axis=0)], {"a": unknown, "b": unknown}))
    assert_equal(loaded(floats([1]), floats([2])), floats([1, 2]))
    assert_equal(loaded(floats([1, 2]), floats([3])), floats([1, 2, 3]))


def test_any_characters_in_names_and_paths(tmp_path, backend):
    x, w, y = "in put:0/{%s}", "poids é\n", "出力'\"\\"
    nodes = [node("MatMul", [x, w], [y], name="*/ {{ fn }} \0"), node("Neg", [x], ["unused"])]
    proto = model(nodes, {x: Spec(("n + 1", 3), "float32"), "idle": X}, [y, w], constants={w: WEIGHTS})
    path = tmp_path / "mein Modell ü" / "模型 #1.json"
    path.parent.mkdir()
    external = {"save_as_external_data": True, "location": "gewichte ü.bin", "size_threshold": 0}
    onnx.save(proto, path, format="protobuf", **external)
    results = ck.load(path, backend=backend).run({x: X, "idle": X})
    assert list(results) == [y, w]
    assert_close(tuple(results.values()), (X @ WEIGHTS, WEIGHTS))


def test_external_data_in_a_subgraph(tmp_path):
    branch = model([node("MatMul", "x w", "r")], {}, "r", constants={"w": WEIGHTS}).graph
    proto = model(
        [node("If", "c", "y", then_branch=branch, else_branch=branch)], {"x": X}, constants={"c": True}
    )
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, location="w", size_threshold=0)
    assert_close(ck.load(tmp_path / "m.onnx")(X), X @ WEIGHTS)


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_a_sparse_initializer(indices):
    proto = model([node("Add", "x w", "y")], {"x": X})
    parts = map(onnx.numpy_helper.from_array, (floats([7, 8]), np.array(indices)), ("w", "where"))
    proto.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [2, 3]))
    assert_equal(ck.load(proto)(X), X + floats([[0, 7, 0], [0, 0, 8]]))


LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 48\n"


@pytest.mark.parametrize(
    ("name", "content", "mention"),
    [
        ("m.onnx", b"", "is empty"),
        ("m.onnx", dense_layer().SerializeToString()[:60], "cut short"),
        ("m.onnx", LFS_POINTER, "Git LFS pointer"),
        ("m.onnx", dense_layer().SerializeToString().replace(b"Relu", b"Rel\xff"), "not UTF-8"),
        ("w", LFS_POINTER, "'w', is a Git LFS pointer"),
        ("w", bytes(47), "'w', is cut short: it has 47 bytes; expected at least 48"),
    ],
    ids=range(6),
)
def test_what_is_wrong_with_a_file_is_named(tmp_path, name, content, mention):
    onnx.save(dense_layer(), tmp_path / "m.onnx", save_as_external_data=True, location="w", size_threshold=0)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ck.InvalidArgument, match=mention):
        ck.load(tmp_path / "m.onnx")


def test_external_data_is_not_read_from_outside_the_folder(tmp_path):
    outside, path, proto = tmp_path / "w", tmp_path / "model" / "m.onnx", dense_layer()
    outside.write_bytes(WEIGHTS.tobytes())
    path.parent.mkdir()
    for location in "../w", str(outside):
        onnx.external_data_helper.set_external_data(proto.graph.initializer[0], location)
        path.write_bytes(proto.SerializeToString())
        with pytest.raises(ck.InvalidArgument, match="not a file in the model's folder"):
            ck.load(path)


@pytest.mark.parametrize(
    ("shape", "error", "mention"),
    [
        ([3, 5], ck.InvalidArgument, r"does not match its shape .* size 12 into shape \(3,5\)$"),
        ([2**20, 2**19], ck.InvalidArgument, "does not match its shape"),
        ([3, -1], ck.InvalidArgument, "negative"),
        ([2**30, 2**30], ck.Unsupported, "limits"),
        ([1] * 31 + [3, 4], ck.Unsupported, "limits"),
    ],
)
def test_weights_must_fit_their_shape(shape, error, mention):
    proto = dense_layer()
    proto.graph.initializer[0].dims[:] = shape
    with pytest.raises(error, match=f"initializer 'w': .*{mention}"):
        ck.load(proto)


@pytest.mark.parametrize("shape", [[2**30, 2**30], [1] * 33])
def test_a_result_past_the_limits_is_refused_at_load(shape):
    with pytest.raises(ck.Unsupported, match="the limits are"):
        ck.load(model([node("ConstantOfShape", "shape", "y")], {}, constants={"shape": shape}))


def test_a_loop_past_the_limit_is_refused_before_its_first_turn():
    body = model([node("Neg", "s", "t")], {"i": np.array(0), "go": np.array(True), "s": X}, ["go", "t"]).graph
    with pytest.raises(ck.Unsupported, match="10,000,001 turns; the limit is 10,000,000"):
        ck.load(model([node("Loop", ["n", "", "x"], "y", body=body)], {"x": X}, constants={"n": 10**7 + 1}))


def test_a_tensor_is_no_value_for_a_plain_attribute():
    pool = node("MaxPool", "x", "y", kernel_shape=[1], auto_pad=onnx.numpy_helper.from_array(X))
    with pytest.raises(ck.InvalidArgument, match="'auto_pad' has the wrong type"):
        ck.load(model([pool], {"x": X[None]}))


def test_running_out_of_memory_at_load_is_a_device_error(monkeypatch):
    def exhausted(size, dtype):
        raise MemoryError

    monkeypatch.setattr("crosskern.ir.pages.empty", exhausted)
    with pytest.raises(ck.DeviceError, match=r"^load: the host is out of memory"):
        ck.load(model([node("Neg", "w", "y")], {}, constants={"w": WEIGHTS}))


def test_too_many_nodes_are_refused(monkeypatch):
    monkeypatch.setattr("crosskern.frontends.onnx_reader.MOST_NODES", 1)
    with pytest.raises(ck.Unsupported, match=r"^load: the limits are 1 nodes"):
        ck.load(dense_layer())
