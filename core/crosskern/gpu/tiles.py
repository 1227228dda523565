"""The tiles of the tiled product, and which of them suits a shape."""

import math
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias


class Speeds(NamedTuple):
    """Of a device. The times are a core's nanoseconds."""

    cores: int  # that each run workgroups of their own
    multiply_add: float  # of a quad
    shared_load: float  # of a quad
    load: float  # of a quad, while all cores load
    round_trip: float  # of a load and a barrier


@dataclass(frozen=True)
class Tile:
    """A workgroup's share of the output, a thread's share of that, and the depth of one step.

    Where the threads outnumber their shares, they form slices that each sum a part of every step.
    """

    rows: int
    columns: int
    thread_rows: int
    thread_columns: int
    depth: int
    threads: int
    stages: int  # with two, a step is stored while the one before is still being read
    # Per unit of depth, the nanoseconds that a workgroup takes alone, and on a core that it shares.
    # `setup` is its fixed cost, as depth. They are fitted to timings on an H100.
    latency: float
    cost: float
    setup: float

    @property
    def slices(self) -> int:
        return self.threads * self.thread_rows * self.thread_columns // (self.rows * self.columns)

    @property
    def pitch(self) -> int:
        """Of the transposed left operand, in quads. A deep one is padded, to spread over the banks."""
        return self.rows // 4 + (self.depth > 8)

    @property
    def shared_quads(self) -> int:
        left = self.pitch * self.depth if self.slices == 1 else (self.rows + 1) * self.depth // 4
        sums = self.slices * self.rows * self.columns // 4 if self.slices > 1 else 0
        return max(self.stages * (left + self.depth * self.columns // 4), sums)

    @property
    def shared_bytes(self) -> int:
        return 16 * self.shared_quads

    def time(self, batch: int, rows: int, columns: int, depth: int, *, cores: int) -> float:
        per_core = math.ceil(batch * math.ceil(rows / self.rows) * math.ceil(columns / self.columns) / cores)
        return (math.ceil(depth / self.depth) * self.depth + self.setup) * math.hypot(
            self.latency, per_core * self.cost
        )


TILES = (
    Tile(64, 128, 8, 8, depth=16, threads=128, stages=1, latency=58, cost=45.0, setup=110),
    Tile(128, 64, 8, 8, depth=8, threads=128, stages=2, latency=58, cost=46.3, setup=35),
    Tile(64, 64, 8, 4, depth=16, threads=128, stages=1, latency=38, cost=25.4, setup=36),
    Tile(64, 32, 8, 4, depth=16, threads=64, stages=1, latency=41, cost=15.0, setup=43),
    Tile(64, 32, 4, 4, depth=16, threads=128, stages=2, latency=22, cost=20.6, setup=45),
    Tile(16, 32, 4, 4, depth=128, threads=256, stages=1, latency=9.4, cost=7.6, setup=98),
    Tile(16, 16, 4, 4, depth=128, threads=256, stages=1, latency=7.8, cost=5.5, setup=93),
    Tile(4, 16, 4, 4, depth=256, threads=256, stages=1, latency=6.1, cost=2.4, setup=307),
)


def tiles_within(shared_bytes: int) -> tuple[Tile, ...]:
    return tuple(tile for tile in TILES if tile.shared_bytes <= shared_bytes)


@dataclass(frozen=True)
class MatrixTile:
    """For matrix units: a workgroup's share of the output, a warp's share of that, and a step's depth."""

    rows: int
    columns: int
    warp_rows: int
    warp_columns: int
    depth: int
    stages: int
    latency: float
    cost: float
    setup: float

    @property
    def threads(self) -> int:
        return 32 * self.rows * self.columns // (self.warp_rows * self.warp_columns)

    @property
    def stage_words(self) -> int:
        return (self.rows + self.columns) * self.depth // 2

    @property
    def shared_bytes(self) -> int:
        """At the end, a row of blocks of each warp's sums takes the stages' place."""
        return 4 * max(self.stages * self.stage_words, self.threads // 2 * (self.warp_columns + 8))

    def time(self, *shape: int, cores: int) -> float:
        return Tile.time(self, *shape, cores=cores)  # type: ignore[arg-type]


AnyTile: TypeAlias = Tile | MatrixTile

MATRIX_TILES = (
    MatrixTile(128, 256, 64, 64, depth=32, stages=2, latency=10, cost=21, setup=200),
    MatrixTile(128, 128, 64, 64, depth=32, stages=3, latency=10, cost=11.5, setup=200),
    MatrixTile(128, 64, 64, 32, depth=32, stages=4, latency=8, cost=7, setup=200),
    MatrixTile(128, 32, 32, 32, depth=32, stages=4, latency=7, cost=5, setup=200),
    MatrixTile(64, 64, 32, 32, depth=64, stages=3, latency=5, cost=4, setup=300),
    MatrixTile(32, 64, 16, 32, depth=64, stages=4, latency=4, cost=2.8, setup=300),
    MatrixTile(32, 32, 16, 16, depth=128, stages=3, latency=3, cost=2, setup=400),
)


def matrix_tiles_within(shared_bytes: int) -> tuple[MatrixTile, ...]:
    return tuple(tile for tile in MATRIX_TILES if tile.shared_bytes <= shared_bytes)
