"""Sizes: integers, or polynomials over a graph's free dimensions.

Arithmetic on a `Symbolic` stays symbolic. Whatever needs a definite answer (a comparison, `int()`) gets
the one that holds at the present sizes and leaves a guard in the scope; the graph serves every later shape
at which its guards hold. So plain Python is always right. To keep a graph general, use the functions here
that leave no guard: `same`, `divisible`, `derived`, `smaller`, `larger`, `typical`.
"""

from __future__ import annotations

import itertools
import operator
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, TypeAlias, Union

from .integral import Integral

Size: TypeAlias = Union[int, "Symbolic"]
Shape: TypeAlias = tuple[Size, ...]
Relation: TypeAlias = Callable[[int, int], bool]
Guard: TypeAlias = tuple["Symbolic", Relation, bool]  # what `relation(size, 0)` must come to

_MOST_TERMS = 32  # a longer sum becomes one atom, or else adding up n sizes would take n * n steps
_HIGHEST_DEGREE = 16


@dataclass(frozen=True, order=True)
class Atom:
    """A free dimension, or a function of sizes that is no polynomial."""

    key: str
    present: int = field(compare=False)
    dimensions: frozenset[str] = field(compare=False)  # the keys of those that it depends on
    function: Callable[..., int] | None = field(default=None, compare=False)
    arguments: Shape = field(default=(), compare=False, repr=False)
    sources: tuple[Atom, ...] = field(default=(), compare=False, repr=False)  # the arguments' atoms


Terms: TypeAlias = dict[tuple[Atom, ...], int]


class Scope:
    """The free dimensions of one graph, and what building it has assumed about them."""

    def __init__(self, *, guessing: bool = False) -> None:
        self.guessing = guessing  # no input has been seen: the present sizes are stand-ins
        self.dimensions: dict[object, Symbolic] = {}
        self.derivations: dict[tuple[object, ...], str] = {}
        self.products: dict[tuple[str, int | str], Size] = {}  # every layer asks for the same few
        self.guards: dict[tuple[str, Relation], Guard] = {}
        self.names: dict[str, str] = {}  # of the dimensions that have one, by key
        self.numbers = itertools.count()  # for the derivations, of which threads may make two at once
        self._handed_over = 0

    def new_guards(self) -> list[Guard]:
        """Those that have been left since the last call."""
        start, self._handed_over = self._handed_over, len(self.guards)
        return list(itertools.islice(reversed(self.guards.values()), len(self.guards) - start))[::-1]

    def late_guards(self) -> list[Guard]:
        """Those that have been left since the last call of `new_guards`."""
        return list(self.guards.values())[self._handed_over :]

    def retract(self, kept: int) -> bool:
        """Drop all guards but the first `kept`, and say so, unless the others hardly narrow the graph."""
        added = list(itertools.islice(reversed(self.guards), len(self.guards) - kept))
        if all(relation in _FITTING.values() for _, relation in added):
            return False
        for name in added:
            del self.guards[name]
        return True

    def dimension(self, name: object, present: int) -> Symbolic:
        """The dimension of that name. One that is no string has no name to show."""
        if name not in self.dimensions:
            number = f"d{len(self.dimensions)}"
            self.dimensions[name] = Symbolic(self, {(Atom(number, present, frozenset([number])),): 1})
            if isinstance(name, str):
                self.names[number] = name
        return self.dimensions[name]

    def name_of(self, size: Symbolic) -> str | None:
        return self.names.get(size.key)


class Bound:
    """Evaluates sizes, for one choice of the free dimensions."""

    def __init__(self, values: dict[str, int]) -> None:
        self.dimensions, self._values = values, dict(values)

    def meets(self, guards: Iterable[Guard]) -> bool:
        """In order, since a guard may keep a later one from dividing by zero."""
        return all(relation(self(size), 0) == outcome for size, relation, outcome in guards)

    def but(self, dimension: Symbolic, value: int) -> Bound:
        return Bound(self.dimensions | {dimension.key: value})

    def __call__(self, size: Size) -> int:
        if not isinstance(size, Symbolic):
            return size
        if size.key not in self._values:
            self._values[size.key] = size.total(self._atom)
        return self._values[size.key]

    def _atom(self, atom: Atom) -> int:
        values, pending = self._values, [atom]
        while atom.key not in values:  # a chain of functions is too deep for recursion
            last = pending[-1]
            if missing := [other for other in last.sources if other.key not in values]:
                pending += missing
            elif pending.pop().key not in values:
                assert last.function, "every dimension has a value"
                values[last.key] = last.function(*map(self, last.arguments))
        return values[atom.key]


