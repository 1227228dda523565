"""Compiles LLVM functions for this CPU with numba's code generator, and keeps them on disk.

It calls the generator directly, since the kernels are LLVM already: `cfunc` would add type inference that
takes longer than the compilation, and a cache that cannot tell when an emitter has changed.
"""

import ctypes
import hashlib
import marshal
import os
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import llvmlite
import numba
from llvmlite import binding, ir
from numba.core.codegen import JITCodeLibrary, JITCPUCodegen
from numba.core.compiler_lock import global_compiler_lock
from numpy._core import _multiarray_umath  # type: ignore[attr-defined]

from crosskern.ir.approximations import APPROXIMATIONS

from . import sources, store
from .machine import Host, describe

# What kernels call, or LLVM does for them where the CPU has no instruction.
LIBM = [
    name + kind
    for name in (*APPROXIMATIONS, "exp", "pow", "fmod", "floor", "ceil", "rint")
    for kind in ("", "f")
]

_keys: dict[str, str] = {}  # by identity
_loaded: dict[str, tuple[int, Any]] = {}  # by key: the address, and the library that holds the code


class _Library(JITCodeLibrary):  # type: ignore[misc]
    """Simplifies each function, and no more: the kernels have done their own vectorising and unrolling."""

    def _optimize_final_module(self) -> None:
        pass


class _Codegen(JITCPUCodegen):  # type: ignore[misc]
    _library_class = _Library

    def _get_host_cpu_features(self) -> str:
        """LLVM misses Arm's dot products on a CPU whose name it does not know. NumPy has asked the system."""
        features: str = super()._get_host_cpu_features()
        if numba.config.CPU_FEATURES is None and _multiarray_umath.__cpu_features__.get("ASIMDDP"):
            return f"{features},+dotprod".lstrip(",")
        return features


def _bind_to_ucrt() -> None:
    """Left to itself, LLVM takes libm from any loaded library, such as the old and less exact msvcrt.dll."""
    ucrt = ctypes.CDLL("ucrtbase")
    for name in LIBM:
        binding.add_symbol(name, ctypes.cast(ucrt[name], ctypes.c_void_p).value)


@cache
def _codegen() -> Any:
    with global_compiler_lock:
        if sys.platform == "win32":
            _bind_to_ucrt()
        return _Codegen("crosskern")


def _machine() -> Any:
    with global_compiler_lock:  # LLVM has a lock of its own, which a fork must not find held either
        return _codegen().magic_tuple()


@cache
def host() -> Host:
    """This CPU, or the one that NUMBA_CPU_NAME and NUMBA_CPU_FEATURES describe."""
    triple, name, features = _machine()
    return describe(triple, name, features, _assemble)


def _assemble(text: str) -> str:
    with global_compiler_lock:
        return str(_codegen()._tm.emit_assembly(binding.parse_assembly(text)))


@cache
def _toolchain() -> bytes:
    """Stands for the compiler and the CPU."""
    versions = sys.implementation.cache_tag, numba.__version__, llvmlite.__version__
    return hashlib.sha256(repr((versions, _machine())).encode()).digest()


def compiled_count() -> int:
    return len(_loaded)


def key_of(identity: str, emit: Callable[[ir.Module, str], None], *emitters: str) -> str:
    """Loads or compiles the function that `emit(module, name)` defines, and returns its key on disk.

    Calls with one identity must define the same. `emitters` names the modules whose code `emit` runs, though
    its own module does not import them.
    """
    if identity not in _keys:
        with global_compiler_lock:
            source = _toolchain() + sources.digest(__name__, emit.__module__, *emitters) + identity.encode()
            key = store.PREFIX + hashlib.sha256(source).hexdigest()[:32]
            if key not in _loaded:
                _load(key, _read(key) or _compile(key, emit))
            _keys[identity] = key
    return _keys[identity]


def address_at(key: str) -> int:
    """Of a function that some process has compiled. Raises `KeyError` if the cache has lost it since."""
    if key not in _loaded:
        with global_compiler_lock:
            if key not in _loaded and (library := _read(key)):
                _load(key, library)
    return _loaded[key][0]


def address_of(identity: str, emit: Callable[[ir.Module, str], None]) -> int:
    return address_at(key_of(identity, emit))


def _load(key: str, library: Any) -> None:
    _loaded[key] = library.get_pointer_to_function(key), library


def _read(name: str) -> Any:
    payload = store.read(name)
    return payload and _codegen().unserialize_library(marshal.loads(payload))


def _compile(name: str, emit: Callable[[ir.Module, str], None]) -> Any:
    library = _codegen().create_library(name)
    library.enable_object_caching()
    module = library.create_ir_module(name)
    emit(module, name)
    library.add_ir_module(module)
    library.finalize()
    store.write(name, marshal.dumps(library.serialize_using_object_code()))
    return library


if sys.platform != "win32":
    # A fork waits for another thread's compilation, or else the child would find the lock held for ever.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )
