"""One program runs on ONNX Runtime and on `crosskern.onnxruntime`, and must see the same."""

import queue
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

import crosskern as ck
from crosskern import onnxruntime as ours
from crosskern.onnxruntime import providers
from tests.models import parsed

CPU = ["CPUExecutionProvider"]
PROTO = parsed("""(float[n, ?, 3] x, int64[2] i, float[1] w, seq(float[k]) s, optional(float[2]) p)
    => (float[n, ?, 3] y, float[2, ?, 3] z, seq(float) t, bool has) <float[1] w = {2}> {
    y = Mul(x, w)
    z = Gather(x, i)
    t = Identity(s)
    has = OptionalHasElement(p)
}""")
onnx.helper.set_model_props(PROTO, {"character": "a\nß\n字", "empty": ""})
PROTO.producer_name, PROTO.domain, PROTO.doc_string, PROTO.graph.doc_string = "one", "two", "three", "four"
MODEL = PROTO.SerializeToString()
X = np.arange(6, dtype="float32").reshape(2, 1, 3)
FEEDS = {"x": X, "i": np.array([1, 0]), "s": [X[0, 0], X[1, 0, :2]]}
DOUBLER = parsed("(float[n] x) => (float[n] y) { y = Add(x, x) }").SerializeToString()


@pytest.fixture(autouse=True)
def fresh_settings(monkeypatch):
    monkeypatch.setattr(providers.settings, "backend", None)
    monkeypatch.setattr(providers.settings, "seed", None)
    onnxruntime.set_default_logger_severity(4)


def outcome(program, ort):
    try:
        return program(ort)
    except Exception as error:
        states = ort.capi.onnxruntime_pybind11_state
        assert type(error) is getattr(states, type(error).__name__, type(error))
        return type(error).__name__


def typed(found):
    if isinstance(found, list | tuple):
        return [type(found), *map(typed, found)]
    return (found.dtype, found.shape, found.tolist()) if isinstance(found, np.ndarray) else found


def assert_alike(program, expected=None):
    theirs = outcome(program, onnxruntime)
    assert typed(outcome(program, ours)) == typed(theirs)
    assert theirs == expected if expected else not isinstance(theirs, str)


def session(ort, model=MODEL, options=None):
    return ort.InferenceSession(model, options, providers=CPU)


@pytest.mark.parametrize("getter", ["get_inputs", "get_outputs", "get_overridable_initializers"])
def test_the_inputs_and_outputs(getter):
    assert_alike(lambda ort: [(a.name, a.type, a.shape, str(a)) for a in getattr(session(ort), getter)()])


def test_the_metadata():
    names = [name for name in dir(onnxruntime.ModelMetadata) if not name.startswith("_")]
    assert_alike(lambda ort: [getattr(session(ort).get_modelmeta(), name) for name in names])
    assert ck.load(MODEL, backend="cpu").metadata == {"character": "a\nß\n字", "empty": ""}
    assert ck.compile(lambda x: x, backend="cpu").metadata == {}


def test_metadata_that_is_not_utf8_keeps_its_bytes():
    model = ck.load(MODEL.replace("ß".encode(), b"\xff\xfe"), backend="cpu")
    assert model.metadata["character"].encode(errors="surrogateescape")[2:4] == b"\xff\xfe"


@pytest.mark.parametrize("kind", ["SessionOptions", "RunOptions"])
def test_the_options_and_their_defaults(kind):
    theirs = getattr(onnxruntime, kind)()
    plain = [name for name in dir(theirs) if name[0] != "_" and not callable(getattr(theirs, name))]

    def defaults(ort):
        found = (getattr(getattr(ort, kind)(), name) for name in plain)
        return [getattr(value, "name", value) for value in found]

    assert_alike(defaults)
    assert_alike(lambda ort: setattr(getattr(ort, kind)(), "misspelt", 1), "AttributeError")


@pytest.mark.parametrize("name", ["GraphOptimizationLevel", "ExecutionMode", "ExecutionOrder"])
def test_the_enums(name):
    assert_alike(lambda ort: {key: int(value) for key, value in getattr(ort, name).__members__.items()})


