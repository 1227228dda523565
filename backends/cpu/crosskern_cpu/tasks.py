"""How products and attention share out their work. A plan calls these by name, and imports no kernel."""

import math

_PANEL_BUDGET = 256 * 1024  # bytes of panels that a task goes through for each tile of rows: they stay in L2
_LEAST_TASKS, _TASKS_PER_THREAD = 3, 16
FEW_QUERIES = 8  # queries, which would leave most lanes idle
TILE_ROWS = 6  # of a packed product, where fewer rows are streamed
TILES = 44  # of rows, in a task: their totals lie on the stack


def panel_span(panels: int, panel_bytes: int, tiles: int, threads: int) -> int:
    """Panels in a task: as many as the budget allows, unless the tiles of rows are too few to share out."""
    spans = math.ceil(panels / max(_PANEL_BUDGET // max(panel_bytes, 1), 1))
    spans = max(spans, math.ceil(_LEAST_TASKS * threads / max(tiles, 1)) if threads > 1 else 1)
    return max(math.ceil(panels / spans), 1)


def row_block(rows: int, tile_rows: int, other_tasks: int, by_rows: int, threads: int) -> int:
    """Rows in a task: as many as leave each thread several tasks."""
    blocks = math.ceil(_TASKS_PER_THREAD * threads / max(other_tasks, 1))
    blocks += -blocks % threads if by_rows else 0
    return max(math.ceil(rows / tile_rows / blocks), 1) * tile_rows


def attention_tasks(count: int, if_few: int, if_many: int) -> int:
    return if_few if count <= FEW_QUERIES else if_many


def packed_row_block(rows: int, panels: int, threads: int) -> int:
    """Rows in a task: as many as there is room for, unless that would leave threads idle."""
    tiles = -(-rows // TILE_ROWS)
    blocks = max(-(-tiles // TILES), min(-(-8 * threads // max(panels, 1)), tiles // 8), 1)
    return max(-(-tiles // blocks), 1) * TILE_ROWS


def packed_tasks(rows: int, strips: int, panels: int, block: int) -> int:
    return strips * bool(rows) if rows < TILE_ROWS else panels * -(-rows // block)
