"""A dispatch, and the kernel that it runs."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..ir.dtypes import DType
from ..ir.sizes import Size, derived, divisible, same
from ..ir.views import View

THREADS = 256  # in a workgroup

_NEVER_BAKED = re.compile("number|offset|constant|high")  # so that steps of one shape share a kernel


class Access(NamedTuple):
    """What a kernel knows of a view."""

    dtype: DType
    rank: int
    pattern: str  # of its lanes in memory: "vector" (aligned and adjacent), "repeat" or "strided"


@dataclass(frozen=True)
class Kernel:
    """All that a kernel's source depends on."""

    template: str
    threads: int
    options: tuple[tuple[str, Any], ...]
    views: tuple[Access, ...]
    parameters: tuple[str, ...]  # the fields of `p`, each an int32
    baked: tuple[tuple[str, int], ...]  # those that are written into the source instead
    lanes: int
    faults: bool


@dataclass(frozen=True)
class Launch:
    """One way to run a dispatch."""

    template: str
    workgroups: Size
    options: dict[str, Any] = field(default_factory=dict)
    rounds: Size = 0  # of all the loops in one thread
    threads: int = THREADS
    # With `rounds`, these give the work of a thread. Each round counts as one more strip.
    strips: int = 1  # that it computes outside its loops
    multiply_adds: int = 0  # in each round, on registers


@dataclass(frozen=True)
class Dispatch:
    """For each shape, `choice` picks one of the `launches`. Lanes run along the views' last axes."""

    views: Sequence[View]  # the operands, then the output
    launches: Sequence[Launch]
    constants: Sequence[Size] = ()
    sizes: dict[str, Size] = field(default_factory=dict)
    lanes: int = 1
    faults: bool = False
    choice: Size = 0
    specialised: bool = False  # on its fixed sizes and strides, which turns divisions into multiplications

    def _parameters(self, number: int) -> dict[str, Size]:
        found: dict[str, Size] = {"number": number, **self.sizes}
        found |= {f"size{axis}": size for axis, size in enumerate(self.views[-1].shape)}
        for index, view in enumerate(self.views):
            found[f"offset{index}"] = view.offset
            found |= {f"stride{index}_{axis}": stride for axis, stride in enumerate(view.strides)}
        for index, bits in enumerate(self.constants):
            found |= {f"constant{index}": _low_word(bits), f"high{index}": _low_word(bits // 2**32)}
        return found

    def kernels(self, number: int, most_parameters: int) -> tuple[list[Size], list[Kernel]]:
        """As step `number`: the values of the parameters, and a kernel for each launch."""
        parameters = self._parameters(number)
        fixed = {name: value for name, value in parameters.items() if isinstance(value, int)}
        baked: dict[str, int] = {}
        if len(parameters) > most_parameters:
            baked = {name: value for name, value in fixed.items() if name != "number" and abs(value) < 2**31}
        elif self.specialised:
            baked = {
                n: value for n, value in fixed.items() if 0 < value < 2**24 and not _NEVER_BAKED.match(n)
            }
        passed = {name: value for name, value in parameters.items() if name not in baked}
        views = tuple(Access(view.dtype, view.rank, self._pattern(view)) for view in self.views)
        common = views, tuple(passed), tuple(baked.items()), self.lanes, self.faults
        kernels = [
            Kernel(launch.template, launch.threads, tuple(launch.options.items()), *common)
            for launch in self.launches
        ]
        return list(passed.values()), kernels

    def _pattern(self, view: View) -> str:
        if self.lanes == 1:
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
