"""A dispatch, and the kernel that it runs."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..ir.dtypes import DType
from ..ir.graph import MOST_OPERANDS
from ..ir.sizes import Size, derived, divisible, same
from ..ir.views import View
from ..language.numbers import rebuilt

THREADS = 256  # in a workgroup

_NEVER_BAKED = re.compile("number|offset|constant|high")  # so that steps of one shape share a kernel


class Access(NamedTuple):
    """What a kernel knows of a view."""

    dtype: DType
    rank: int
    pattern: str  # of its lanes in memory: "vector" (aligned and adjacent), "repeat" or "strided"
    binding: int
    lanes: int


@dataclass(frozen=True)
class Kernel:
    """All that a kernel's source depends on."""

    name: str
    function: Callable[..., None]
    threads: int
    options: tuple[tuple[str, Any], ...]
    views: tuple[Access, ...]
    outputs: int  # of the views
    sizes: tuple[
        tuple[str, Any], ...
    ]  # the function's arguments, each the name of a parameter or a tuple of them
    parameters: tuple[str, ...]  # each an int32
    baked: tuple[tuple[str, int], ...]  # those that are written into the source instead
    faults: bool

    @property
    def bindings(self) -> int:
        return self.views[-1].binding + 1


@dataclass(frozen=True)
class Launch:
    """One way to run a dispatch."""

    function: Callable[..., None]  # of `kernels`
    workgroups: Size
    options: dict[str, Any] = field(default_factory=dict)
    rounds: Size = 0  # of all the loops in one thread
    threads: int = THREADS
    # With `rounds`, these give the work of a thread. Each round counts as one more strip.
    strips: int = 1  # that it computes outside its loops
    operations: Size = 0  # in each round or strip, besides its loads and the primitive's expressions
    title: str = ""  # if it is not its function's name

    @property
    def name(self) -> str:
        return self.title or self.function.__name__


@dataclass(frozen=True)
class Dispatch:
    """For each shape, `choice` picks one of the `launches`. Lanes run along the views' last axes."""

    views: Sequence[View]  # the operands, then the outputs
    launches: Sequence[Launch]
    constants: Sequence[Size] = ()
    sizes: dict[str, Any] = field(default_factory=dict)  # each a size, or nested tuples of them
    lanes: int = 1
    faults: bool = False
    choice: Size = 0
    outputs: int = 1
    in_quads: Collection[int] = ()  # the views that have four lanes where the others have one
    passes_shapes: bool = False  # of the operands too
    specialised: bool = False  # on its fixed sizes and strides, which turns divisions into multiplications

    def _parameters(self, number: int) -> tuple[dict[str, Size], tuple[tuple[str, Any], ...]]:
        """By name, and the names that stand for `sizes`."""
        found: dict[str, Size] = {"number": number}

        def named(name: str, size: Any) -> Any:
            if not isinstance(size, tuple):
                found[name] = size
                return name
            parts = zip(getattr(size, "_fields", range(len(size))), size, strict=True)
            return rebuilt(size, [named(f"{name}_{part}", item) for part, item in parts])

        sizes = tuple((name, named(name, size)) for name, size in self.sizes.items())
        for index, view in enumerate(self.views):
            if self.passes_shapes or index >= len(self.views) - self.outputs:
                named(f"size{index}", view.shape)
            named(f"offset{index}", view.offset)
            named(f"stride{index}", view.strides)
        for index, bits in enumerate(self.constants):
            found |= {f"constant{index}": _low_word(bits), f"high{index}": _low_word(bits // 2**32)}
        return found, sizes

    def kernels(self, number: int, most_parameters: int) -> tuple[list[Size], list[Kernel]]:
        """As step `number`: the values of the parameters, and a kernel for each launch."""
        parameters, sizes = self._parameters(number)
        fixed = {name: value for name, value in parameters.items() if isinstance(value, int)}
        baked: dict[str, int] = {}
        if len(parameters) > most_parameters:
            baked = {name: value for name, value in fixed.items() if name != "number" and abs(value) < 2**31}
        elif self.specialised:
            baked = {
                n: value for n, value in fixed.items() if 0 < value < 2**24 and not _NEVER_BAKED.match(n)
            }
        passed = {name: value for name, value in parameters.items() if name not in baked}
        common = (
            self._accesses(),
            self.outputs,
            sizes,
            tuple(passed),
            tuple(baked.items()),
            self.faults,
        )
        kernels = [
            Kernel(launch.name, launch.function, launch.threads, tuple(launch.options.items()), *common)
            for launch in self.launches
        ]
        return list(passed.values()), kernels

    def _accesses(self) -> tuple[Access, ...]:
        """Where the operands are too many to have a binding each, those of one buffer share theirs."""
        lanes = [4 if number in self.in_quads else self.lanes for number in range(len(self.views))]
        patterns = list(map(self._pattern, self.views, lanes))
        owners: list[object] = list(range(len(self.views)))
        if (operands := len(self.views) - self.outputs) > MOST_OPERANDS:
            owners[:operands] = [view.buffer for view in self.views[:operands]]
            mixed = {owner for owner, pattern in zip(owners, patterns, strict=True) if pattern != "vector"}
            patterns = [
                "strided" if p == "vector" and o in mixed else p
                for o, p in zip(owners, patterns, strict=True)
            ]
        bindings = list(dict.fromkeys(owners))
        return tuple(
            Access(view.dtype, view.rank, pattern, bindings.index(owner), own)
            for view, pattern, owner, own in zip(self.views, patterns, owners, lanes, strict=True)
        )

    def _pattern(self, view: View, lanes: int) -> str:
        if lanes == 1:
            return "strided"
        if view is not self.views[-1] and same(view.strides[-1], 0):
            return "repeat"
        return "vector" if is_vectorial(view) else "strided"


def per_shape(launches: list[Launch], rule: Callable[..., int], *sizes: Size) -> tuple[list[Launch], Size]:
    """A dispatch's launches and choice, where `rule(*sizes)` picks the launch. Fixed sizes need only one."""
    choice = derived(rule, *sizes)
    return ([launches[choice]], 0) if isinstance(choice, int) else (launches, choice)


def is_vectorial(view: View) -> bool:
    """Whether its last axis can be read four elements at a time."""
    strides = (
        stride for size, stride in zip(view.shape[:-1], view.strides, strict=False) if not same(size, 1)
    )
    aligned = all(divisible(size, 4) for size in (view.offset, view.shape[-1], *strides))
    return aligned and same(view.strides[-1], 1) and view.dtype.itemsize <= 4


def _low_word(bits: Size) -> Size:
    """As a signed number."""
    return bits - (bits + 2**31) // 2**32 * 2**32
