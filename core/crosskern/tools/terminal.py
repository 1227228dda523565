"""Tables and progress, for a person at a terminal. rich is slow to import, so that waits for first use."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from ..ir.errors import printable


def print_table(columns: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None)
    for column in columns:
        table.add_column(column, overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))  # as Text, a name is never markup
    Console().print(table)


@contextmanager
def progress(doing: str, unit: str = "") -> Iterator[Callable[[], None]]:
    """A line on stderr while the block lasts, if that is a terminal. Yields what counts one more `unit`."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield lambda: None
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TimeElapsedColumn

    text = f"{{task.description}}: {{task.completed}} {unit}" if unit else "{task.description}"
    columns = SpinnerColumn(), text, TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as shown:
        yield partial(shown.advance, shown.add_task(doing))
