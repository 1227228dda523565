"""The tiles of the products, and how long each takes for a shape on a device."""

import math
from dataclasses import dataclass
from typing import NamedTuple


class Speeds(NamedTuple):
    """Of a device, as `calibration` finds them. The times are a core's nanoseconds for a quad."""

    cores: int  # that each run workgroups of their own
    multiply_add: float
    byte_dot: float  # of four bytes in each lane
    shared_load: float
    load: float  # while all cores load
    round_trip: float  # of one load and a barrier


class Costs(NamedTuple):
    """A workgroup's nanoseconds."""

    step: float  # for which a step keeps its core busy
    end: float  # and its outputs
    lone_step: float  # that a step takes if it has the core to itself
    start: float


@dataclass(frozen=True)
class AnyTile:
    """A workgroup's share of the output, a thread's or a warp's share of that, and the depth of one step.

    The factors in the costs say how near the kernels come to a device's speeds. They are fitted to an H100.
    """

    rows: int
    columns: int
    own_rows: int
    own_columns: int
    depth: int
    threads: int

    @property
    def shared_bytes(self) -> int:
        raise NotImplementedError

    def costs(self, speeds: Speeds) -> Costs:
        raise NotImplementedError

    def time(self, batch: int, rows: int, columns: int, depth: int, speeds: Speeds) -> float:
        """A workgroup that has a core to itself mostly waits. Many of them keep it busy."""
        workgroups = batch * math.ceil(rows / self.rows) * math.ceil(columns / self.columns)
        steps, (step, end, lone_step, start) = math.ceil(depth / self.depth), self.costs(speeds)
        return math.hypot(
            start + steps * lone_step, math.ceil(workgroups / speeds.cores) * (steps * step + end)
        )

    def _quads(self, per_element: float) -> tuple[float, float, float]:
        """In a step: the quads that are multiplied, that are read from shared memory, and that are loaded."""
        products = self.rows * self.columns * self.depth
        read = products * (1 / self.own_rows + 1 / self.own_columns)
        return products / 4, read * per_element, (self.rows + self.columns) * self.depth * per_element


@dataclass(frozen=True)
class Tile(AnyTile):
    """Where the threads outnumber their shares, they form slices that each sum a part of every step."""

    @property
    def slices(self) -> int:
        return self.threads * self.own_rows * self.own_columns // (self.rows * self.columns)

    @property
    def pitch(self) -> int:
        """Of the left operand, in quads. It is padded, to spread over the banks."""
        return (self.rows if self.slices > 1 else self.rows // 4) + 1

    @property
    def shared_bytes(self) -> int:
        left = self.pitch * (self.depth // 4 if self.slices > 1 else self.depth)
        sums = self.slices * self.rows * self.columns // 4 if self.slices > 1 else 0
        return 16 * max(left + self.depth * self.columns // 4, sums)

    def costs(self, speeds: Speeds) -> Costs:
        products, read, loaded = self._quads(1 / 4)
        step = (
            max(products * speeds.multiply_add, read * speeds.shared_load / 2.5) + 1.15 * loaded * speeds.load
        )
        pooling = 7 * self.slices * speeds.shared_load if self.slices > 1 else 0
        end = self.rows * self.columns / 4 * (2.7 * speeds.load + pooling)
        return Costs(step, end, 0.6 * speeds.round_trip + step * 150 / self.threads, speeds.round_trip / 3)


@dataclass(frozen=True)
class ByteTile(AnyTile):
    """For dot products of bytes. It is square, and a thread loads one block of each operand in a step."""

    @property
    def shared_bytes(self) -> int:
        return 2 * 3 * 16 * (self.rows + 1) * self.depth // 32

    def costs(self, speeds: Speeds) -> Costs:
        products, read, loaded = self._quads(3 / 32)
        step = products * speeds.byte_dot / 4 + 0.7 * read * speeds.shared_load + loaded * speeds.load
        return Costs(
            step, self.rows * self.columns * speeds.load, speeds.round_trip + step * 150 / self.threads, 0
        )


@dataclass(frozen=True)
class MatrixTile(AnyTile):
    """For matrix units. So many `stages` of steps are in shared memory at once."""

    stages: int

    @property
    def stage_words(self) -> int:
        return (self.rows + self.columns) * self.depth // 2

    @property
    def shared_bytes(self) -> int:
        """At the end, a row of blocks of each warp's sums takes the stages' place."""
        return 4 * max(self.stages * self.stage_words, self.threads // 2 * (self.own_columns + 8))

    def costs(self, speeds: Speeds) -> Costs:
        products, read, loaded = self._quads(1 / 8)
        step = (
            products * speeds.multiply_add / 23
            + 0.45 * read * speeds.shared_load
            + 0.67 * loaded * speeds.load
        )
        lone_step = 1.75 * speeds.round_trip / (self.stages - 1) + step * 27 / self.threads
        return Costs(step, 0.6 * self.rows * self.columns * speeds.load, lone_step, 11 * speeds.round_trip)


TILES = (
    Tile(64, 128, 8, 8, depth=16, threads=128),
    Tile(128, 32, 8, 4, depth=16, threads=128),
    Tile(64, 64, 8, 4, depth=16, threads=128),
    Tile(32, 64, 8, 4, depth=32, threads=128),
    Tile(32, 32, 4, 4, depth=64, threads=256),
    Tile(32, 16, 4, 4, depth=64, threads=128),
    Tile(16, 32, 8, 4, depth=128, threads=256),
    Tile(4, 16, 4, 4, depth=256, threads=256),
)
BYTE_TILES = (
    ByteTile(64, 64, 8, 4, depth=64, threads=128),
    ByteTile(64, 64, 4, 4, depth=128, threads=256),
    ByteTile(32, 32, 2, 4, depth=128, threads=128),
)
MATRIX_TILES = (
    MatrixTile(128, 128, 64, 64, depth=32, threads=128, stages=3),
    MatrixTile(128, 64, 32, 32, depth=32, threads=256, stages=3),
    MatrixTile(128, 32, 32, 32, depth=32, threads=128, stages=3),
    MatrixTile(64, 128, 32, 32, depth=64, threads=256, stages=4),
    MatrixTile(64, 64, 32, 32, depth=64, threads=128, stages=3),
    MatrixTile(64, 64, 16, 32, depth=128, threads=256, stages=3),
    MatrixTile(32, 64, 16, 16, depth=64, threads=256, stages=3),
    MatrixTile(16, 64, 16, 16, depth=128, threads=128, stages=4),
    MatrixTile(16, 32, 16, 16, depth=128, threads=64, stages=4),
)


def tiles_within(shared_bytes: int, tiles: tuple[AnyTile, ...]) -> tuple[AnyTile, ...]:
    return tuple(tile for tile in tiles if tile.shared_bytes <= shared_bytes)
