"""Prints a kernel's IR in a language like C. Each backend adds its syntax and its compilers' quirks."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar

from ..ir import code as ir
from ..ir.code import Atomic, Body, Code, For, Function, If, Memory, Statement, Variable
from ..ir.dtypes import BOOL, INT32, UINT32, DType
from ..ir.expressions import Expr
from .dispatch import Kernel

_LONGEST = 80  # characters of an expression, past which it gets a name
_LEVELS = {"*": 1, "/": 1, "%": 1, "+": 2, "-": 2, "<": 3, "<=": 3, "==": 3, "!=": 3}
_LOOSEST = 4


class Compound(str):
    """Text that may need parentheses."""

    symbol = "?"


def enclosed(text: str) -> str:
    return f"({text})" if isinstance(text, Compound) else text


def infix(a: str, symbol: str, b: str) -> Compound:
    """Only arithmetic goes without parentheses, since WGSL ranks no other operator."""
    level = _LEVELS.get(symbol, _LOOSEST)
    left, right = (_LEVELS.get(text.symbol, _LOOSEST) if isinstance(text, Compound) else 0 for text in (a, b))
    is_chain = symbol in ("&", "|") and getattr(a, "symbol", "") == symbol
    is_bare = is_chain or (left <= min(level, 2) and level < _LOOSEST)
    text = Compound(
        f"{a if is_bare else enclosed(a)} {symbol} {b if right < level < _LOOSEST else enclosed(b)}"
    )
    text.symbol = symbol
    return text


def stem(name: str) -> str:
    return "_".join(re.findall(r"[a-z][a-z0-9]*", name.lower()))[:40].rstrip("_") or "value"


class Prelude:
    """A language's own functions, of which a kernel gets those that it uses."""

    def __init__(self, text: str, definition: str) -> None:
        """Each match of `definition` starts a line, and captures a name. A comment goes with what follows."""
        parts = re.split(rf"(?m)^((?://.*\n)*{definition})", text)
        self._texts = {
            name: (head + rest).strip()
            for head, name, rest in zip(*(parts[n::3] for n in (1, 2, 3)), strict=True)
        }
        self._uses = {name: self._named_in(text) for name, text in self._texts.items()}

    def _named_in(self, text: str) -> set[str]:
        return self._texts.keys() & set(re.findall(r"\w+", re.sub("//.*", "", text)))

    def needed_by(self, text: str) -> str:
        needed = self._named_in(text)
        while more := set().union(*map(self._uses.__getitem__, needed)) - needed:
            needed |= more
        return "\n".join(text for name, text in self._texts.items() if name in needed)


