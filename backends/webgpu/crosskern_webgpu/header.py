"""Imports wgpu's C library in a tenth of the time.

wgpu has cffi parse its header in Python, and again for each type that it names, which takes over a second in
every process. cffi can also write the outcome down as tables, which its C code reads. Those are cached.
"""

import ast
import hashlib
import io
import marshal
import sys
from importlib import import_module
from typing import Any

import _cffi_backend
import cffi
from cffi import FFI
from cffi.recompiler import make_py_source

from crosskern.ir import cache_files

_READER = "wgpu.backends.wgpu_native._ffi"


class _Declared(_cffi_backend.FFI):  # type: ignore[misc]
    def __init__(self) -> None:
        """That is left to `cdef`, as it can be done only once."""

    def cdef(self, header: str) -> None:
        super().__init__("wgpu", **_tables(header))

    def set_source(self, name: str, source: None) -> None:
        pass


def _tables(header: str) -> dict[str, Any]:
    name = hashlib.sha256((cffi.__version__ + header).encode()).hexdigest()[:32]
    path = cache_files.root() / "headers" / (cache_files.PREFIX + name)
    if not (stored := cache_files.read(path)):
        (parser := FFI()).cdef(header)
        make_py_source(parser, "wgpu", module := io.StringIO())
        call = next(node for node in ast.walk(ast.parse(module.getvalue())) if isinstance(node, ast.Call))
        stored = marshal.dumps({keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords})
        cache_files.write(path, stored)
    tables: dict[str, Any] = marshal.loads(stored)
    return tables


def import_library() -> None:
    def made(*arguments: Any) -> Any:
        """Another thread may ask for one meanwhile."""
        return _Declared() if sys._getframe(1).f_globals["__name__"] == _READER else FFI(*arguments)

    cffi.FFI = made
    try:
        import_module(_READER)
    finally:
        cffi.FFI = FFI
