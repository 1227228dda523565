"""On Windows, kernels call the UCRT's mathematics."""

import ctypes

import pytest
from llvmlite import binding

from crosskern_cpu import jit


@pytest.mark.always
def test_cpu_kernels_call_the_ucrt():
    jit._engine()
    ucrt = ctypes.CDLL("ucrtbase")
    for name in jit.libm():
        assert binding.address_of_symbol(name) == ctypes.cast(ucrt[name], ctypes.c_void_p).value, name
