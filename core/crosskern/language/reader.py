"""Reads Python's statements into the IR. Functions are inlined.

A name stands for a value, and an assignment only rebinds it. Around an `if` or a loop that is decided at run
time, the names that it assigns to are pinned: each stands for a mutable variable until that statement ends.
"""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from ..ir.code import Body, Break, For, If, Loop, Variable
from ..ir.dtypes import UINT32, UINT64
from ..ir.errors import Error, InvalidArgument, Unsupported
from ..ir.flow import pruned
from .evaluator import UNSET, Evaluator, Frame, Unset
from .jumps import Gap, Leave, without_gaps, without_leaves
from .library import Span
from .numbers import cast, converted, is_number, leaves, mapped, negation, running, type_of
from .source import Routine, as_definition
from .writer import Value, expr_of, select

_PYTHONS_ERRORS = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


@dataclass(frozen=True)
class Each:
    """`range(count)`, read once, for the printer to unroll. See `For`."""

    count: int
    is_long: bool


class _End(NamedTuple):
    """A path that arrives somewhere."""

    body: Body  # which is run last on it
    names: dict[str, Any]
    returned: Any = None


@dataclass(eq=False)
class _Target:
    """Where a `return`, a `break` or a `continue` goes."""

    ends: list[_End] = field(default_factory=list)


