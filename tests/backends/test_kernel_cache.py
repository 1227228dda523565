"""The cpu backend's kernels on disk: whose they are, how many, and what happens when the disk fails."""

import errno
import gc
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import grimp
import numpy as np
import pytest
from llvmlite import ir

import crosskern as ck
import crosskern_cpu
from crosskern import ops
from crosskern.ir.cache_files import PREFIX
from crosskern_cpu import jit, sources, store
from crosskern_cpu.machine import Host
from crosskern_cpu.program import CpuProgram
from examples.kernels import histogram, matmul
from tests.arrays import values
from tests.cases import low_bits

pytestmark = pytest.mark.exhaustive

RELU = "import crosskern as ck; assert ck.ops.relu([-1.0, 2.0], backend='cpu').tolist() == [0, 2]"
NAME = PREFIX + "00"
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions and signals")


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("CROSSKERN_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def relu(before=""):
    """The exit status of a process that needs some kernels."""
    return subprocess.run([sys.executable, "-B", "-c", f"{before}\n{RELU}"], timeout=300).returncode


def files(root):
    return {path: path.stat().st_ino for path in root.glob("*/*")}  # a rewrite makes a new file


def test_kernels_come_from_the_disk_unless_they_are_damaged_there(root):
    assert relu() == 0
    first = files(root)
    assert first and relu() == 0 and files(root) == first
    for path in first:
        path.write_bytes(path.read_bytes()[:-100])
    assert relu() == 0 and all(inode != first[path] for path, inode in files(root).items())


@pytest.mark.parametrize("damage", [lambda _: b"", lambda kept: kept[:-1], lambda kept: kept[:-1] + b"?"])
def test_a_damaged_file_is_not_read(root, damage):
    store.write(NAME, b"code")
    assert store.read(NAME) == b"code"
    [path] = files(root)
    path.write_bytes(damage(path.read_bytes()))
    assert store.read(NAME) is None


def test_a_file_under_another_name_is_not_read(root):
    store.write(NAME, b"code")
    [path] = files(root)
    assert store.read(path.rename(f"{path}00").name) is None


@posix
def test_the_cache_is_private(root):
    store.write(NAME, b"code")
    [path] = files(root)
    assert [part.stat().st_mode & 0o777 for part in (root, path.parent, path)] == [0o700, 0o700, 0o600]
    with mock.patch.object(os, "geteuid", return_value=os.geteuid() + 1):
        assert store.read(NAME) is None
    path.chmod(0o620)
    assert store.read(NAME) is None


def test_what_went_unused_for_longest_makes_room(root):
    names, payload = [f"{PREFIX}{n}00" for n in range(4)], bytes(store.MOST_FOLDER_BYTES * 3 // 10)
    for age, name in enumerate(names[:3], start=1):
        store.write(name, payload)
        os.utime(root / "00" / name, (age, age))
    for name in "notes", f"{NAME}draft":
        (root / "00" / name).touch()
        os.utime(root / "00" / name, (0, 0))
    assert store.read(names[0]) == payload
    store.write(names[3], payload)
    assert {path.name for path in files(root)} == {"notes", names[0], *names[2:]}


def test_processes_may_fill_it_at_once(root):
    with ThreadPoolExecutor() as threads:
        assert list(threads.map(relu, [""] * 3)) == [0] * 3
    assert files(root) and all(store.read(path.name) for path in files(root))


@posix
def test_a_kill_in_mid_write_leaves_nothing_that_is_read(root):
    assert relu(f"import os; os.replace = lambda *_: os.kill(os.getpid(), {signal.SIGKILL:d})") < 0
    [draft] = files(root)
    draft.write_bytes(draft.read_bytes()[:100])
    assert relu() == 0
    kept = files(root).keys() - {draft}
    assert kept and all(store.read(path.name) for path in kept)


@posix
def test_a_full_disk_is_no_error_and_keeps_no_draft(root):
    assert relu("import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))") == 0
    assert root.exists() and not files(root)


def test_a_cache_that_cannot_be_made_is_no_error(root):
    root.touch()
    assert relu() == 0


def test_a_read_only_cache_is_still_read():
    store.write(NAME, b"code")
    refuse = mock.Mock(side_effect=OSError(errno.EROFS, "read-only"))  # permissions would not stop root
    with mock.patch.multiple(os, utime=refuse, open=refuse):
        store.write(NAME, b"other code")
        assert store.read(NAME) == b"code"


def test_the_key_covers_versions_and_cpu(monkeypatch):
    key = jit._toolchain.__wrapped__
    keys = {key(), key()}
    monkeypatch.setattr(jit.llvmlite, "__version__", "0")
    keys.add(key())
    monkeypatch.setattr("importlib.metadata.version", lambda _: "0")
    keys.add(key())
    monkeypatch.setattr(jit, "processor", lambda: ("another", "cpu", ""))
    assert len(keys | {key()}) == 4


def test_an_edit_recompiles_only_the_kernels_that_depend_on_it(root, tmp_path):
    site = tmp_path / "site"
    for package in ck, crosskern_cpu:
        shutil.copytree(package.__path__[0], site / package.__name__)

    def compiled_after_editing(*paths):
        before = files(root)
        for path in paths:
            with open(site / path, "a") as file:
                file.write("# an edit\n")
        assert relu(f"import sys; sys.path.insert(0, {str(site)!r})") == 0
        return len(files(root).items() - before.items())

    assert compiled_after_editing() == 2  # relu's, and the one that runs a plan
    unrelated = "crosskern_cpu/planning.py", "crosskern_cpu/kernels/product.py", "crosskern/ir/primitives.py"
    assert compiled_after_editing(*unrelated, "crosskern_cpu/kernels/elementwise.py") == 1
    assert compiled_after_editing("crosskern/ir/dtypes.py") == 2


def test_every_import_is_seen():
    graph = grimp.build_graph("crosskern", "crosskern_cpu", cache_dir=None)
    modules = {name for name in graph.modules if f"{name}.".startswith(("crosskern_cpu.", "crosskern.ir."))}
    assert sources._files().keys() == modules
    for module in modules:
        seen = {origin for origin, _ in sources._imports(module)}
        assert graph.find_modules_directly_imported_by(module) <= seen & modules


def modules_run_by(function, *arguments):
    names, profiler = set(), sys.getprofile()
    gc.disable()  # or the finalizers of what earlier tests dropped would count
    sys.setprofile(lambda frame, *_: names.add(frame.f_globals.get("__name__", "")))
    try:
        function(*arguments)
    finally:
        sys.setprofile(profiler)
        gc.enable()
    return {name for name in names if name.startswith("crosskern")}


def test_an_emitter_runs_no_code_that_its_key_leaves_out(monkeypatch):
    ran = {}

    def watch(identity, emit, *emitters):
        if (kernel := (*emitters, *identity.split("(")[1:2], "on_units=True" in identity)) not in ran:
            ran[kernel] = modules_run_by(emit, ir.Module(), "kernel")
            assert ran[kernel] <= sources.dependencies(emit.__module__, *emitters), kernel
        return ""

    x, w = values(2, 32, 28, 28), values(32, 32, 3, 3)
    operands, attributes = low_bits.weights(64, 8)
    cases = [
        (lambda x: ops.matmul_nbits(x, *operands, **attributes, accuracy_level=4), values(9, 64)),
        (lambda x: ops.max_pool(ops.conv(x, w, pads=1), kernel_shape=3), x),
        (lambda x: (ops.softmax(x), ops.cumsum(x, 1), *ops.topk(x, 9), ops.gather(x, np.array([1, 0]))), x),
        (lambda x: (ops.attention(x, x, x), ops.attention(x[:, :, :1], x, x)), values(1, 4, 128, 64)),
        (lambda x: ops.non_max_suppression(x, values(1, 1, 9), 3, 0.5), values(1, 9, 4)),
        (lambda x: ops.relu(ops.conv(x, w[:, :1], group=32)) + 1, x),
        (lambda x: ops.conv(x, w[:, :1], group=32, pads=1), x),
        (lambda x: ops.scatter_nd(x, np.array([[1], [1]]), x, reduction="add"), x),
        (lambda x: ops.matmul_integer(x, values(64, 32, dtype="int8")), values(32, 64, dtype="uint8")),
        (lambda x: (matmul(x, x), histogram(x, bins=4, low=0, high=1)), values(4, 4)),
    ]
    monkeypatch.setattr(jit, "host", lambda: Host("AMX", 64, 32, True, "vpdpbusd", has_amx=True))
    monkeypatch.setattr(jit, "key_of", watch)
    monkeypatch.setattr(
        CpuProgram, "__post_init__", mock.Mock(side_effect=InterruptedError)
    )  # it has no code
    for function, array in cases:
        with pytest.raises(InterruptedError):
            ck.compile(function, backend="cpu")(array)
    kernels = {name for name in sources._files() if name.startswith("crosskern_cpu.kernels.")}
    assert not kernels - set().union(*ran.values()), "each module of kernels needs a case here"
