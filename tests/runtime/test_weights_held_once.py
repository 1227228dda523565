"""A model holds its weights once, returns them when it is dropped, and never depends on its files."""

import itertools
import json
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from google.protobuf.message import DecodeError

import crosskern as ck
from crosskern.frontends.onnx_file import parse, parse_whole
from crosskern.ir import pages
from crosskern.ir.dtypes import CODED, PACKED_BITS
from crosskern.runtime import selection
from tests.arrays import assert_close, assert_equal, values
from tests.models import model, node
from tests.runtime import weighing

SIDE, LAYERS = weighing.SIDE, 48
SIZE = LAYERS * SIDE * SIDE * 4  # bytes of weights
X = values(2, SIDE)

maps_files = pytest.mark.skipif(sys.platform == "win32", reason="Windows has its paging file instead")
needs_a_disk = pytest.mark.skipif(
    sys.platform != "win32" and not pages.folder_with_room(4 * SIZE), reason="there is no room on a disk"
)


def plain(x, y, weight):
    return [node("MatMul", [x, weight(SIDE, SIDE)], [y])]


def transposed(x, y, weight):
    return [node("Gemm", [x, weight(SIDE, SIDE)], [y], transB=1)]


def scaled(x, y, weight):
    return [*plain(x, y + "'", weight), node("Mul", [y + "'", weight(SIDE)], [y])]