class Reader(Evaluator):
    def __init__(self) -> None:
        super().__init__()
        self._returns: list[_Target] = []
        self._breaks: list[_Target] = []
        self._continues: list[_Target] = []

    def read(self, kernel: Callable[[], Any]) -> Body:
        """What calling it writes."""
        token = running.set(self)  # type: ignore[arg-type]
        try:
            kernel()
        except (Error, *_PYTHONS_ERRORS) as error:
            if self.is_builtin or not self.frames:
                error.add_note("\n".join(f"in {frame.routine.line(frame.line)}" for frame in self.frames))
                raise
            kind = type(error) if isinstance(error, Error) else InvalidArgument
            raise kind(f"{error}, in {self.line}") from None
        finally:
            running.reset(token)
        return pruned(without_gaps(self.body))

    def entered(self, routine: Routine, arguments: dict[str, Any]) -> Hashable:
        """The key of a call's frame."""
        return None

    def returned(self, value: Any) -> Any:
        """Sees what each `return` gives."""
        return value

    def stored(self, owner: Any, index: Any, value: Any) -> None:
        owner[index] = value

    def inlined(
        self,
        routine: Routine,
        arguments: Sequence[Any],
        keywords: dict[str, Any],
        parent: Frame | None = None,
    ) -> Any:
        bound = routine.signature.bind(*arguments, **keywords)
        bound.apply_defaults()
        key = self.entered(routine, bound.arguments)
        self.frames.append(Frame(routine, parent, key, line=routine.tree.lineno))
        for name, value in bound.arguments.items():
            self._bind_name(name, value)
        target, body = _Target(), Body()
        self._returns.append(target)
        with self.into(body):
            if self._run(routine.tree.body):
                self._jump(target, Leave(target))
        self._returns.pop()
        if not target.ends:
            raise InvalidArgument(f"{routine.name} never ends; expected a `break` or a `return`")
        if self._is_straight(body, target):
            result = target.ends[0].returned
        else:
            result = self.merged(routine.name, [(end.body, end.returned) for end in target.ends])
            body = without_leaves(body, target, may_break=False)
        self.body += body
        result = self.typed("return", result)
        self.frames.pop()
        return result

    def closure(self, node: ast.FunctionDef | ast.Lambda) -> Any:
        outer, tree = self.frame, as_definition(node)
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        signature = inspect.Signature([inspect.Parameter(argument.arg, kind) for argument in tree.args.args])
        routine = Routine(outer.routine.file, tree, outer.routine.lines, signature, outer.routine.outside)
        return lambda *arguments: self.inlined(routine, arguments, {}, outer)

    def bind(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            self._bind_name(target.id, value)
        elif isinstance(target, ast.Subscript):
            owner, index = self.value(target.value), self.value(target.slice)
            self.frame.line = target.lineno
            self.stored(owner, index, value)
        else:
            assert isinstance(target, ast.Tuple)
            items = _unpacked(target.elts, tuple(value))
            parts = [part.value if isinstance(part, ast.Starred) else part for part in target.elts]
            # All are computed before any is assigned.
            held = [
                self.named(getattr(part, "id", "item"), item) for part, item in zip(parts, items, strict=True)
            ]
            for part, item in zip(parts, held, strict=True):
                self.bind(part, item)

    def _bind_name(self, name: str, value: Any) -> None:
        frame = self.frame
        value = value if name in frame.routine.counters else self.typed(name, value)
        if name not in frame.pinned:
            frame.names[name] = self.named(name, value)
            return
        held = frame.names[name]
        if mapped(is_number, held) != mapped(is_number, value):
            raise InvalidArgument(f"{name} is {held!r} and gets {value!r}; expected one type, or a new name")
        assert not self.is_builtin or all(
            not isinstance(new, Value) or new.dtype == old.dtype
            for old, new in zip(leaves(held), leaves(value), strict=True)
        ), f"{name} changes its type"
        self.assign(held, mapped(lambda leaf: cast(leaf, type_of(leaf)), value) if _is_weak(held) else value)

    @contextmanager
    def _pinning(self, node: ast.stmt) -> Iterator[None]:
        frame, (assigned, _) = self.frame, self.frame.routine.names_around(node)
        outer, changing = frame.pinned, self.changing
        frame.pinned, self.changing = set(outer), set(changing)
        for name in sorted(assigned.intersection(frame.names) - outer):
            if all(map(is_number, leaves(value := frame.names[name]))):
                frame.names[name] = self.typed(name, mapped(partial(self._variable, name), value))
                frame.pinned.add(name)
            elif not isinstance(node, ast.If) and not isinstance(value, Unset):
                frame.names[name] = Unset(f"is {value!r}, which cannot change in a loop; expected a new name")
        yield
        frame.pinned, self.changing = outer, changing

    def _variable(self, name: str, value: Any) -> Value:
        is_weak = not self.is_builtin and getattr(value, "is_weak", True)
        dtype = type_of(value)
        self.changing.add(variable := self.declared(name, dtype, cast(value, dtype) if is_weak else value))
        return Value(variable.expr, is_weak)

    def _join(self, ends: Sequence[_End], before: dict[str, Any], node: ast.stmt | None) -> bool:
        """Go on where these paths meet, if there is any. Only the names read outside `node` count."""
        frame = self.frame
        frame.names = dict(before)
        changed = {n for end in ends for n, value in end.names.items() if before.get(n, UNSET) is not value}
        wanted = frame.routine.names_around(node)[1] if node and changed else changed - frame.routine.counters
        for name in sorted(changed):
            values = [(end.body, end.names.get(name, UNSET)) for end in ends]
            frame.names[name] = UNSET
            if name in wanted and not any(isinstance(value, Unset) for _, value in values):
                try:
                    merged = self.merged(name, values)
                except Unsupported as error:
                    frame.names[name] = Unset(f"cannot be read here: {error}")
                else:
                    frame.names[name] = self.typed(name, merged)
        return bool(ends)

    def _jump(self, target: _Target, jump: Leave | Break, returned: Any = None) -> bool:
        self.add(gap := Gap([]))
        self.add(jump)
        target.ends.append(_End(gap.body, dict(self.frame.names), returned))
        return False

    @staticmethod
    def _is_straight(body: Body, target: _Target) -> bool:
        """Whether the only jump to the target is the body's last statement, which is then dropped."""
        gap = body[-2] if len(body) > 1 else None
        if len(target.ends) == 1 and isinstance(gap, Gap) and gap.body is target.ends[0].body:
            del body[-2:]
            return True
        return not target.ends

    def _run(self, statements: Sequence[ast.stmt]) -> bool:
        """Whether what follows them can be reached. Each statement's method says the same of itself."""
        for statement in statements:
            self.frame.line = statement.lineno
            if getattr(self, "_" + type(statement).__name__)(statement) is False:
                return False
        return True

    def _Pass(self, node: ast.Pass) -> None:
        pass

    def _Expr(self, node: ast.Expr) -> None:
        self.value(node.value)

    def _FunctionDef(self, node: ast.FunctionDef) -> None:
        self.frame.names[node.name] = self.closure(node)

    def _Assign(self, node: ast.Assign) -> None:
        value = self.value(node.value)
        value = self.named("item", value) if node.targets[1:] else value
        for target in node.targets:
            self.bind(target, value)

    def _AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value:
            self.bind(node.target, self.value(node.value))

    def _AugAssign(self, node: ast.AugAssign) -> None:
        if isinstance(target := node.target, ast.Subscript):
            owner, index = self.value(target.value), self.value(target.slice)
            self.frame.line = target.lineno
            self.stored(owner, index, self.applied(node, node.op, owner[index], self.value(node.value)))
        else:
            self.bind(target, self.applied(node, node.op, self.value(target), self.value(node.value)))

    def _Return(self, node: ast.Return) -> bool:
        value = self.returned(node.value and self.value(node.value))
        return self._jump(self._returns[-1], Leave(self._returns[-1]), value)

    def _Break(self, node: ast.Break) -> bool:
        return self._jump(self._breaks[-1], Break())

    def _Continue(self, node: ast.Continue) -> bool:
        return self._jump(self._continues[-1], Leave(self._continues[-1]))

    def _If(self, node: ast.If) -> bool:
        condition = self.test(node.test)
        if not isinstance(condition, Value):
            return self._run(node.body if condition else node.orelse)
        choice, ends = If(condition.expr), []
        with self._pinning(node):
            before = self.frame.names
            for body, statements in zip(choice.bodies, (node.body, node.orelse), strict=True):
                self.frame.names = dict(before)
                with self.into(body):
                    if self._run(statements):
                        ends.append(_End(body, self.frame.names))
            goes_on = self._join(ends, before, node)
        self.add(choice)
        return goes_on

    def _round(self, node: ast.For | ast.While) -> bool:
        """The body of a loop, once."""
        target, body, before = _Target(), Body(), dict(self.frame.names)
        self._continues.append(target)
        with self.into(body):
            if self._run(node.body):
                self._jump(target, Leave(target))
        self._continues.pop()
        if not self._is_straight(body, target):
            self._join(target.ends, before, None)
            self.frame.names |= {n: before[n] for n in self.frame.routine.counters.intersection(before)}
            body = without_leaves(body, target, may_break=True)
        self.body += body
        return bool(target.ends)

    @contextmanager
    def _breakable(self, body: Body) -> Iterator[_Target]:
        self._breaks.append(target := _Target())
        self.frame.names = dict(self.frame.names)
        with self.into(body):
            yield target
        self._breaks.pop()

    def _While(self, node: ast.While) -> bool:
        with self._pinning(node):
            loop, before = Loop(), self.frame.names
            with self._breakable(loop.body) as target:
                condition = self.test(node.test)
                if isinstance(condition, Value):
                    self.add(stop := If(negation(condition).expr))
                    with self.into(stop.then):
                        self._jump(target, Break())
                if condition is False:
                    self._jump(target, Break())
                else:
                    self._round(node)
            goes_on = self._join(target.ends, before, node)
        self.add(loop)
        return goes_on

    def _For(self, node: ast.For) -> bool:
        items = self.value(node.iter)
        self.frame.line = node.lineno
        if not isinstance(items, range | Span | Each):
            # The body may assign to the variables that the items are made of.
            return self._unrolled(node, self.named("item", items) if self.changing else items)
        if isinstance(items, range) and not items:
            return True
        loop, item = self._counting(items, getattr(node.target, "id", "turn"))
        with self._pinning(node):
            before = self.frame.names
            with self._breakable(loop.body) as target:
                self.bind(node.target, item)
                if self._round(node):
                    self.add(gap := Gap([]))
                    target.ends.append(_End(gap.body, self.frame.names))
            never = [_End(self.body, before)] if isinstance(items, Span) else []
            goes_on = self._join([*never, *target.ends], before, node)
        self.add(loop)
        return goes_on

    def _counting(self, items: range | Span | Each, name: str) -> tuple[For, Value]:
        """A loop, and the item of its present round."""

        def loop(name: str, *bounds: Any, **options: bool) -> tuple[For, Value]:
            counter = Variable(name, type_of(bounds[1]))
            return For(counter, *(expr_of(b, counter.dtype) for b in bounds), **options), Value(counter.expr)  # type: ignore[arg-type]

        if isinstance(items, Each):
            return loop(name, 0, items.count, 1, unrolled=True, is_long=items.is_long)
        start, stop, step = (self.named(part, getattr(items, part)) for part in ("start", "stop", "step"))
        if self.is_builtin or (not isinstance(step, Value) and step == 1):
            return loop(name, start, stop, step)
        # Any other step could take the counter past the end of its type, so rounds are counted instead.
        dtype = type_of(stop)
        unsigned, rises = UINT64 if dtype.itemsize == 8 else UINT32, step > 0
        start, stop = converted(start, dtype), converted(stop, dtype)
        distance = cast(select(rises, stop - start, start - stop), unsigned)
        has_rounds = select(rises, start < stop, stop < start) & (step != 0)
        rounds = select(has_rounds, (distance - 1) // cast(abs(step), unsigned) + 1, 0)
        counted, turn = loop("turn", 0, self.named("rounds", rounds), 1)
        return counted, start + cast(turn, dtype) * cast(step, dtype)

    def _unrolled(self, node: ast.For, items: Any) -> bool:
        """With a `break` at run time, it is a loop that runs once."""
        body, before = Body(), self.frame.names
        with self._breakable(body) as target:
            for item in items:
                self.bind(node.target, item)
                if not self._round(node):
                    break
            else:
                self._jump(target, Break())
        if self._is_straight(body, target):
            self.body += body
            return bool(target.ends)
        self._join(target.ends, before, node)
        self.add(Loop(body))
        return True


def _is_weak(tree: Any) -> bool:
    return any(leaf.is_weak for leaf in leaves(tree))


def _unpacked(targets: Sequence[ast.expr], items: tuple[Any, ...]) -> Sequence[Any]:
    star = next((place for place, part in enumerate(targets) if isinstance(part, ast.Starred)), None)
    if len(items) != len(targets) and (star is None or len(items) < len(targets) - 1):
        raise InvalidArgument(f"it unpacks {len(items)} values into {len(targets)} names")
    if star is None:
        return items
    end = len(items) - (len(targets) - star - 1)
    return [*items[:star], items[star:end], *items[end:]]
