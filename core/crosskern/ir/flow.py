"""What depends on what in a kernel."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from .code import (
    Assign,
    Atomic,
    Body,
    Break,
    For,
    If,
    Let,
    Load,
    Loop,
    Memory,
    Statement,
    Store,
    Variable,
    variables_in,
    walk,
)


def pruned(body: Body) -> Body:
    """Without the variables that no effect depends on."""
    sources: defaultdict[Variable, list[Variable]] = defaultdict(list)
    pending: list[Variable] = []
    for statement in walk(body):
        is_pure = isinstance(statement, Let | Assign | Load)
        (sources[statement.variable] if is_pure else pending).extend(variables_in(statement))  # type: ignore[attr-defined]
    used = set()
    while pending:
        used.add(variable := pending.pop())
        pending += sources.pop(variable, ())

    def kept(body: Body) -> Body:
        for statement in body:
            for inner in statement.bodies:
                inner[:] = kept(inner)
            if isinstance(statement, Atomic) and statement.variable not in used:
                statement.variable = None
        return [
            statement
            for statement in body
            if not (isinstance(statement, Let | Assign | Load) and statement.variable not in used)
            and not (isinstance(statement, If | For) and not any(statement.bodies))
        ]

    return kept(body)


def breaks_out(statement: Statement) -> bool:
    """Whether it holds a Break of the loop around it."""
    if isinstance(statement, If):
        return any(map(breaks_out, (*statement.then, *statement.otherwise)))
    return isinstance(statement, Break)


@dataclass
class Influence:
    """Of some values, such as those that differ from thread to thread."""

    variables: set[Variable]  # whose value depends on them
    controlled: set[Statement] = field(default_factory=set)  # which run or not, depending on them

    def reaches(self, statement: Statement) -> bool:
        """Whether any of its own expressions depends on them."""
        return not self.variables.isdisjoint(variables_in(statement))


def depends_on_order(body: Body) -> set[Memory]:
    """The memory whose contents follow from an atomic's old value, and so from the order of the threads."""
    found: set[Memory] = set()

    def is_source(statement: Load | Atomic) -> bool:
        return isinstance(statement, Atomic) or statement.memory in found

    while True:
        reach = influence(body, (), is_source)
        writes = (statement for statement in walk(body) if isinstance(statement, Store | Atomic))
        if not (more := {s.memory for s in writes if reach.reaches(s) or s in reach.controlled} - found):
            return found
        found.update(more)


def influence(
    body: Body, sources: Iterable[Variable], is_source: Callable[[Load | Atomic], bool]
) -> Influence:
    """Of the `sources`, and of the results of the statements that `is_source` picks."""
    found = Influence(set(sources))
    loops: set[Statement] = set()  # whose number of rounds depends on them

    def visit(body: Body, is_controlled: bool, loop: Statement | None) -> None:
        for statement in body:
            depends = found.reaches(statement)
            if is_controlled:
                found.controlled.add(statement)
            match statement:
                case Let(variable) if depends:
                    found.variables.add(variable)
                case Assign(variable) if depends or is_controlled:
                    found.variables.add(variable)
                case Load(variable) | Atomic(variable) if variable and (depends or is_source(statement)):
                    found.variables.add(variable)
                case If(_, then, otherwise):
                    if depends and loop and breaks_out(statement):
                        loops.add(loop)
                    visit([*then, *otherwise], is_controlled or depends, loop)
                case For() | Loop():
                    if isinstance(statement, For) and depends:
                        found.variables.add(statement.counter)
                    visit(statement.body, is_controlled or depends or statement in loops, statement)

    size = -1
    while size < (size := len(found.variables) + len(loops)):
        visit(body, False, None)
    return found
