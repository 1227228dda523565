"""A loop of fixed shapes, which the backend runs by itself. loops.py runs any other."""

from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from ..ir.backend import Backend, LoopProgram, Turns
from ..ir.dtypes import DType, as_plain
from ..ir.errors import Unsupported, blamed_on
from ..ir.sizes import Bound
from .segments import MOST_SHAPES, Shapes
from .stages import Progress
from .values import Resident

MOST_TURNS = 10_000_000


def limit_turns(turns: int) -> None:
    if turns > MOST_TURNS:
        raise Unsupported(f"it has not ended after {MOST_TURNS:,} turns, which is the limit")


@dataclass(eq=False)
class Repeat:
    """A stage. Its buffers go by their numbers."""

    backend: Backend
    origin: str
    inputs: list[int]  # the first states, and then what the turns share
    outputs: dict[int, DType]  # the last states, and then the stacks
    states: int
    dimensions: list[str]
    shapes: Shapes  # the most turns, and then each result of one turn, under the body's guards
    program: LoopProgram
    turns: str = ""  # the key of the dimension that counts the turns, if it may end early

    def __post_init__(self) -> None:
        self._at = lru_cache(MOST_SHAPES)(partial(_bind, self.dimensions, self.shapes, self.program))

    def __call__(self, progress: Progress) -> None:
        ((count,), *shapes), run = self._at(*map(progress.sizes.__getitem__, self.dimensions))
        values = map(progress.values.__getitem__, self.inputs)
        inputs = [as_plain(value) if isinstance(value, np.ndarray) else value.dense() for value in values]
        results, turns = run(inputs, min(count, MOST_TURNS + 1))
        with blamed_on(self.origin):
            limit_turns(turns)
        progress.sizes[self.turns] = turns
        shapes[self.states :] = [(turns, *shape) for shape in shapes[self.states :]]
        for (number, dtype), storage, shape in zip(self.outputs.items(), results, shapes, strict=True):
            progress.values[number] = Resident(self.backend, storage, shape, dtype)


def _bind(
    dimensions: list[str], shapes: Shapes, program: LoopProgram, *sizes: int
) -> tuple[list[tuple[int, ...]], Turns]:
    bound = Bound(dict(zip(dimensions, sizes, strict=True)))
    return shapes.at(bound), program(bound)