def test_every_exception_is_there():
    def exceptions(ort):
        states = vars(ort.capi.onnxruntime_pybind11_state).items()
        return sorted(name for name, each in states if isinstance(each, type) and issubclass(each, Exception))

    assert_alike(exceptions)


@pytest.mark.parametrize(
    ("names", "changes", "error"),
    [
        (None, {}, None),
        ([], {"w": np.float32([3]), "p": np.float32([1, 2])}, None),
        (("z", "y", "z"), {"p": None}, None),
        (["y", "z"], {"x": X.astype(int).tolist(), "i": [0, 1]}, None),
        (["y"], {"x": X.repeat(2, 2)[..., ::2]}, None),
        (["y"], {"w": None, "unknown": None}, None),
        ("y", {}, "TypeError"),
        (["misspelt"], {}, "InvalidArgument"),
        (None, {"misspelt": X}, "InvalidArgument"),
        (None, {"x": X.astype("float64")}, "InvalidArgument"),
        (None, {"i": np.int32([0, 1])}, "InvalidArgument"),
        (None, {"x": X[0]}, "InvalidArgument"),
        (None, {"x": X[..., :2]}, "InvalidArgument"),
        (None, {"i": np.array([0, 9])}, "InvalidArgument"),
    ],
)
def test_a_run(names, changes, error):
    assert_alike(lambda ort: session(ort).run(names, FEEDS | changes), error)


def test_the_outputs_may_be_named_by_an_iterator():
    assert_alike(lambda ort: session(ort).run((name for name in "zy"), FEEDS))


def test_the_private_attributes_that_applications_read():
    def program(ort):
        found = session(ort)
        ports = [each.name for each in (*found._inputs_meta, *found._outputs_meta)]
        return [found._providers, found._provider_options, found._model_path, ports]

    assert_alike(program)


def test_the_weights_of_an_old_file_are_not_overridable():
    old = parsed("(float[1] x, float[1] w) => (float[1] y) <float[1] w = {2}> { y = Mul(x, w) }")
    old.ir_version, old.opset_import[0].version = 3, 8
    assert_alike(lambda ort: session(ort, old.SerializeToString()).get_overridable_initializers())


def test_a_missing_input():
    assert_alike(lambda ort: session(ort).run(None, {"x": X}), "ValueError")


@pytest.mark.parametrize("node", ["Add(x, z)", "MatMul(x, z)"])
def test_a_node_that_cannot_take_its_inputs(node):
    model = parsed(f"(float[n] x, float[m] z) => (float[] y) {{ y = {node} }}").SerializeToString()
    assert_alike(lambda ort: session(ort, model).run(None, {"x": X.ravel(), "z": X[0, 0]}), "Fail")


def test_a_shape_that_cannot_be_expanded_to():
    model = parsed("(float[n] x, int64[1] s) => (float[] y) { y = Expand(x, s) }").SerializeToString()
    feeds = {"x": X.ravel(), "s": np.array([4])}
    assert_alike(lambda ort: session(ort, model).run(None, feeds), "InvalidArgument")


def test_a_file_that_cannot_be_loaded(tmp_path):
    assert_alike(lambda ort: session(ort, tmp_path / "none.onnx"), "NoSuchFile")
    assert_alike(lambda ort: session(ort, MODEL[:100]), "InvalidProtobuf")
    assert_alike(lambda ort: session(ort, 3), "TypeError")
    broken = parsed("(float[2] x) => (float[2] y) { y = Relu(x, x) }").SerializeToString()
    assert_alike(lambda ort: session(ort, broken), "InvalidGraph")


def test_a_loop_without_a_condition_breaks():
    model = parsed("""(float[2] x) => (float[2] y) <int64 n = {6}> {
        y = Loop (n, "", x) <body = b (int64 i, bool c, float[2] t) => (bool go, float[2] u)
            <float half = {0.5}, float least = {1.5}> {
            u = Mul(t, half)
            most = ReduceMax <keepdims = 0> (u)
            go = GreaterOrEqual(most, least) }> }""").SerializeToString()
    assert_alike(lambda ort: session(ort, model).run(None, {"x": np.float32([8, 4])}))


