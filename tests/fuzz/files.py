"""A damaged ONNX file for each seed. Every backend alike must raise `ck.Error`, or else run it rightly."""

import re
import sys
import tempfile
import warnings
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np

import crosskern as ck
from tests.arrays import values
from tests.fuzz.graphs import fault_in
from tests.fuzz.mutants import write_mutant
from tests.fuzz.workers import FAULT, next_turn

LARGEST_INPUT = 4096  # elements
MOST_BYTES = 2 * 2**30  # that `reference` may take for one file


@contextmanager
def capped_memory():
    """Above what the process has already, since a GPU's driver reserves a great deal. Only Linux has it."""
    if sys.platform != "linux":
        yield
        return
    import resource

    status, limits = Path("/proc/self/status"), resource.getrlimit(resource.RLIMIT_DATA)
    if limits[0] == resource.RLIM_INFINITY:
        held = int(re.search(r"VmData:\s*(\d+) kB", status.read_text())[1]) * 1024
        resource.setrlimit(resource.RLIMIT_DATA, (held + MOST_BYTES, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, limits)


def _input_for(spec):
    """If a mutant asks for too much it gets a scalar, which it has to refuse."""
    shape = [size if isinstance(size, int) else 2 for size in spec.shape] if spec else [2, 3]
    shape = shape if np.prod([max(size, 1) for size in shape], dtype=object) <= LARGEST_INPUT else ()
    dtype = spec.dtype if spec else np.dtype("float32")
    return values(*shape, dtype=dtype) if dtype.kind == "f" else np.ones(shape, dtype)


def _feeds(model):
    return {name: _input_for(spec) for name, spec in model.inputs.items()}


def refusal(source, backend):
    """The error, if it does not run."""
    try:
        model = ck.load(source, backend=backend)
        model.run(_feeds(model))
    except ck.Error as error:
        return error.with_traceback(None)
    return None


def outcome(source, backends):
    """`reference` goes first, under a cap, so that no other backend needs one."""
    with capped_memory():
        expected = refusal(source, "reference")
    if isinstance(expected, ck.DeviceError):
        return "refused"
    for backend in backends:
        next_turn()
        found = refusal(source, backend)
        is_past_a_gpu = isinstance(found, ck.Unsupported) and backend != "cpu" and "cpu" in str(found)
        if type(found) is not type(expected) and not is_past_a_gpu:
            return f"{FAULT}{backend} raises {found!r}, and reference {expected!r}"
        if found is None:
            model = ck.load(source, backend="reference")
            if fault := fault_in(ck.check(model, _feeds(model), backends=[backend])):
                return FAULT + fault
    return "refused" if expected else "ran"


def trial(seed, backends):
    warnings.filterwarnings("ignore", "Ignoring unknown external data key")  # from onnx
    long_loops = mock.patch("crosskern.runtime.repeats.MOST_TURNS", 1000)  # would pass for hangs
    with long_loops, tempfile.TemporaryDirectory() as folder:
        return outcome(write_mutant(seed, Path(folder)), backends)
