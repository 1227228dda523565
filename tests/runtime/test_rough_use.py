"""Threads, forks, Ctrl-C, and an exit with work in flight."""

import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import crosskern as ck
from crosskern_cpu import program
from tests.arrays import assert_close, values

pytestmark = pytest.mark.exhaustive

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and POSIX signals")

PRELUDE = """
import atexit, os, signal, sys, threading, time, numpy as np, crosskern as ck
x = np.ones((200, 200), "float32")

def in_a_child(check):
    if (child := os.fork()) == 0:
        signal.alarm(100)  # so that a child that hangs is not left behind
        check()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0

def keep_doing(work):
    def loop():
        while True:
            work()
            started.set()
    started = threading.Event()
    threading.Thread(target=loop, daemon=True).start()
    started.wait()
"""


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """Runs a script, which must succeed without a traceback."""

    def run(script, *arguments):
        command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script), *arguments]
        done = subprocess.run(command, capture_output=True, text=True, timeout=200)
        assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CROSSKERN_CACHE_DIR", str(tmp_path_factory.mktemp("kernels")))
        yield run


@pytest.mark.parametrize("is_eager", [False, True])
def test_many_threads_each_get_their_own_result(backend, is_eager):
    w = values(128, 128)

    def layer(x, backend=None):
        return ck.ops.relu(ck.ops.matmul(x, w, backend=backend), backend=backend)

    model = ck.compile(layer, backend=backend, threads=2)
    inputs = [values(64 + number % 3, 128) + np.float32(number / 64) for number in range(64)]
    with ThreadPoolExecutor(8) as threads:
        results = list(threads.map((lambda x: layer(x, backend)) if is_eager else model, inputs))
    for x, found in zip(inputs, results, strict=True):
        assert_close(found, layer(x, "reference"), scale=10)


@posix
def test_cpu_works_in_a_child_forked_during_a_run(python):
    python("""
        model = ck.compile(lambda x: x @ x, backend="cpu", threads=2)
        keep_doing(lambda: model(x))
        def check():
            assert (model(x) == 200).all() and ck.ops.relu(x, backend="cpu").all()
        for _ in range(3):
            in_a_child(check)
    """)


@posix
def test_a_model_works_in_a_child_forked_while_it_is_traced(python):
    python("""
        tracing, forked, parent = threading.Event(), threading.Event(), os.getpid()
        def slowly(x):
            tracing.set()
            if os.getpid() == parent:
                forked.wait()
            return -x
        model = ck.compile(slowly, backend="cpu")
        threading.Thread(target=model, args=(x,), daemon=True).start()
        tracing.wait()
        def check():
            assert (model(x) == -1).all()
        in_a_child(check)
    """)


@posix
@pytest.mark.parametrize("stage", ["import", "devices"])
def test_a_child_forked_while_a_backend_is_looked_for_does_not_hang(python, stage):
    script = """
        import pytest, types
        from crosskern.runtime import selection
        load, looking, parent = selection.import_module, threading.Event(), os.getpid()
        def stall(stage):
            if stage == sys.argv[1] and os.getpid() == parent:
                looking.set()
                threading.Event().wait()
        def slowly(name):
            stall("import")
            devices = load(name).devices
            return types.SimpleNamespace(devices=lambda: stall("devices") or devices())
        selection.import_module = slowly
        threading.Thread(target=lambda: ck.ops.neg(x, backend="cpu"), daemon=True).start()
        looking.wait()
        def check():
            assert (ck.ops.neg(x, backend="reference") == -1).all()
            if sys.argv[1] == "devices":
                assert (ck.ops.neg(x, backend="cpu") == -1).all()
            else:
                with pytest.raises(ck.BackendUnavailable, match="forked while.*'spawn'"):
                    ck.ops.neg(x, backend="cpu")
        in_a_child(check)
    """
    python(script, stage)


@posix
def test_cpu_works_in_a_child_forked_during_a_compilation(python):
    python("""
        from crosskern_cpu import jit, threads
        def slowly(module, name):
            compiling.set()
            time.sleep(0.5)
            threads._emit_nothing(module, name)
        compiling = threading.Event()
        threading.Thread(target=jit.key_of, args=("slow", slowly)).start()
        compiling.wait()
        def check():
            assert ck.ops.relu(x, backend="cpu").all()
        in_a_child(check)
        check()
    """)


@posix
def test_a_gpu_refuses_in_a_forked_child(python, gpu):
    python(f"""
        model = ck.compile(lambda x: x @ x, backend="{gpu}")
        model(x)
        tensor = ck.tensor(x, backend="{gpu}")
        def check():
            import pytest
            for use in lambda: model(x), lambda: ck.ops.relu(x, backend="{gpu}"), tensor.numpy:
                with pytest.raises(ck.DeviceError, match="forked process.*'spawn'"):
                    use()
            assert ck.ops.relu(x, backend="cpu").all()
        in_a_child(check)
        assert (model(x) == 200).all()
    """)