def test_a_fixed_dimension_and_a_run_that_is_told_to_terminate():
    def fixed(ort):
        (options := ort.SessionOptions()).add_free_dimension_override_by_name("n", 5)
        return session(ort, DOUBLER, options)

    def terminated(ort):
        (options := ort.RunOptions()).terminate = True
        return session(ort).run(None, FEEDS, options)

    assert_alike(lambda ort: [fixed(ort).get_inputs()[0].shape, fixed(ort).run(None, {"x": X.ravel()[:5]})])
    assert_alike(lambda ort: fixed(ort).run(None, {"x": X.ravel()}), "InvalidArgument")
    assert_alike(terminated, "Fail")


def test_a_run_on_another_thread():
    def program(ort):
        (options := ort.SessionOptions()).intra_op_num_threads = 2
        answers, doubler = queue.Queue(), session(ort, DOUBLER, options)
        doubler.run_async(["y"], feeds := {"x": X.ravel()}, lambda *found: answers.put(found), "mine")
        return [answers.get(timeout=60), len(feeds)]

    assert_alike(program)


def test_any_error_on_another_thread_reaches_the_callback():
    answers = queue.Queue()
    session(ours).run_async(None, FEEDS | {"i": [0, 2**70]}, lambda *found: answers.put(found), "mine")
    outputs, _, message = answers.get(timeout=60)
    assert outputs == [] and "too large" in message


def test_the_pointer_of_a_strided_array():
    def program(ort):
        doubler, x = session(ort, DOUBLER), ort.OrtValue.ortvalue_from_numpy(X.ravel()[::2])
        binding = doubler.io_binding()
        binding.bind_input("x", "cpu", 0, np.float32, x.shape(), x.data_ptr())
        binding.bind_output("y")
        doubler.run_with_iobinding(binding)
        return binding.copy_outputs_to_cpu()

    assert_alike(program)


def test_a_run_overwrites_the_last_output_until_it_is_bound_anew():
    def program(ort):
        doubler, x, outputs = session(ort, DOUBLER), np.float32([1, 2]), []
        binding = doubler.io_binding()
        binding.bind_cpu_input("x", x)
        for is_bound_anew in True, False, True:
            if is_bound_anew:
                binding.bind_output("y")
            x += 1
            doubler.run_with_iobinding(binding)
            outputs.append(binding.get_outputs()[0].numpy())
        return [y.copy() for y in outputs]

    assert_alike(program)


def test_values_and_bindings_share_the_memory_of_arrays():
    def program(ort):
        x, y, doubler = np.float32([1, 2]), np.zeros(2, "float32"), session(ort, DOUBLER)
        value, binding = ort.OrtValue.ortvalue_from_numpy(x), doubler.io_binding()
        seen = [
            value.shape(),
            value.data_type(),
            value.element_type(),
            value.device_name(),
            value.is_tensor(),
        ]
        seen += [value.tensor_size_in_bytes(), value.data_ptr() == x.ctypes.data]
        binding.bind_ortvalue_input("x", value)
        binding.bind_output("y")
        x[0] = 5
        doubler.run_with_iobinding(binding)
        seen += [binding.copy_outputs_to_cpu(), binding.get_outputs()[0].numpy().copy()]
        value.update_inplace(np.float32([7, 8]))
        binding.bind_input("x", "cpu", 0, np.float32, [2], x.ctypes.data)
        binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, [2], y.ctypes.data)
        doubler.run_with_iobinding(binding)
        [other] = doubler.run_with_ort_values(None, {"x": value})
        return [*seen, x, y, other.numpy().copy(), doubler.run(None, {"x": value})]

    assert_alike(program)


def test_values_stay_on_the_device_between_runs(backend):
    with ck.use(backend):
        doubler = ours.InferenceSession(DOUBLER, providers=["CUDAExecutionProvider", *CPU])
        x = ours.OrtValue.ortvalue_from_numpy(np.float32([1, 2]), "cuda", 0)
    binding = doubler.io_binding()
    binding.bind_input("x", x.device_name(), 0, np.float32, x.shape(), x.data_ptr())
    binding.bind_output("y", "cuda")
    doubler.run_with_iobinding(binding)
    [y] = binding.get_outputs()
    assert (y.device_name(), y._held.backend) == ("cuda", backend)
    binding.bind_ortvalue_input("x", y)
    binding.bind_ortvalue_output("y", x)
    doubler.run_with_iobinding(binding)
    binding.synchronize_outputs()
    assert [x.numpy().tolist(), y.numpy().tolist()] == [[4, 8], [2, 4]]
    assert doubler.run(None, {"x": x})[0].tolist() == [8, 16]
    with pytest.raises(ours.capi._pybind_state.NotImplemented, match="another library's device memory"):
        binding.bind_input("x", "cuda", 0, np.float32, [2], 0x7F0000000000)


