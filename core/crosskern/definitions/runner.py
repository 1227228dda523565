"""What a graph under construction asks of the runtime, where it depends on computed values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias

from ..ir.dtypes import Array
from ..ir.sizes import Size
from ..ir.spec import Spec
from ..ir.views import Buffer, View


class Turn(NamedTuple):
    """What one turn of a loop comes to. Its outputs must have the same shapes on every turn."""

    states: Sequence[View]
    outputs: Sequence[View] = ()


# Takes the number of the turn as an int64 scalar, the states, and the tensors that every turn shares.
# It may close over constants, but over no other view and no free size: those belong to the outer graph.
Body: TypeAlias = Callable[[View, Sequence[View], Sequence[View]], Turn]


@dataclass(frozen=True)
class Loop:
    body: Body
    count: Size | None  # of turns, at most
    states: Sequence[View]
    shared: Sequence[View]
    is_conditional: bool  # if so, it goes on while the first state, one bool, is true
    declared: Sequence[Spec | None]  # a turn's outputs, in case no turn runs and the body cannot tell


@dataclass(frozen=True)
class Detour:
    """A part of the graph with plans of its own, so that a guard which fails in it rebuilds no other part."""

    function: Callable[[Sequence[View]], Sequence[View]]  # takes `shared`; closes over only constants
    shared: Sequence[View]
    seen: dict[tuple[int, int], object]  # by result and axis, what its size was in earlier plans


class Runner(Protocol):
    """Runs the graph while it is being built, wherever the rest of it depends on what has been computed."""

    def read(self, buffers: Sequence[Buffer]) -> list[Array]:
        """Their elements, each as a new free dimension."""

    def loop(self, loop: Loop) -> list[View]:
        """The last states, then the stacked outputs."""

    def detour(self, detour: Detour) -> list[View]: ...

    def on_host(
        self,
        function: Callable[..., Any],
        views: Sequence[View],
        sizes: Sequence[Size] = (),
        guess: Callable[..., Sequence[Size | None]] = ...,
    ) -> View:
        """`function(*values, *sizes)` on each run. It passes tensors on, and does not look inside them.

        `guess` takes the same arguments, and gives those of the result's sizes that are likely to last.
        """

    def joined(self, sequence: View, axis: int, new_axis: bool) -> View:
        """The tensors of a sequence that is not empty, concatenated or stacked."""

    def entropy(self) -> View: ...