def test_an_exit_while_another_thread_runs(python, compiling_backend):
    script = """
        model = ck.compile(lambda x: x @ x @ x, backend=sys.argv[1], threads=2)
        keep_doing(lambda: model(x))
    """
    python(script, compiling_backend)


def test_an_exit_while_another_thread_compiles(python):
    python("""
        names = iter(["relu", "exp", "tanh", "sigmoid", "erf", "softmax", "sin", "cos", "log"] * 10**5)
        keep_doing(lambda: getattr(ck.ops, next(names))(x, backend="cpu"))
    """)


def test_a_thread_that_outlives_the_main_one_can_compile_and_run(python, compiling_backend):
    script = """
        os.cpu_count = lambda: 2  # so that a large array is copied in shares
        def late():
            threading.main_thread().join()
            large = np.arange(2**21, dtype="int32")
            np.testing.assert_array_equal(ck.ops.neg(large, backend=sys.argv[1]), -large)
        threading.Thread(target=late).start()
    """
    python(script, compiling_backend)


def test_an_exit_with_a_result_that_nobody_waited_for(python, compiling_backend):
    python("t = ck.tensor(x, backend=sys.argv[1]); t = t @ t @ t @ t", compiling_backend)


@posix
@pytest.mark.parametrize("threads", ["1", "2"])
def test_ctrl_c_ends_a_long_run_and_leaves_the_model_usable(python, threads):
    script = """
        def power(x):
            y = x
            for _ in range(400):
                y = y @ x
            return y
        def interrupt():
            while not any(thread.name == "crosskern_0" for thread in threading.enumerate()):
                time.sleep(0.01)
            time.sleep(0.1)
            os.kill(os.getpid(), signal.SIGINT)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        model = ck.compile(power, backend="cpu", threads=int(sys.argv[1]))
        threading.Thread(target=interrupt, daemon=True).start()
        try:
            model(np.eye(4000, dtype="float32"))  # 50 trillion operations: uncancelled, it would time out
            sys.exit("not interrupted")
        except KeyboardInterrupt:
            assert (model(np.eye(50, dtype="float32")) == np.eye(50)).all()
    """
    python(script, threads)


def test_a_run_is_interruptible_unless_the_last_shows_that_it_will_be_short(monkeypatch):
    calls, inner = [], program._interruptibly
    monkeypatch.setattr(program, "_interruptibly", lambda *given: calls.append(1) or inner(*given))
    model = ck.compile(lambda x: -x, backend="cpu")

    def is_interruptible(size, seconds):
        monkeypatch.setattr(program, "perf_counter", iter([0, seconds]).__next__)
        calls.clear()
        assert (model(np.ones(size, "int8")) == -1).all()
        return bool(calls)

    assert not is_interruptible(5000, 0) and not is_interruptible(6000, 0)  # which frees the size
    assert is_interruptible(2**22, 0.02)  # nothing is known yet
    assert not is_interruptible(2**22, 0.02)
    assert is_interruptible(2**25, 8)
    assert is_interruptible(2**22, 0.02)  # the machine has turned slow


@posix
def test_ctrl_c_ends_the_wait_for_a_gpu_and_leaves_the_model_usable(python, gpu):
    script = """
        from crosskern.gpu import host
        def never_done(is_done, *, spins):  # a run that takes for ever, on however fast a device
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
            wait_until(lambda: is_done() and False, spins=spins)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        model = ck.compile(lambda x: x @ x, backend=sys.argv[1])
        model(x)
        wait_until, host.wait_until = host.wait_until, never_done
        try:
            model(x)
            sys.exit("not interrupted")
        except KeyboardInterrupt:
            host.wait_until = wait_until
            assert (model(2 * x) == 800).all()
    """
    python(script, gpu)


def test_a_long_run_can_be_repeated_and_reports_its_fault(monkeypatch):
    monkeypatch.setattr(program, "LEAST_TIMED", 1)
    monkeypatch.setattr(program, "_LEAST_INTERRUPTIBLE", 0)
    model, x = ck.compile(lambda x, at: ck.ops.gather(x, at), backend="cpu"), values(5)
    for at in 1, 3:
        assert model(x, np.array([at])) == x[at]
        with pytest.raises(ck.InvalidArgument):
            model(x, np.array([9]))


def test_a_long_run_works_during_the_exit(python):
    python("""
        from crosskern_cpu import program
        program._LEAST_TIMED, program._LEAST_INTERRUPTIBLE = 1, 0
        model = ck.compile(lambda x: x @ x, backend="cpu", threads=1)
        model(x)
        atexit.register(lambda: np.testing.assert_array_equal(model(x), 200))
    """)


@pytest.mark.parametrize("use", ["model(x)", "model(held)", "held.numpy()", "ck.tensor(x, backend='webgpu')"])
def test_a_destroyed_device_raises_and_does_not_abort(python, use):
    python(f"""
        import pytest
        model, held = ck.compile(lambda x: x @ x, backend="webgpu"), ck.tensor(x, backend="webgpu")
        model(x), model(held).wait()
        ck.runtime.selection.named("webgpu").gpu.handle.destroy()
        with pytest.raises(ck.DeviceError):
            {use}
    """)