def test_which_backend_a_session_gets(monkeypatch):
    def asked(names):
        return ours.InferenceSession(DOUBLER, providers=names)._model._recipe.backend

    gpu = [("DmlExecutionProvider", {"device_id": 0}), *CPU]
    assert list(map(asked, [CPU, ["AzureExecutionProvider", *CPU], gpu, None])) == [
        "cpu",
        "cpu",
        "auto",
        "auto",
    ]
    with pytest.warns(UserWarning, match="'Misspelt' is unknown"):
        assert asked(["Misspelt"]) == "cpu"
    monkeypatch.setenv("CROSSKERN_BACKEND", "reference")
    assert asked(CPU) == asked(gpu) == "reference"
    with ck.use("webgpu"):
        assert session(ours, DOUBLER).get_providers() == ["WebGpuExecutionProvider", *CPU]
        assert ours.get_device() == "GPU"
        providers.settings.backend = "cpu"
        assert asked(gpu) == "cpu" and ours.get_available_providers() == CPU


@pytest.mark.parametrize(("count", "threads"), [(0, None), (-1, None), (1, 1), (3, 3)])
def test_the_count_of_threads_is_honoured(count, threads):
    (options := ours.SessionOptions()).intra_op_num_threads = count
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    assert session(ours, DOUBLER, options)._model._recipe.threads == threads


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("enable_profiling", lambda o: setattr(o, "enable_profiling", True)),
        ("optimized_model_filepath", lambda o: setattr(o, "optimized_model_filepath", "out.onnx")),
        ("ep.context_enable", lambda o: o.add_session_config_entry("ep.context_enable", "1")),
        ("add_initializer", lambda o: o.add_initializer("w", ours.OrtValue.ortvalue_from_numpy(X))),
        ("register_custom_ops_library", lambda o: o.register_custom_ops_library("ops.so")),
    ],
)
def test_an_option_that_would_change_a_result_or_write_a_file_is_refused(name, change):
    with pytest.raises(ours.capi._pybind_state.NotImplemented, match=name):
        change(options := ours.SessionOptions())
        session(ours, DOUBLER, options)


def test_a_seed_repeats_the_series_of_each_later_session():
    model = parsed("(float[n] x) => (float[n] y) { y = RandomUniformLike(x) }").SerializeToString()

    def program(ort):
        ort.set_seed(7)
        sessions = session(ort, model), session(ort, model)
        first, second = ([each.run(None, {"x": X.ravel()})[0].tolist() for _ in "12"] for each in sessions)
        return [first == second, first[0] == first[1]]

    assert program(ours) == [True, False]


def test_install_gives_this_module_to_every_import():
    program = f"""
import importlib.util, crosskern.onnxruntime as ours
ours.install(backend="reference")
import onnxruntime, onnxruntime.capi._pybind_state
from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
assert onnxruntime is ours and InferenceSession is ours.InferenceSession
assert InvalidArgument is ours.errors.InvalidArgument and importlib.util.find_spec("onnxruntime")
assert InferenceSession({DOUBLER!r})._model.backend == "reference"
"""
    subprocess.run([sys.executable, "-W", "error", "-c", program], check=True, timeout=120)


def test_install_warns_if_it_comes_too_late_and_checks_its_backend(monkeypatch):
    with pytest.raises(ck.InvalidArgument, match="install: backend is 'cuda'"):
        ours.install("cuda")
    for name in [name for name in sys.modules if name.startswith("onnxruntime")]:
        monkeypatch.setitem(sys.modules, name, sys.modules[name])
    with pytest.warns(UserWarning, match="imported already"):
        ours.install()
