"""Compiles LLVM functions for this CPU with numba's code generator, and keeps them on disk.

It calls the generator directly, since the kernels are LLVM already: `cfunc` would add type inference that
takes longer than the compilation, and a cache that cannot tell when an emitter has changed.
"""

import hashlib
import marshal
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
from llvmlite import ir
from numba.core.codegen import JITCodeLibrary, JITCPUCodegen
from numba.core.compiler_lock import global_compiler_lock

import crosskern.ir

from . import store

_SOURCES = [Path(__file__).parent, *map(Path, crosskern.ir.__path__)]  # of all that emits code

_loaded: dict[str, tuple[int, Any]] = {}  # by identity: the address, and the library that holds the code


@dataclass(frozen=True)
class Host:
    description: str
    vector_bytes: int
    registers: int
    converts_half: bool
    dot_depth: int = 1  # how many products of bytes one instruction adds to each 32-bit lane


class _Library(JITCodeLibrary):  # type: ignore[misc]
    """Simplifies each function, and no more: the kernels have done their own vectorising and unrolling."""

    def _optimize_final_module(self) -> None:
        pass


class _Codegen(JITCPUCodegen):  # type: ignore[misc]
    _library_class = _Library


@cache
def _codegen() -> Any:
    with global_compiler_lock:
        return _Codegen("crosskern")


def _machine() -> Any:
    with global_compiler_lock:  # LLVM has a lock of its own, which a fork must not find held either
        return _codegen().magic_tuple()


@cache
def host() -> Host:
    """This CPU, or the one that NUMBA_CPU_NAME and NUMBA_CPU_FEATURES describe."""
    triple, name, listed = _machine()
    features = {feature[1:] for feature in listed.split(",") if feature.startswith("+")}
    if triple.startswith(("aarch64", "arm64")):
        return Host(f"{name} (NEON)", 16, 32, True)
    if {"avx512f", "avx512bw", "avx512vl", "avx512dq"} <= features:
        return Host(f"{name} (AVX-512)", 64, 32, True, 4 if "avx512vnni" in features else 2)
    if "avx2" in features:
        return Host(f"{name} (AVX2)", 32, 16, "f16c" in features, 4 if "avxvnni" in features else 2)
    return Host(f"{name} (128-bit vectors)", 16, 16, False, 2 if triple.startswith("x86_64") else 1)


@cache
def _fingerprint() -> bytes:
    """Stands for everything but a kernel's identity that its machine code depends on."""
    versions = sys.implementation.cache_tag, numba.__version__, llvmlite.__version__
    digest = hashlib.sha256(repr((versions, _machine())).encode())
    for folder in _SOURCES:
        for source in sorted(folder.rglob("*.py")):
            digest.update(source.read_bytes())
    return digest.digest()


def compiled_count() -> int:
    return len(_loaded)


def address_of(identity: str, emit: Callable[[ir.Module, str], None]) -> int:
    """The function that `emit(module, name)` defines. Calls with one identity must define the same."""
    if identity not in _loaded:
        with global_compiler_lock:
            if identity not in _loaded:
                name = store.PREFIX + hashlib.sha256(_fingerprint() + identity.encode()).hexdigest()[:32]
                library = _read(name) or _compile(name, emit)
                _loaded[identity] = library.get_pointer_to_function(name), library
    return _loaded[identity][0]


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
