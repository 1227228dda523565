"""The interface between core and a backend.

A backend's package offers `devices() -> Sequence[Backend]` under the entry point group `crosskern.backends`,
best device first. It raises `BackendUnavailable`, with the cure, if there is none.
"""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, TypeAlias

from .dtypes import ALL, FLOAT32, FLOAT64, Array, DType
from .sizes import Bound, Scope, Size, is_fixed, typical
from .tables import Mismatch

if TYPE_CHECKING:
    from .graph import Graph, Node

Storage: TypeAlias = Any  # a buffer's elements on the device; only its backend looks inside
Tuning: TypeAlias = Literal["auto", "general", "tuned"]

# Takes each input as a C-ordered array or as storage, and whether the outputs stay on the device.
# Returns each output, new, as storage if so, or else as a flat array.
# One that is `Graph.in_place` shares the memory of its input, and both are then storage.
Run: TypeAlias = Callable[[Sequence[Array | Storage], bool], list[Array | Storage]]

# A compiled graph. Given values for the free dimensions, it works out sizes and compiles nothing.
Program: TypeAlias = Callable[[Bound], Run]

# Takes a loop's states, what its turns share, and the most turns to make, which is at least 1.
# Returns storage for the last states and for each output of all the turns, and how many turns it has made.
Turns: TypeAlias = Callable[[Sequence[Array | Storage], int], tuple[list[Storage], int]]
LoopProgram: TypeAlias = Callable[[Bound], Turns]

SMALL_WORK = 4096  # operations, below which a tuned kernel never repays compiling it


class Fingerprint(NamedTuple):
    """What a backend's programs depend on."""

    package: str
    libraries: tuple[str, ...]
    device: str


def never_compiled(bound: Bound) -> Run:
    """Stands in a stored plan for a program that its process had no use for."""
    raise Mismatch


@dataclass(eq=False)
class Backend(ABC):
    """One device. Its methods, programs and runs may be used from many threads at once."""

    name: str
    device: str
    is_software: bool = False  # a CPU that poses as a GPU
    tuning: Tuning = "auto"  # tests force either kind of kernel
    wants_passes: bool = True
    dtypes: ClassVar[tuple[DType, ...]] = ALL
    accumulates: ClassVar[bool] = False  # whether it has that primitive
    looks_up_bytes: ClassVar[bool] = False  # whether a table is faster for it than a long function of a byte
    runs_loops: ClassVar[bool] = False  # whether it has `compile_loop`; if not, Python runs each turn

    @property
    def family(self) -> str:
        """Its name without the number of its device."""
        return re.split(r"\W", self.name)[0]

    @property
    def most_bytes(self) -> int:
        """Of a buffer that it can write in place."""
        return 2**62

    def obstacle(self) -> str | None:
        """Opens the device. Returns why it cannot be used, if it cannot."""
        return None

    def fingerprint(self) -> Fingerprint | None:
        """It has one if its programs are plain data."""
        return None

    def tunes(self, work: Size) -> bool:
        """Whether a node with this many operations gets a tuned kernel instead of the general one."""
        if self.tuning == "auto":
            return not is_fixed(work) or typical(work) >= SMALL_WORK
        return self.tuning == "tuned"

    def stored(self, dtype: DType) -> DType:
        """The type that holds a tensor of this one, between the parts of a plan."""
        return FLOAT32 if dtype == FLOAT64 and dtype not in self.dtypes else dtype

    def refusal(self, node: Node) -> str | None:
        """Why this backend cannot run the node, if it cannot."""
        held = (view.dtype for view in node.views)
        computed = (step.dtype for expr in node.primitive.expressions for step in expr.walk())
        missing = next((dtype for dtype in (*held, *computed) if dtype not in self.dtypes), None)
        return None if missing is None else f"{self.name} has no {missing}; use cpu, or cast to float32"

    def fuses_attention(self, node: Node) -> bool:
        """Whether it has a kernel for this Attention node. If not, it gets two products and a softmax."""
        return False

    def joined(self, graph: Graph) -> Graph:
        """With the fusions that only this backend has kernels for. It is the last of the passes."""
        return graph

    def lower(self, node: Node, fast: bool) -> Iterator[Node]:
        """The node as this backend's kernels want it, after any Maps that rearrange its operands.

        Core runs those Maps at once where they read only constants, which prepacks weights. `fast` allows
        algorithms that round differently.
        """
        yield node

    def kernel_name(self, node: Node, bound: Bound) -> str:
        """For people: what runs a lowered node at these sizes."""
        return type(node.primitive).__name__

    def kernel_source(self, node: Node, bound: Bound) -> str:
        """For people: what it compiles for that, if anything."""
        return ""

    @abstractmethod
    def compile(self, graph: Graph, threads: int | None) -> Program:
        """Make the kernels for a lowered graph that has a memory plan."""

    def compile_loop(
        self, body: Graph, threads: int | None, states: int, is_conditional: bool, scope: Scope
    ) -> LoopProgram | None:
        """`body` takes the number of the turn, the states, and what is shared. It gives states, then outputs.

        A conditional loop goes on while its first state, one bool, is true. It is on the first turn.
        With None, Python runs each turn.
        """
        raise NotImplementedError

    @abstractmethod
    def upload(self, flat: Array) -> Storage:
        """A copy on the device."""

    @abstractmethod
    def download(self, storage: Storage, size: int, dtype: DType) -> Array:
        """A flat copy on the host."""

    def wait(self, storage: Storage) -> None:  # noqa: B027
        """Return once the device has finished all its work. Like `download`, raise any fault behind it."""

    def timeline(self, program: Program, bound: Bound, inputs: Sequence[Array]) -> list[float] | None:
        """For profiles: the seconds of each node within a whole run, if the device has a clock."""
        return None


class HostBackend(Backend):
    """A backend whose storage is a flat NumPy array."""

    def upload(self, flat: Array) -> Storage:
        return flat.copy()

    def download(self, storage: Storage, size: int, dtype: DType) -> Array:
        flat: Array = storage.copy()
        return flat