def joined(x, y, weight):
    halves = [node("MatMul", [x, weight(SIDE, SIDE // 2)], [y + half]) for half in "ab"]
    return [*halves, node("Mul", [y + "a", y + "b"], [y + "c"]), node("Concat", [y + "c"] * 2, [y], axis=1)]


def folded(x, y, weight):
    return [node("Neg", [weight(SIDE, SIDE)], [y + "w"]), node("MatMul", [x, y + "w"], [y])]


def four_bits(x, y, weight):
    """As many bytes as one matrix of floats."""

    def product(x, y, k, n):
        codes, scales = weight(n, k // 256, 128, dtype="uint8"), weight(n, k // 256)
        return node("com.microsoft::MatMulNBits", [x, codes, scales], [y], K=k, N=n, block_size=256)

    return [product(x, y + "'", SIDE, 4 * SIDE), product(y + "'", y, 4 * SIDE, SIDE)]


def chain(layer, count):
    """It takes an input of any rank, and needs a plan for each."""
    constants = {}

    def weight(*shape, dtype="float32"):
        elements = np.random.default_rng(len(constants)).random(shape, "float32")
        elements = (elements - 0.5) / 8 if dtype == "float32" else elements * 255
        constants[name := f"w{len(constants)}"] = elements.astype(dtype)
        return name

    nodes = [each for number in range(count) for each in layer(f"t{number}", f"t{number + 1}", weight)]
    nodes.insert(0, node("Flatten", "x", "t0", axis=-1))
    proto = model(nodes, {"x": X}, [f"t{count}"], constants=constants)
    proto.graph.input[0].type.tensor_type.ClearField("shape")
    return proto


def save(proto, path, is_external):
    onnx.save(proto, path, save_as_external_data=is_external, location=f"{path.stem}.bin")
    return path


def weighed(folder, backend, cases):
    for layer, is_external in cases:
        (folder / layer.__name__).mkdir()
        for name, count in ("small", 2), ("large", LAYERS):
            save(chain(layer, count), folder / layer.__name__ / f"{name}.onnx", is_external)
    command = [sys.executable, weighing.__file__, backend, str(SIZE), *(case[0].__name__ for case in cases)]
    return json.loads(subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=True).stdout)


@needs_a_disk
@pytest.mark.parametrize(
    "cases",
    [
        [(plain, True), (joined, False), (four_bits, True)],
        pytest.param([(transposed, False), (scaled, False), (folded, True)], marks=pytest.mark.exhaustive),
    ],
    ids=["usual", "others"],
)
def test_weights_are_held_once(tmp_path, cases):
    for name, stages in weighed(tmp_path, "cpu", cases).items():
        assert stages.pop("dropped")[0] < 0.2, name
        assert stages["run"][0] > 0.8, "or else nothing is measured"
        for stage, (held, peak) in stages.items():
            assert held < 1.3, (name, stage)
            # Weights that are computed from others are all made before any is packed or recognised.
            are_computed = name == "folded" or (name, stage) == ("scaled", "planned again")
            assert peak < (2.3 if are_computed else 1.3), (name, stage)


@needs_a_disk
@pytest.mark.exhaustive
def test_the_host_keeps_no_copy_of_what_is_on_a_gpu(gpu, tmp_path):
    [stages] = weighed(tmp_path, gpu, [(transposed, True)]).values()
    on_device = 1 if selection.named(gpu).is_software else 0  # whose memory is the host's
    assert stages["planned again"][0] < on_device + 0.5


def expected(proto, x=X):
    return ck.load(proto, backend="reference")(x)


def packed(source):
    """A model whose originals have been set aside."""
    loaded = ck.load(source, backend="cpu")
    loaded(X)
    return loaded


def mappings(loaded):
    return [pages._pages_of(array) for array in loaded._source._body.constants.values()]


def test_packed_codes_are_read_where_they_were_loaded():
    loaded = packed(chain(four_bits, 1))
    held = {id(pages._pages_of(buffer.data)) for buffer in loaded._executors[0].plans[0].graph.constants}
    codes = [each for each in mappings(loaded) if each is not None]
    assert len(codes) == 2 and all(id(each) in held and each.checksum is None for each in codes)


@pytest.mark.parametrize("is_external", [False, True])
@pytest.mark.parametrize("spoil", [os.unlink, lambda path: os.truncate(path, 0), "overwrite"], ids=range(3))
def test_a_model_does_not_depend_on_its_files(tmp_path, is_external, spoil):
    y = expected(proto := chain(plain, 2))
    path = save(proto, tmp_path / "m.onnx", is_external)
    fresh, used = ck.load(path, backend="cpu"), packed(path)
    for file in list(tmp_path.iterdir()):
        if spoil == "overwrite":
            with file.open("r+b") as opened:
                opened.write(bytes(file.stat().st_size))
        else:
            spoil(file)
    for loaded in fresh, used, pickle.loads(pickle.dumps(used)):
        assert_close(loaded(X[None]), y, scale=10)
    assert ck.check(used, {"x": X}, backends=["cpu"]).ok
    assert "MatMul" in used.explain({"x": X})


@maps_files
@needs_a_disk
def test_originals_move_to_files_without_names(tmp_path, monkeypatch):
    monkeypatch.setattr(pages, "folder_with_room", lambda length: str(tmp_path))
    loaded = packed(chain(plain, 2))
    (unpickled := pickle.loads(pickle.dumps(loaded)))(X)
    assert [each.checksum is not None for each in (*mappings(loaded), *mappings(unpickled))] == [True] * 4
    assert list(tmp_path.iterdir()) == []


@maps_files
@pytest.mark.parametrize("obstacle", ["no folder", "full", "failing"])
def test_without_a_disk_originals_stay_in_memory(tmp_path, monkeypatch, obstacle):
    if obstacle == "no folder":
        monkeypatch.setenv("TMPDIR", str(tmp_path / "absent"))
    elif obstacle == "full":
        monkeypatch.setattr(pages, "_LEAST_FREE", 2**62)
    else:
        monkeypatch.setattr(pages, "folder_with_room", lambda length: str(tmp_path / "absent"))
    loaded = packed(proto := chain(plain, 2))
    assert [each.checksum for each in mappings(loaded)] == [None, None]
    assert_close(loaded(X[None]), expected(proto), scale=10)


@pytest.mark.skipif(sys.platform != "linux", reason="only there may a temporary folder be memory")
def test_a_tmpfs_is_no_disk(monkeypatch):
    monkeypatch.setenv("TMPDIR", "/dev/shm")
    monkeypatch.setattr(pages, "_LEAST_FREE", 0)
    assert pages.folder_with_room(1) is None


@maps_files
def test_weights_that_the_disk_loses_are_never_packed(tmp_path, monkeypatch):
    monkeypatch.setattr(pages, "folder_with_room", lambda length: str(tmp_path))
    monkeypatch.setattr(pages.tempfile, "TemporaryFile", lambda dir: (tmp_path / "aside").open("w+b"))
    loaded = packed(proto := chain(plain, 1))
    with (tmp_path / "aside").open("r+b") as file:
        file.write(bytes(4096))
    with pytest.raises(ck.DeviceError, match="the disk has lost weights"):
        loaded(X[None])
    assert_close(loaded(X), expected(proto), scale=10)


def test_an_original_may_be_read_while_it_is_set_aside():
    elements = values(2**20, dtype="int32")
    for _ in range(4):
        original = pages.original(elements)
        with ThreadPoolExecutor(1) as pool:
            reads = [pool.submit(original.copy) for _ in range(4)]
            pages.note_copy(original)
        for read in reads:
            assert_equal(read.result(), elements)


def scattered():
    """Large tensors in each place where a file may have one, and a small one."""
    a, b, c, d = (onnx.numpy_helper.from_array(values(SIDE, 64, seed=seed), "w") for seed in range(4))
    branch = model([node("Identity", "w", "r")], {}, "r").graph
    branch.initializer.append(a)
    nodes = [
        node("If", "true", "a", then_branch=branch, else_branch=branch),
        node("Constant", "", "b", value=b),
        node("Own", "", "c", domain="local"),
    ]
    proto = model(nodes, {}, "abcw", constants={"true": True})
    proto.graph.initializer.append(d)
    own = [node("Constant", "", "c", value=c)]
    proto.functions.append(onnx.helper.make_function("local", "Own", [], "c", own, proto.opset_import))
    return proto


def test_large_tensors_never_reach_protobuf():
    data = scattered().SerializeToString()
    lean, weights = parse(data)
    assert lean.ByteSize() < 1000 and len(weights) == 5
    assert parse_whole(data) == scattered()
    assert_equal(ck.load(data, backend="reference")(), tuple(values(SIDE, 64, seed=n) for n in range(4)))


@pytest.mark.exhaustive
def test_a_damaged_file_is_read_as_protobuf_reads_it():
    """Whichever of its bytes is changed, but for those of the large tensor."""
    proto = model([node("Neg", "w", "y")], {}, constants={"w": np.ones(2**14, "float32")})
    data, outcomes = proto.SerializeToString(), set()
    start = data.index(proto.graph.initializer[0].raw_data)
    for at, bit in itertools.product([*range(start), *range(start + 2**16, len(data))], range(8)):
        damaged = data[:at] + bytes([data[at] ^ 1 << bit]) + data[at + 1 :]
        try:
            wanted = parse_whole(onnx.load_model_from_string(damaged))
        except (DecodeError, ck.InvalidArgument):
            with pytest.raises(ck.InvalidArgument):
                parse(damaged)
            outcomes.add("refused")
        else:
            assert parse_whole(damaged) == wanted
            outcomes.add("read")
    assert outcomes == {"read", "refused"}


@pytest.mark.parametrize("form", ["proto", "inside", "external"])
def test_weights_start_on_a_cache_line(tmp_path, form):
    constants = {f"w{size}": values(size, dtype="uint8") for size in (3, 1001, 2**16 + 1)}
    proto = model([], {}, constants, constants=constants)
    source = proto if form == "proto" else save(proto, tmp_path / "m.onnx", form == "external")
    for name, array in ck.load(source, backend="reference")._source._body.constants.items():
        assert array.ctypes.data % 64 == 0
        assert_equal(array, constants[name])


@pytest.mark.parametrize("dtype", CODED, ids=str)
@pytest.mark.parametrize("is_external", [False, True])
def test_coded_weights_are_read_as_onnx_reads_them(tmp_path, dtype, is_external):
    codes = values(2**18 + 1, dtype=f"u{dtype.itemsize}")
    codes = codes % 2 ** PACKED_BITS[dtype] if dtype in PACKED_BITS else codes
    path = save(model([], {}, "w", constants={"w": codes.view(dtype)}), tmp_path / "m.onnx", is_external)
    found = ck.load(path, backend="reference")()
    assert found.dtype == dtype
    assert_equal(found.view(codes.dtype), codes)
