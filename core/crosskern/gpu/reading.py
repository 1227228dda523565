"""Reads a built-in kernel into the IR, for the views, sizes and options of one launch."""

from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any

from ..ir.code import Barrier, Code, Memory, Variable, quad
from ..ir.dtypes import INT32
from ..ir.formulas import Instruction
from ..language import source
from ..language.library import meaning
from ..language.numbers import mapped, rebuilt
from ..language.reader import Reader
from ..language.writer import Value, parameter
from .dispatch import Kernel
from .extras import Strided
from .fused import Fused

_routine = cache(source.read)


class _BuiltinReader(Reader):
    is_builtin = True

    def __init__(self, kernel: Kernel, is_compact: bool) -> None:
        super().__init__()
        self._kernel, self._is_compact, self._baked = kernel, is_compact, dict(kernel.baked)
        self.places: dict[str, tuple[Variable, ...]] = {
            "group": (Variable("workgroup", INT32),),
            "local": (Variable("thread", INT32),),
        }

    def indices(self, kind: str) -> tuple[Value, ...]:
        return tuple(Value(variable.expr) for variable in self.places[kind])

    def barrier(self) -> None:
        self.add(Barrier())

    def start(self) -> None:
        """The kernel gets the output, the operands, and by name the sizes and options that it asks for."""
        kernel = self._kernel
        views = list(map(self._view, range(len(kernel.views))))

        def option(name: str, value: Any) -> Any:
            if not isinstance(value, tuple):
                return value
            if value and isinstance(value[0], Instruction):
                return Fused(name, value, views, self._is_compact)
            return rebuilt(value, [option(name, item) for item in value])

        keywords = {name: option(name, value) for name, value in kernel.options}
        keywords |= {name: mapped(self._size, names) for name, names in kernel.sizes}
        self.call(kernel.function, views[-1], *views[:-1], **keywords)

    def _size(self, name: str) -> Any:
        return self.constant(self._baked[name], INT32) if name in self._baked else parameter(name)

    def _view(self, number: int) -> Strided:
        kernel = self._kernel
        dtype, rank, pattern, _, lanes = kernel.views[number]
        space = "output" if number >= len(kernel.views) - kernel.outputs else "input"
        memory = Memory("", space, quad(dtype) if pattern == "vector" else dtype, view=number)  # type: ignore[arg-type]
        self.memories.append(memory)
        strides = [self._size(f"stride{number}_{axis}") for axis in range(rank)]
        if pattern != "strided":
            strides[-1] = int(pattern == "vector")
        shape = (self._size(f"size{number}_{axis}") for axis in range(rank) if space == "output")
        offset = self._size(f"offset{number}")
        return Strided(memory, dtype, tuple(shape), tuple(strides), offset, pattern, lanes)

    def call(self, function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        """Only the functions of `kernels` are read. Python runs the others, which may write the IR too."""
        plain = getattr(function, "__func__", function)
        if isinstance(plain, FunctionType) and plain.__module__.startswith(f"{__package__}.kernels"):
            owner = [function.__self__] if plain is not function else []  # type: ignore[attr-defined]
            return self.inlined(_routine(plain), [*owner, *arguments], keywords)
        return (meaning(function) or function)(*arguments, **keywords)


def code_of(kernel: Kernel, is_compact: bool) -> Code:
    reader = _BuiltinReader(kernel, is_compact)
    body = reader.read(reader.start)
    return Code(kernel.name, body, reader.memories, reader.places)
