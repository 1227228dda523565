"""Random expressions of the kernel language, as text. Each has the type asked for, and one right value."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

INTEGERS = "int32", "uint32", "int64", "uint64"
TYPES = "bool", "float32", *INTEGERS
NARROW = {"float16": "float32", "int8": "int32", "uint8": "int32", "int16": "int32", "uint16": "int32"}
ELEMENTS = *TYPES, *NARROW
_NARROWER = {"float32": TYPES, "int64": ("int32", "bool"), "uint64": ("uint32", "bool")}
_COMPARISONS = "<", "<=", ">", ">=", "==", "!="
_FLOATS = 0.0, -0.0, 0.5, 1.0, -1.0, 0.1, -2.5, 3.0, 255.5, 65520.0, 2.0**24, 2.0**31, -(2.0**63), 3e38


def widened(element):
    return NARROW.get(element, element)


def edges(element):
    """The values at which operations go wrong."""
    if element == "bool":
        return [False, True]
    if element.startswith("float"):
        return [*_FLOATS, np.inf, -np.inf, np.nan]
    low, high = int(np.iinfo(element).min), int(np.iinfo(element).max)
    usual = 0, 1, 2, 3, 7, 31, 32, 33, 63, 64, -1, -2, -7, 2**24 + 1, 2**31, 2**32 - 1, 2**32, -(2**31)
    return [low, low + 1, high - 1, high, *(number for number in usual if low < number < high)]


def tupled(items):
    return f"({''.join(f'{item}, ' for item in items)})"


class Array(NamedTuple):
    name: str
    element: str
    shape: tuple
    own: tuple = ()  # the leading indices, where a thread may use no others


class Helper(NamedTuple):
    name: str
    array: Array | None  # its first parameter
    parameters: list[str]
    result: str


@dataclass
class Scope:
    """What can be read. Numbers and tuples go by their text, and have a type."""

    numbers: dict[str, str] = field(default_factory=dict)
    tuples: dict[str, tuple[str, int]] = field(default_factory=dict)  # with their lengths
    arrays: list[Array] = field(default_factory=list)
    writable: list[Array] = field(default_factory=list)
    variables: list[str] = field(default_factory=list)  # the numbers that can be assigned to
    literals: list[str] = field(default_factory=list)  # small, and known at compile time
    helpers: list[Helper] = field(default_factory=list)

    def inner(self):
        return Scope(*(part.copy() for part in vars(self).values()))


class Terms:
    def __init__(self, random, scope):
        self.random, self.scope, self.pick = random, scope, random.choice

    def some_type(self):
        return self.pick([*TYPES, "float32", "int32"])

    def literal(self, kind):
        if kind != "bool" and self.scope.literals and self.random.random() < 0.3:
            return self.pick(self.scope.literals)
        value = self.pick(edges(kind))
        return f"({value!r})".replace("inf", "math.inf").replace("nan", "math.nan")

    def number(self, kind, depth=2):
        if depth <= 0 or self.random.random() < 0.15:
            return self._leaf(kind)
        own = {"bool": self._logic, "float32": self._real}.get(kind, self._integer)
        ways = [own] * 6 + [self._cast, self._element, self._choice, self._item, self._call]
        return self.pick(ways)(kind, depth - 1)

    def operand(self, kind, depth):
        """One that takes this type beside a number that has it."""
        chance = self.random.random()
        if chance < 0.25:
            return self.literal(kind)
        return self.number(self.pick(_NARROWER.get(kind, ["bool"])) if chance < 0.4 else kind, depth)

    def condition(self, depth=2):
        if self.random.random() < 0.15:
            return f"{self.number(self.some_type(), 1)} {self.pick(['and', 'or'])} {self.number('bool', 1)}"
        return self.number("bool", depth)

    def below(self, size, depth=1):
        kind = self.pick(["int32", *INTEGERS])
        return f"{self.number(kind, depth)} % np.{kind}({size})"

    def index(self, array, depth=1):
        free = array.shape[len(array.own) :]
        return tupled([*array.own, *(self.pick([self.below(size, depth)] * 4 + ["0"]) for size in free)])

    def _pair(self, kind, depth):
        return self.random.sample([self.number(kind, depth), self.operand(kind, depth)], 2)

    def _leaf(self, kind):
        names = [name for name, own in self.scope.numbers.items() if own == kind]
        if names and self.random.random() < 0.85:
            return self.pick(names + names[-2:])
        if self.scope.numbers and self.random.random() < 0.7:
            return f"np.{kind}({self.pick(list(self.scope.numbers))})"
        return f"np.{kind}({self.literal(kind)})"

    def _cast(self, kind, depth):
        source = self.some_type()
        casts = [f"np.{element}" for element in ELEMENTS if widened(element) == kind]
        plain = {"bool": "bool", "float32": "float", "int32": "int" * (source in ("bool", "float32"))}
        return f"{self.pick([*casts, plain.get(kind) or casts[0]])}({self.number(source, depth)})"

    def _element(self, kind, depth):
        if not self.scope.arrays:
            return self._cast(kind, depth)
        array = self.pick(self.scope.arrays)
        element = f"{array.name}[{self.index(array, depth)}]"
        return element if widened(array.element) == kind else f"np.{kind}({element})"

    def _choice(self, kind, depth):
        a, b = self._pair(kind, depth)
        if self.random.random() < 0.6:
            return f"({a} if {self.condition(depth)} else {b})"
        return f"({self.number(kind, depth)} {self.pick(['and', 'or'])} {self.operand(kind, depth)})"

    def _item(self, kind, depth):
        fresh = [*self._pair(kind, depth), self.literal(kind)]
        named = [(name, length) for name, (own, length) in self.scope.tuples.items() if own == kind]
        items, length = self.pick([(tupled(fresh), 3), *named, *named])
        return f"{items}[{self.below(length, depth)}]"

    def _call(self, kind, depth):
        if not self.scope.helpers:
            return self._cast(kind, depth)
        helper = self.pick(self.scope.helpers)
        arguments = [helper.array.name] if helper.array else []
        call = helper.name + tupled([*arguments, *(self.number(own, depth) for own in helper.parameters)])
        return call if helper.result == kind else f"np.{kind}({call})"

    def _logic(self, kind, depth):
        compared, chance = self.some_type(), self.random.random()
        a, b = self._pair(compared, depth)
        if chance < 0.5:
            return f"({a} {self.pick(_COMPARISONS)} {b})"
        if chance < 0.6:
            middle = self.number(compared, depth)
            return f"({a} {self.pick(_COMPARISONS)} {middle} {self.pick(_COMPARISONS)} {b})"
        if chance < 0.75:
            test = self.pick(["not ", "math.isnan", "math.isinf", "math.isfinite"])
            return f"({test}({self.number(compared, depth)}))"
        symbol = self.pick(["&", "|", "^", "and", "or"])
        return f"({self.number(kind, depth)} {symbol} {self.operand(kind, depth)})"

    def _integer(self, kind, depth):
        (a, b), typed = self._pair(kind, depth), self.number(kind, depth)
        count = self.pick([self.number(self.pick(INTEGERS), depth), self.literal("int32")])
        return self.pick(
            [
                *(f"({a} {symbol} {b})" for symbol in ("+", "+", "-", "*", "//", "%", "&", "|", "^", "**")),
                *(f"({typed} {symbol} {count})" for symbol in ("<<", ">>")),
                f"min({a}, {b})",
                f"max({a}, {b}, {typed})",
                f"({self.pick(['-', '+', '~', 'abs', 'int', 'math.floor'])}({typed}))",
            ]
        )

    def _real(self, kind, depth):
        """Which zero `min` and `max` take of two is open, and so is the sign of a NaN."""
        (a, b), typed = self._pair(kind, depth), self.number(kind, depth)
        return self.pick(
            [
                *(f"({a} {symbol} {b})" for symbol in ("+", "+", "-", "-", "*", "*", "/", "//", "%")),
                f"({typed} ** 2)",
                f"({self.number('int32', depth)} / {self.operand('int32', depth)})",
                f"({self.pick(['min', 'max'])}({a}, {b}) + 0.0)",
                f"math.fmod({a}, {b})",
                f"math.copysign({a}, without_nan({typed}))",
                f"({self.pick(['-', '+', 'abs', 'math.fabs'])}({typed}))",
                f"math.{self.pick(['floor', 'ceil', 'trunc'])}({typed})",
            ]
        )