class Symbolic(Integral):
    """A size that depends on free dimensions. What is not defined here fixes it at its present value."""

    __slots__ = ("key", "present", "scope", "terms")

    def __init__(self, scope: Scope, terms: Terms) -> None:
        self.scope, self.terms = scope, terms
        self.present = self.total(lambda atom: atom.present)
        self.key = "+".join(
            "*".join([str(factor)] * (factor != 1 or not atoms) + [atom.key for atom in atoms])
            for atoms, factor in sorted(terms.items())
        )

    def total(self, value: Callable[[Atom], int]) -> int:
        total = 0
        for atoms, factor in self.terms.items():  # plain loops, as this runs for each size at each new shape
            for atom in atoms:
                factor *= value(atom)
            total += factor
        return total

    def _made_of(self, terms: Iterable[tuple[tuple[Atom, ...], int]]) -> Size:
        sums: Counter[tuple[Atom, ...]] = Counter()
        for atoms, factor in terms:
            sums[tuple(sorted(atoms))] += factor
        kept = {atoms: factor for atoms, factor in sums.items() if factor}
        return Symbolic(self.scope, kept) if any(kept) else kept.get((), 0)

    def _terms(self, other: object) -> Terms | None:
        """None for what the answer cannot stay free with: NumPy's integers bring their own type."""
        if isinstance(other, Symbolic):
            return other.terms if other.scope is self.scope else None
        return {(): int(other)} if isinstance(other, int) and type(other) in (int, bool) else None

    def __add__(self, other: Size) -> Size:
        if (terms := self._terms(other)) is None:
            return self.answer(operator.add, other)  # type: ignore[no-any-return]
        total = self._made_of([*self.terms.items(), *terms.items()])
        return (
            derived(int, total) if isinstance(total, Symbolic) and len(total.terms) > _MOST_TERMS else total
        )

    def __sub__(self, other: Size) -> Size:
        return self.answer(operator.sub, other) if self._terms(other) is None else self + -other

    def __mul__(self, other: Size) -> Size:
        if (terms := self._terms(other)) is None:
            return self.answer(operator.mul, other)  # type: ignore[no-any-return]
        if (pair := (self.key, key(other))) not in (known := self.scope.products):
            known[pair] = self._made_of(
                (a + b, f * g) for a, f in self.terms.items() for b, g in terms.items()
            )
        return known[pair]

    def __floordiv__(self, other: Size) -> Size:
        if (terms := self._terms(other)) is None or not other:
            return self.answer(operator.floordiv, other)  # type: ignore[no-any-return]
        whole, rest = self._divided(other, terms)
        return whole if same(rest, 0) else whole + derived(_quotient, rest, other)

    def _divided(self, other: Size, terms: Terms) -> tuple[Size, Size]:
        """Long division, which is exact where a size is a multiple of the divisor for all free dimensions."""
        whole: Size = 0
        rest: Size = self
        divisor, scale = max(terms.items(), key=_degree)
        while found := [
            (atoms, factor)
            for atoms, factor in (self._terms(rest) or {}).items()
            if factor and factor % scale == 0 and Counter(divisor) <= Counter(atoms)
        ]:
            atoms, factor = max(found, key=_degree)
            part = self._made_of([(tuple((Counter(atoms) - Counter(divisor)).elements()), factor // scale)])
            whole, rest = whole + part, rest - part * other
        return whole, rest

    def __mod__(self, other: Size) -> Size:
        if self._terms(other) is None or not other:
            return self.answer(operator.mod, other)  # type: ignore[no-any-return]
        return self - self // other * other

    def __radd__(self, other: int) -> Size:
        return self + other if type(other) is int else other + int(self)

    def __rsub__(self, other: int) -> Size:
        return -self + other if type(other) is int else other - int(self)

    def __rmul__(self, other: int) -> Size:
        return self * other if type(other) is int else other * int(self)

    def __rfloordiv__(self, other: int) -> Size:
        return derived(_quotient, other, self) if type(other) is int and self else other // int(self)

    def __rmod__(self, other: int) -> Size:
        return other - other // self * self if type(other) is int and self else other % int(self)

    def __pos__(self) -> Size:
        return self

    def __neg__(self) -> Size:
        return self * -1

    def __abs__(self) -> Size:
        return -self if self < 0 else self

    def __eq__(self, other: Any) -> Any:
        if other is None or isinstance(other, str):
            return False
        is_free = self._terms(other) is not None
        return _decide(self - other, operator.eq) if is_free else self.answer(operator.eq, other)

    def __ne__(self, other: Any) -> Any:
        is_plain = other is None or isinstance(other, str) or self._terms(other) is not None
        return not self == other if is_plain else self.answer(operator.ne, other)

    def __lt__(self, other: Size) -> Any:
        is_free = self._terms(other) is not None
        return _decide(self - other, operator.lt) if is_free else self.answer(operator.lt, other)

    def __gt__(self, other: Size) -> Any:
        is_free = self._terms(other) is not None
        return _decide(other - self, operator.lt) if is_free else self.answer(operator.gt, other)

    def __le__(self, other: Size) -> Any:
        return self.answer(operator.le, other) if self._terms(other) is None else not self > other

    def __ge__(self, other: Size) -> Any:
        return self.answer(operator.ge, other) if self._terms(other) is None else not self < other

    def __bool__(self) -> bool:
        return not _decide(self, operator.eq)

    def __index__(self) -> int:
        _decide(self - self.present, operator.eq)
        return self.present

    __hash__ = Integral.__hash__

    def __repr__(self) -> str:
        return (self.scope.name_of(self) or "?") if self.scope.guessing else repr(int(self))

    def __format__(self, specification: str) -> str:
        return format(int(self), specification) if specification else repr(self)


def _degree(term: tuple[tuple[Atom, ...], int]) -> tuple[int, tuple[Atom, ...]]:
    """An order of terms that multiplying them keeps."""
    return len(term[0]), term[0]


def _quotient(a: int, b: int) -> int:
    return a // b


def _decide(size: Size, relation: Relation) -> bool:
    """Whether `relation(size, 0)` holds at the present sizes. It becomes a guard."""
    if not isinstance(size, Symbolic):
        return bool(relation(size, 0))
    outcome = relation(size.present, 0)
    size.scope.guards[size.key, relation] = size, relation, outcome
    return outcome


def _within_32_bits(size: int, origin: int) -> bool:
    return -(2**31) <= size - origin < 2**31


def _within_64_bits(size: int, origin: int) -> bool:
    return -(2**63) <= size - origin < 2**63


_FITTING: dict[int, Relation] = {32: _within_32_bits, 64: _within_64_bits}


def fits(size: Size, bits: int) -> bool:
    """Whether a signed integer of 32 or 64 bits holds it. Only a yes leaves a guard: a no must be safe."""
    return _FITTING[bits](present(size), 0) and _decide(size, _FITTING[bits])


def is_simple(size: Size) -> bool:
    """Whether further products with it are still cheap to spell out."""
    terms = size.terms if isinstance(size, Symbolic) else ()
    return len(terms) <= _MOST_TERMS and all(len(atoms) <= _HIGHEST_DEGREE for atoms in terms)


def is_fixed(*sizes: object) -> bool:
    return not any(isinstance(size, Symbolic) for size in sizes)


def present(size: Size) -> int:
    """The value at the sizes that the graph was built for. Never base a result on it."""
    return size.present if isinstance(size, Symbolic) else size


def key(size: Size) -> int | str:
    """Equal for sizes that are the same."""
    return size.key if isinstance(size, Symbolic) else size


def same(a: Size, b: Size) -> bool:
    """Whether the sizes are known to be equal whatever the free dimensions are."""
    return key(a) == key(b)


def _atoms(sizes: Iterable[object]) -> tuple[Atom, ...]:
    terms = (term for size in sizes if isinstance(size, Symbolic) for term in size.terms)
    return tuple(dict.fromkeys(atom for term in terms for atom in term))


def dimensions_of(*sizes: object) -> frozenset[str]:
    """The keys of the free dimensions that they depend on."""
    return frozenset().union(*(atom.dimensions for atom in _atoms(sizes)))


def depends_on(size: object, dimension: Symbolic) -> bool:
    return dimension.key in dimensions_of(size)


def proportional(size: Size, dimension: Symbolic) -> bool:
    """Whether `size` is `dimension` times something that does not depend on it."""
    terms = size.terms if isinstance(size, Symbolic) else [()]
    return all([a.key for a in term if dimension.key in a.dimensions] == [dimension.key] for term in terms)


def divisible(size: Size, divisor: int) -> bool:
    """Whether `size` is known to be a multiple of `divisor` whatever the free dimensions are."""
    factors = size.terms.values() if isinstance(size, Symbolic) else [size]
    return all(factor % divisor == 0 for factor in factors)


def exact_quotient(size: Size, divisor: Size) -> Size | None:
    """If `size` is a multiple of a free divisor whatever the free dimensions are. It leaves no guard."""
    if not (isinstance(size, Symbolic) and isinstance(divisor, Symbolic)):
        return None
    whole, rest = size._divided(divisor, divisor.terms)
    return whole if same(rest, 0) else None


def typical(size: Size) -> int:
    """A magnitude to base a choice of layout or kernel on. No free dimension counts as less than 2."""
    return abs(size.total(lambda atom: max(atom.present, 2)) if isinstance(size, Symbolic) else size)


def derived(function: Callable[..., int], *sizes: Size) -> Size:
    """`function(*sizes)`, worked out anew for each shape.

    A plan is data only if the function has a name in its module, or is a frozen dataclass.
    """
    value = function(*map(present, sizes))
    scope = next((size.scope for size in sizes if isinstance(size, Symbolic)), None)
    if scope is None:
        return value
    # Numbered, since a name that spelled out its arguments would double in length with each nesting.
    call = function, *map(key, sizes)
    name = scope.derivations.get(call) or scope.derivations.setdefault(call, f"f{next(scope.numbers)}")
    return Symbolic(scope, {(Atom(name, value, dimensions_of(*sizes), function, sizes, _atoms(sizes)),): 1})


def larger(*sizes: Size) -> Size:
    distinct = list({key(size): size for size in sizes}.values())
    return distinct[0] if len(distinct) == 1 else derived(max, *distinct)


def smaller(a: Size, b: Size) -> Size:
    excess = a - b
    if isinstance(excess, Symbolic):
        return derived(min, a, b)
    return b if excess > 0 else a


def ceil_div(size: Size, divisor: Size) -> Size:
    return (size + (divisor - 1)) // divisor


def product(sizes: Iterable[Size]) -> Size:
    total: Size = 1
    for size in sizes:
        total *= size
    return total


def _guessed(*sizes: Size) -> bool:
    return any(isinstance(size, Symbolic) and size.scope.guessing for size in sizes)


def agree(a: Size, b: Size) -> bool:
    """For validation: whether the sizes are equal, or might be once the inputs are known."""
    return _guessed(a, b) or a == b


def clamp(size: Size, low: Size, high: Size) -> Size:
    """`size` within bounds, of which `high` wins. It guards, so that the result stays a simple one."""
    if _guessed(size, low, high):
        return size if same(size, low) or same(size, high) else smaller(larger(size, low), high)
    return min(max(size, low), high)


def wrapped(number: int) -> int:
    """As int64 arithmetic would have left it."""
    return (number + 2**63) % 2**64 - 2**63