class Printer(ABC):
    """For one kernel. The parameters are the fields of `p`."""

    suffix: ClassVar[str]  # of its language's files
    condition: ClassVar[str]  # the head of an `if`
    forever: ClassVar[str]  # and of an endless loop

    def __init__(self, kernel: Kernel, code: Code) -> None:
        self.kernel, self.code, self.baked = kernel, code, dict(kernel.baked)
        self.lines: list[str] = []
        self.functions: dict[Function, str] = {}
        self._depth, self._counts = 0, Counter[str]()
        self._names: dict[object, str] = {}
        self.statements = list(ir.walk(code.body))
        [self.workgroup], [self.thread] = code.indices["group"], code.indices["local"]
        used = {getattr(statement, "memory", None) for statement in self.statements}
        self.scratch = [memory for memory in code.memories if memory.size and memory in used]
        # Views of one buffer share a binding, which goes by the first one's name.
        self.bindings: dict[int, Memory] = {}
        for memory in code.memories:
            if not memory.size:
                first = self.bindings.setdefault(kernel.views[memory.view].binding, memory)
                self._names[memory] = self.name(first)

    @abstractmethod
    def source(self) -> str: ...

    @abstractmethod
    def literal(self, value: Any, dtype: DType) -> str: ...

    @abstractmethod
    def operation(self, expr: Expr, *arguments: str) -> str:
        """Any but a leaf or a call."""

    @abstractmethod
    def declare(self, name: str, dtype: DType, value: str | None, is_mutable: bool) -> None: ...

    @abstractmethod
    def access(self, statement: Statement) -> None:
        """Any that touches memory or other threads."""

    @abstractmethod
    def count(self, loop: For) -> None: ...

    @abstractmethod
    def signature(self, function: Function) -> str: ...

    def call(self, name: str, arguments: Sequence[str]) -> str:
        return f"{name}({', '.join(arguments)})"

    def parameter(self, name: str) -> str:
        return self.literal(self.baked[name], INT32) if name in self.baked else f"p.{name}"

    def name(self, thing: Variable | Memory | Function) -> str:
        if thing not in self._names:
            self._names[thing] = self.fresh(thing.name)
        return self._names[thing]

    def fresh(self, wish: str) -> str:
        """Lower case and a number at the end: no keyword, built-in or macro of any language is like that."""
        self._counts[name := stem(wish)] += 1
        return f"{name}_{self._counts[name]}"

    def line(self, text: str) -> None:
        self.lines.append("    " * self._depth + text)

    @contextmanager
    def braces(self, head: str) -> Iterator[None]:
        if head == "else":
            self.lines[-1] += " else {"
        else:
            self.line(f"{head} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    def held(self, text: str, dtype: DType, wish: str = "t") -> str:
        """As text that may be repeated."""
        if re.fullmatch(r"-?[\w.]+", text):
            return text
        self.declare(name := self.fresh(wish), dtype, text, False)
        return name

    def text(self, root: Expr) -> str:
        """What is used twice, or has grown long, gets a line of its own first."""
        if not root.arguments:
            return self._one(root)
        steps = list(root.walk())
        uses = Counter(argument for step in steps for argument in step.arguments)
        texts: dict[Expr, str] = {}
        for step in steps:
            if (text := self._negation(step, texts, uses)) is None:
                text = self._one(step, *map(texts.__getitem__, step.arguments))
            is_held = step is not root and step.arguments and (uses[step] > 1 or len(text) > _LONGEST)
            texts[step] = self.held(text, step.dtype) if is_held else text
        return texts[root]

    def _negation(self, expr: Expr, texts: dict[Expr, str], uses: Counter[Expr]) -> str | None:
        if not _is_negation(expr):
            return None
        inner = expr.arguments[0]
        if _is_negation(inner):
            return texts[inner.arguments[0]]
        if inner.op in ("less", "equal") and inner.arguments[0].dtype.kind in "iu" and uses[inner] == 1:
            a, b = map(texts.__getitem__, inner.arguments)
            turned = self.operation(inner, b, a)
            if isinstance(turned, Compound) and turned.count(f" {turned.symbol} ") == 1:
                opposite = Compound(
                    turned.replace(f" {turned.symbol} ", " <= " if inner.op == "less" else " != ")
                )
                opposite.symbol = turned.symbol
                return opposite
        return f"!{enclosed(texts[inner])}"

    def _one(self, expr: Expr, *arguments: str) -> str:
        match expr.op:
            case "variable":
                return self.name(expr.value)
            case "constant":
                return self.literal(expr.value.item(), expr.dtype)
            case "parameter":
                return self.parameter(expr.value)
            case "call":
                return self.call(self._defined(expr.value), arguments)
        return self.operation(expr, *arguments)

    def _defined(self, function: Function) -> str:
        if function not in self.functions:
            outer, self.lines, depth, self._depth = self.lines, [], self._depth, 0
            with self.braces(self.signature(function)):
                self.line(f"return {self.result(function)};")
            self.functions[function] = "\n".join(self.lines)
            self.lines, self._depth = outer, depth
        return self.name(function)

    def result(self, function: Function) -> str:
        return self.text(function.result)

    def print(self, body: Body) -> None:
        for statement in body:
            match statement:
                case ir.Let(variable, value):
                    self.define(variable, self.text(value) if value else None)
                case ir.Assign(variable, value):
                    self.line(f"{self.name(variable)} = {self.text(value)};")
                case If(condition, then, otherwise):
                    with self.braces(self.condition.format(self.text(condition if then else ~condition))):
                        self.print(then or otherwise)
                    if then and otherwise:
                        with self.braces("else"):
                            self.print(otherwise)
                case For():
                    self.count(statement)
                case ir.Loop():
                    self.repeat(statement)
                case ir.Break():
                    self.line("break;")
                case _:
                    self.access(statement)

    def repeat(self, loop: ir.Loop) -> None:
        with self.braces(self.forever):
            self.print(loop.body)

    def define(self, variable: Variable | None, text: str | None) -> None:
        """With no variable, the text is run for its effect."""
        if variable is None:
            self.line(f"{text};")
        else:
            self.declare(self.name(variable), variable.dtype, text, variable.is_mutable)

    def only_sums(self, memory: Memory) -> bool:
        """Whether its atomics all add, and none asks for the old value."""
        atomics = (s for s in self.statements if isinstance(s, Atomic) and s.memory is memory)
        return all(atomic.fold == "add" and atomic.variable is None for atomic in atomics)

    def float_atomic(self, atomic: Atomic, at: str, value: str) -> None:
        """From atomics on the bits, which is all that every device has."""
        dtype, bits = atomic.memory.dtype, UINT32
        old, term = Variable("old", bits, is_mutable=True), Variable("term", dtype, is_mutable=True)
        at = self.held(at, INT32, "at")
        self.define(term, value)
        if self.only_sums(atomic.memory):
            # It takes the sum out, adds, and puts that back. What it finds there instead is its next term.
            # Unlike a retry that has failed, each round combines two terms, so a crowd soon thins out.
            taken = Variable("taken", bits)
            with self.braces(self.forever):
                self.define(taken, self.exchange(atomic.memory, at, self.literal(0, bits)))
                summed = (taken.expr.bits_as(dtype) + term.expr).bits_as(bits)
                self.define(old, self.exchange(atomic.memory, at, self.text(summed)))
                self.print([If(old.expr.equals(0), [ir.Break()]), ir.Assign(term, old.expr.bits_as(dtype))])
            return
        wanted = Variable("wanted", bits)
        self.define(old, self.peek(atomic.memory, at))
        with self.braces(self.forever):
            self.define(
                wanted, self.text(old.expr.bits_as(dtype).apply(atomic.fold, term.expr).bits_as(bits))
            )
            self.print([If(wanted.expr.equals(old.expr), [ir.Break()])])
            self.exchange_or_repeat(atomic.memory, at, self.name(old), self.name(wanted))
        if atomic.variable:
            self.define(atomic.variable, self.text(old.expr.bits_as(dtype)))

    @abstractmethod
    def peek(self, memory: Memory, at: str) -> str:
        """The bits of an element that other threads may be changing."""

    @abstractmethod
    def exchange(self, memory: Memory, at: str, bits: str) -> str: ...

    @abstractmethod
    def exchange_or_repeat(self, memory: Memory, at: str, old: str, new: str) -> None:
        """Break if the element held `old` and now holds `new`. Otherwise set `old` to what it holds."""


def _is_negation(expr: Expr) -> bool:
    is_xor = expr.op == "xor" and expr.dtype == BOOL
    return is_xor and expr.arguments[1].op == "constant" and bool(expr.arguments[1].value)
