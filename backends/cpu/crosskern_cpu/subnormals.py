"""Under fast math, a layer with subnormal weights takes subnormal numbers as zero, as a GPU does.

Training can leave a quarter of a layer's weights so small, and Intel's processors then take 40 times as long.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from llvmlite import ir

from crosskern.ir import pages
from crosskern.ir.dtypes import FLOAT32, INT32, Array
from crosskern.ir.graph import Node

from . import jit
from .access import Pointer
from .code import Code
from .machine import processor

_SAMPLE = 4093  # elements of each constant, at least: a few subnormal ones cost little
_AS_ZERO = 0x8040  # the bits of MXCSR for results and for operands


def would_be_slowed(node: Node) -> bool:
    # Without instructions for float16, its conversion goes through subnormal numbers.
    if not (processor().triple.startswith("x86_64") and jit.host().converts_half):
        return False
    constants = (view.buffer.data for view in node.operands if view.dtype == FLOAT32)
    return any(pages.looked_at(data, _has_some) for data in constants if data is not None)


def _has_some(data: Array) -> object:
    sizes = abs(data[:: data.size // _SAMPLE | 1])
    return np.any((sizes > 0) & (sizes < np.finfo(FLOAT32).tiny))


@contextmanager
def flushed(code: Code) -> Iterator[None]:
    """The thread gets its own mode back afterwards."""
    modes = Pointer.on_stack(code, INT32, 2)
    code.call("llvm.x86.sse.stmxcsr", ir.VoidType(), [modes.llvm])
    modes[1] = modes[0] | _AS_ZERO
    code.call("llvm.x86.sse.ldmxcsr", ir.VoidType(), [(modes + 1).llvm])
    yield
    code.call("llvm.x86.sse.ldmxcsr", ir.VoidType(), [modes.llvm])
