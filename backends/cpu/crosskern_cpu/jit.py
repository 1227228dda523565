"""Loads machine code for this CPU from the kernel cache, and has it compiled where that lacks it."""

from __future__ import annotations

import ctypes
import hashlib
import os
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

import llvmlite
from llvmlite import binding

from crosskern.ir.cache_files import PREFIX

from . import sources, store
from .machine import Host, describe, processor, usable_cores

if TYPE_CHECKING:
    from llvmlite import ir

_MOST_COMPILERS = 8  # Python emits no faster than so many compile

_lock = threading.RLock()
_keys: dict[str, str] = {}  # by identity
_loaded: dict[str, int] = {}  # the addresses, by key
_batches: list[_Batch] = []  # of the thread that holds the lock


def libm() -> list[str]:
    """What kernels call, or LLVM does for them where the CPU has no instruction."""
    from crosskern.ir.approximations import APPROXIMATIONS

    names = *APPROXIMATIONS, "exp", "pow", "fmod", "floor", "ceil", "rint"
    return [name + kind for name in names for kind in ("", "f")]


def _bind_to_ucrt() -> None:
    """Left to itself, LLVM takes libm from any loaded library, such as the old and less exact msvcrt.dll."""
    ucrt = ctypes.CDLL("ucrtbase")
    for name in libm():
        binding.add_symbol(name, ctypes.cast(ucrt[name], ctypes.c_void_p).value)


def _machine() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    triple, name, features = processor()
    return binding.Target.from_triple(triple).create_target_machine(name, features, jit=True)


@cache
def _engine() -> Any:
    if sys.platform == "win32":
        _bind_to_ucrt()
    return binding.create_mcjit_compiler(binding.parse_assembly(""), _machine())


@cache
def host() -> Host:
    with _lock:
        return describe(*processor(), lambda text: _machine().emit_assembly(binding.parse_assembly(text)))


@cache
def _toolchain() -> bytes:
    """Stands for the compiler and the CPU."""
    from importlib.metadata import version  # which is quicker than importing numba

    versions = sys.implementation.cache_tag, version("numba"), llvmlite.__version__
    return hashlib.sha256(repr((versions, processor())).encode()).digest()


def compiled_count() -> int:
    return len(_loaded)


class _Batch:
    """Python emits one kernel after another, while other threads compile them."""

    def __init__(self) -> None:
        self.keys: dict[str, str] = {}
        self.jobs: dict[str, Future[bytes]] = {}
        self.threads: ThreadPoolExecutor | None = None

    def start(self, key: str, emit: Callable[[ir.Module, str], None]) -> None:
        from llvmlite import ir

        from .compiler import object_code  # importing numba is slow

        emit(module := ir.Module(), key)
        self.threads = self.threads or ThreadPoolExecutor(min(usable_cores(), _MOST_COMPILERS), "crosskern")
        try:
            self.jobs[key] = self.threads.submit(object_code, str(module))
        except RuntimeError:  # no thread can start, as in an `atexit` function
            self.jobs[key] = Future()
            self.jobs[key].set_result(object_code(str(module)))


@contextmanager
def at_once() -> Iterator[None]:
    """Within it `key_of` only starts to compile. All is loaded at its end."""
    with _lock:
        batch, depth = _Batch(), len(_batches)
        try:
            _batches.append(batch)
            yield
            for key, job in batch.jobs.items():
                store.write(key, code := job.result())
                _load(key, code)
            _keys.update(batch.keys)
        finally:
            del _batches[depth:]
            if batch.threads:
                batch.threads.shutdown(cancel_futures=True)


def key_of(identity: str, emit: Callable[[ir.Module, str], None], *emitters: str) -> str:
    """Loads or compiles the function that `emit(module, name)` defines, and returns its key on disk.

    Calls with one identity must define the same. `emitters` names the modules whose code `emit` runs, though
    its own module does not import them.
    """
    if identity in _keys:
        return _keys[identity]
    with _lock:
        if not _batches:
            with at_once():
                return key_of(identity, emit, *emitters)
        batch = _batches[-1]
        if identity not in batch.keys:
            source = _toolchain() + sources.digest(__name__, emit.__module__, *emitters) + identity.encode()
            if not _is_found(key := PREFIX + hashlib.sha256(source).hexdigest()[:32]):
                batch.start(key, emit)
            batch.keys[identity] = key
        return batch.keys[identity]


def address_at(key: str, suffix: str = "") -> int:
    """Of a function that some process has compiled, or of one beside it whose name has this suffix.

    Raises `KeyError` if the cache has lost it since.
    """
    if key not in _loaded or suffix:
        with _lock:
            if _is_found(key) and suffix:
                return int(_engine().get_function_address(key + suffix))
    return _loaded[key]


def _is_found(key: str) -> bool:
    if key not in _loaded and (code := store.read(key)):
        _load(key, code)
    return key in _loaded


def _load(key: str, code: bytes) -> None:
    if key not in _loaded:
        _engine().add_object_file(binding.ObjectFileRef.from_data(code))
        _engine().finalize_object()
        _loaded[key] = _engine().get_function_address(key)


if sys.platform != "win32":
    # A fork waits for any other thread's work in LLVM, or else the child would find a lock held for ever.
    for _each in binding.ffi.lib._lock._lock, _lock:
        os.register_at_fork(before=_each.acquire, after_in_parent=_each.release, after_in_child=_each.release)
