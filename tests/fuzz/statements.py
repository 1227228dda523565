"""Random kernels, as text. They end, have no race, and bring all threads of a workgroup to each barrier."""

import itertools
from contextlib import contextmanager
from dataclasses import dataclass, replace

from tests.fuzz.terms import ELEMENTS, INTEGERS, Array, Helper, Scope, Terms, tupled, widened

_HEAD = """import math
import numpy as np
from crosskern import lang

def without_nan(x):
    return x if x == x else 1.0

def wait():
    lang.barrier()
"""
_DEEPEST = 3
ATOMIC = "int32", "uint32", "float32"


@dataclass(frozen=True)
class _Place:
    """Where a statement stands."""

    scope: Scope
    uniform: Scope | None = None  # what all threads agree on, where they all arrive and may meet a barrier
    jumps: tuple[str, ...] = ()
    result: str | None = None  # the type that a `return` gives
    depth: int = 0

    def inner(self, **changes):
        uniform = self.uniform and self.uniform.inner()
        return replace(self, scope=self.scope.inner(), uniform=uniform, depth=self.depth + 1).but(**changes)

    def but(self, **changes):
        return replace(self, **changes)


class Program:
    """Its outputs are `owned`, then `tally`, then `floats` and `wholes` of shape `(*grid, slots)`."""

    def __init__(self, random, grid, workgroup, inputs, scalars):
        self._random, self._pick, self._workgroup = random, random.choice, workgroup
        self._lines, self._indent, self._numbers = [_HEAD], 0, itertools.count()
        self._point = tuple(f"i{axis}" for axis in range(len(grid)))
        self._local = tuple(f"l{axis}" for axis in range(len(grid)))
        self._fold, self._is_in_helper = self._pick(["add", "min", "max"]), True
        self._may_stray = random.random() < 0.15
        self._nested_exchanges = 2  # PoCL can take minutes to compile many barriers in branches
        self.slots = 0
        self.tally = Array("tally", self._pick(ATOMIC), (random.randint(1, 5),))
        self.owned = [
            Array(f"y{n}", self._pick(ELEMENTS + ATOMIC), (*grid, *self._pick([(), (), (3,)])), self._point)
            for n in range(random.randint(1, 2))
        ]
        scope = Scope()
        for _ in range(random.randint(0, 2)):
            scope.helpers.append(self._helper(scope.helpers, self._pick([None, self.owned[0], *inputs])))
        self._is_in_helper = False
        arrays = ", ".join(array.name for array in (*inputs, *self.owned, self.tally))
        with self._block(f"def program({arrays}, floats, wholes, *, {', '.join(scalars)}, c: lang.Const)"):
            self._kernel(scope, grid, inputs, scalars)
        self.text = "\n".join(self._lines) + "\n"

    def _line(self, text):
        self._lines.append("    " * self._indent + text)

    @contextmanager
    def _block(self, head):
        self._line(f"{head}:")
        self._indent += 1
        yield
        self._indent -= 1

    def _name(self, stem):
        return f"{stem}{next(self._numbers)}"

    def _terms(self, scope):
        return Terms(self._random, scope)

    def _helper(self, earlier, array):
        some_type = self._terms(None).some_type
        parameters = {self._name("p"): some_type() for _ in range(self._random.randint(1, 3))}
        helper = Helper(self._name("helper"), array, list(parameters.values()), some_type())
        scope = Scope(parameters, variables=list(parameters), helpers=[h for h in earlier if not h.array])
        with self._block(f"def {helper.name}({', '.join([*([array.name] if array else []), *parameters])})"):
            self._line(f"{tupled(self._point)} = lang.index()")
            scope.arrays += [array] if array else []
            scope.writable += [array] if array in self.owned else []  # which shows the order of evaluation
            self._statements(_Place(scope, None, ("return",), helper.result, depth=1), 3)
            self._line(f"return {self._terms(scope).number(helper.result)}")
        self._line("")
        return helper

    def _kernel(self, scope, grid, inputs, scalars):
        self._line(f"{tupled(self._point)} = lang.index()")
        uniform = Scope(scalars | {"np.int32(x0.size)": "int32"}, literals=["c"])
        if self._workgroup is not None:
            groups = [f"g{axis}" for axis in range(len(grid))]
            self._line(f"{tupled(self._local)}, {tupled(groups)} = lang.local_index(), lang.group_index()")
            uniform.numbers |= dict.fromkeys(groups, "int32")
            scope.numbers |= dict.fromkeys(self._local, "int32")
        scope.numbers |= uniform.numbers | dict.fromkeys(self._point, "int32")
        scope.literals, scope.writable, scope.arrays = ["c"], list(self.owned), [*inputs, *self.owned]
        place = _Place(scope, jumps=("return",))
        for array in inputs:
            index = self._point if array.shape == grid else map("(7 * {} + 1) % {}".format, itertools.cycle(
                [" + 5 * ".join(self._point) or "0"]), array.shape)  # fmt: skip
            self._declare(place, widened(array.element), f"{array.name}[{tupled(index)}]")
        if self._workgroup is not None:
            self._shared = Array("shared", self._pick(ELEMENTS + ATOMIC), self._workgroup)
            self._line(f"shared = lang.shared({self._workgroup}, {self._shared.element!r})")
            self._share(place)
            scope.arrays += [self._shared] * 2
            self._statements(place.but(uniform=uniform), 4)
        self._statements(place, 3 if self._workgroup is not None else 6)
        self._observe(scope, scope.variables)

    def _statements(self, place, most):
        for _ in range(self._random.randint((most + 1) // 2, most)):
            kinds = [
                self._variable,
                self._assignment,
                self._assignment,
                self._update,
                self._swap,
                self._tuple,
            ]
            kinds += [self._store] * 2 * bool(place.scope.writable)
            if place.depth < _DEEPEST:
                kinds += [self._if, self._if, self._for, self._while, self._unroll, self._late, self._private]
            if not self._is_in_helper:
                kinds += [self._atomic, *[self._stray] * 3 * self._may_stray]
            kinds += [self._jump] * min(place.depth * 2, 4) * bool(place.jumps)
            kinds += (
                [self._exchange] * 6 * bool(place.uniform and (self._nested_exchanges or not place.depth))
            )
            self._pick(kinds)(place)

    def _body(self, place, most=2):
        known = len(place.scope.variables)
        self._statements(place, most)
        self._observe(place.scope, place.scope.variables[known:])

    def _observe(self, scope, names):
        for name in () if self._is_in_helper else names:
            array = "floats" if scope.numbers[name] == "float32" else "wholes"
            self._line(f"{array}[{tupled([*self._point, self.slots])}] = {name}")
            self.slots += 1

    def _declare(self, place, kind, value, name=None):
        self._line(f"{(name := name or self._name('v'))} = {value}")
        place.scope.numbers[name] = kind
        place.scope.variables.append(name)
        return name

    def _target(self, place):
        name = self._pick(place.scope.variables)
        return name, place.scope.numbers[name], self._terms(place.scope)

    def _variable(self, place):
        terms = self._terms(place.scope)
        self._declare(place, kind := terms.some_type(), terms.number(kind, 3))

    def _late(self, place):
        """A variable that starts as a literal, and is read before it gets its type."""
        terms = self._terms(place.scope)
        kind = terms.some_type()
        name, start = self._name("v"), self._pick(["False" if kind == "bool" else "1", terms.literal(kind)])
        self._line(f"{name} = {start}")
        heads = f"if {terms.condition()}", "for _ in range(2)", f"for _ in range({terms.below(3)})"
        with self._block(self._pick(heads)):
            self._line(f"{(copy := self._name('v'))} = {name}")
            self._line(f"{name} = {copy} {self._symbol(kind)} {terms.number(kind)}")
        place.scope.numbers[name] = kind
        place.scope.variables.append(name)

    def _assignment(self, place):
        name, kind, terms = self._target(place)
        self._line(f"{name} = {self._pick([terms.number(kind, 3)] * 4 + [terms.literal(kind)])}")

    def _symbol(self, kind):
        return self._pick({"bool": "&|^", "float32": "+-*/"}.get(kind, [*"++-*^%", "//"]))

    def _update(self, place):
        name, kind, terms = self._target(place)
        self._line(f"{name} {self._symbol(kind)}= {terms.operand(kind, 2)}")

    def _swap(self, place):
        name, kind, terms = self._target(place)
        other = self._pick([each for each in place.scope.variables if place.scope.numbers[each] == kind])
        self._line(f"{name}, {other} = {self._pick([other, terms.number(kind)])}, {name}")

    def _tuple(self, place):
        terms = self._terms(place.scope)
        known = list(place.scope.tuples.items())
        name, (kind, length) = self._pick(
            [(self._name("t"), (terms.some_type(), self._pick([2, 3]))), *known]
        )
        if name in place.scope.tuples and self._random.random() < 0.6:
            self._line(f"{name} = (*{name}[1:], {self._pick([f'{name}[0]', terms.number(kind)])})")
            return
        self._line(f"{name} = {tupled(terms.number(kind, 1) for _ in range(length))}")
        place.scope.tuples[name] = kind, length
        place.scope.numbers |= {f"{name}[0]": kind, f"{name}[-1]": kind}

    def _private(self, place):
        array = Array(self._name("a"), self._pick(ELEMENTS), self._pick([(1,), (4,), (2, 3), (19,)]))
        self._line(f"{array.name} = lang.array({array.shape}, np.{array.element})")
        place.scope.arrays += [array] * 2
        place.scope.writable += [array] * 2
        self._store(place, array)

    def _store(self, place, array=None):
        array, terms = array or self._pick(place.scope.writable), self._terms(place.scope)
        element, kind = f"{array.name}[{terms.index(array)}]", widened(array.element)
        if self._random.random() < 0.4:
            self._line(f"{element} {self._symbol(kind)}= {terms.operand(kind, 2)}")
        else:
            self._line(f"{element} = {terms.operand(self._pick([kind, terms.some_type()]), 2)}")

    def _term(self, terms, kind, fold):
        """One whose place in the order of the threads does not matter."""
        if kind == "float32":
            return f"np.int8({terms.number('int32')})" if fold == "add" else f"{terms.number(kind)} + 0.0"
        return terms.operand(kind, 2)

    def _atomic(self, place):
        terms, array = self._terms(place.scope), self._pick([self.tally, *self.owned])
        if array is self.tally or array.element not in ATOMIC:
            term = self._term(terms, self.tally.element, self._fold)
            self._line(f"lang.atomic_{self._fold}(tally, {terms.index(self.tally)}, {term})")
            return
        fold = "add" if array.element == "float32" else self._pick(["add", "min", "max"])
        old = f"lang.atomic_{fold}({array.name}, {terms.index(array)}, {terms.number(array.element)})"
        self._declare(place, array.element, old)

    def _stray(self, place):
        """An index that may be out of range. Only one line has such, so that the message is certain."""
        self._may_stray, terms = False, self._terms(place.scope)
        at = self._pick([terms.number(self._pick(INTEGERS)), f"{terms.below(7)} - 1"])
        array = self._pick(place.scope.arrays)
        if len(array.shape) == len(array.own):
            self._declare(place, "int32", f"np.int32((3, 1, 4, 1, 5)[{at}])")
            return
        element = f"{array.name}[{tupled([*array.own, *'0' * (len(array.shape) - len(array.own) - 1), at])}]"
        if array in place.scope.writable and self._random.random() < 0.6:
            self._line(f"{element} = 1")
        else:
            self._declare(place, widened(array.element), element)

    @contextmanager
    def _between_barriers(self):
        self._line(self._pick(["lang.barrier()", "wait()"]))
        yield
        self._line("lang.barrier()")

    def _exchange(self, place):
        self._nested_exchanges -= bool(place.depth)
        self._pick([self._share, self._fold_shared, self._peek])(place)

    def _share(self, place):
        terms = self._terms(place.scope)
        value = self._declare(place, kind := widened(self._shared.element), terms.number(kind))
        with self._between_barriers():
            self._line(f"shared[{tupled(self._local)}] = {value}")

    def _fold_shared(self, place):
        if (kind := self._shared.element) not in ATOMIC:
            return self._share(place)
        terms, fold = self._terms(place.scope), self._pick(["add", "min", "max"])
        at, term, takes_part = map(self._name, ("at", "term", "takes_part"))
        values = terms.index(self._shared), self._term(terms, kind, fold), terms.number("bool")
        self._line(f"{at}, {term}, {takes_part} = {', '.join(values)}")
        if kind == "float32":
            with self._between_barriers():
                self._line(f"shared[{tupled(self._local)}] = 3")
        with self._between_barriers(), self._block(f"if {takes_part}"):
            self._line(f"lang.atomic_{fold}(shared, {at}, {term})")

    def _peek(self, place):
        """At what a neighbour in the workgroup has put in an output."""
        array, axes = self._pick(self.owned), zip(self._point, self._local, self._workgroup, strict=True)
        index = [f"{i} - {local} + ({local} + 1) % {side}" for i, local, side in axes]
        index += "0" * (len(array.shape) - len(index))
        with self._between_barriers():
            self._declare(place, widened(array.element), f"{array.name}[{tupled(index)}]")

    def _steering(self, place):
        """The terms that decide a statement, and the place in it."""
        if place.uniform and self._random.random() < 0.7:
            return self._terms(place.uniform), place.inner()
        return self._terms(place.scope), place.inner(uniform=None, jumps=() if place.uniform else place.jumps)

    def _leave(self, place):
        jump = self._pick(place.jumps)
        has_value = jump == "return" and place.result
        self._line(f"return {self._terms(place.scope).number(place.result)}" if has_value else jump)

    def _jump(self, place):
        with self._block(f"if {self._terms(place.uniform or place.scope).condition()}"):
            self._leave(place)

    def _if(self, place):
        terms, inner = self._steering(place)
        heads = ["if", *self._pick([[], ["else"], ["else"], ["elif", "else"]])]
        name, kind, leaving = self._name("v"), terms.some_type(), self._pick([None, None, *heads])
        for head in heads:
            with self._block(head if head == "else" else f"{head} {terms.condition()}"):
                self._body(branch := inner.inner(depth=inner.depth))
                if head == leaving and branch.jumps:
                    self._leave(branch)
                else:
                    self._line(f"{name} = {self._terms(branch.scope).number(kind, 1)}")
        if "else" in heads:  # so each way has given it a value
            place.scope.numbers[name] = kind
            place.scope.variables.append(name)

    def _rounds(self, inner, counters):
        for scope in filter(None, (inner.scope, inner.uniform)):
            scope.numbers |= counters
        self._body(inner.but(jumps=(*inner.jumps, "break", "continue")), 3)

    def _for(self, place):
        (terms, inner), name, kind = self._steering(place), self._name("k"), self._pick(["int32", *INTEGERS])
        few, start = f"np.{kind}({terms.below(5)})", self._name("start")
        step = self._pick(
            ["1", "2", "3", *["-1", "-2", f"np.{kind}({terms.below(5)}) - 2"] * (kind[0] == "i")]
        )
        constant = self._pick(["3", "1, 6, 2", "2, -3, -2", "0", "2**31 - 4, 2**31 - 1, 2"])
        bounds = self._pick([constant, few, f"{start}, {start} + {few} * ({step}), {step}"])
        if start in bounds:  # anywhere, but not so near an end of its type that the stop wraps
            self._line(f"{start} = {terms.number(kind)}")
            self._line(f"{start} = 5 if {start} - 12 > {start} or {start} + 12 < {start} else {start}")
        with self._block(f"for {name} in range({bounds})"):
            self._rounds(inner, {name: "int32" if bounds == constant else kind})

    def _while(self, place):
        (terms, inner), name = self._steering(place), self._name("n")
        self._line(f"{name} = 0")
        limit = f"{name} < np.int32({terms.below(5)})"
        head = self._pick([limit, f"{name} < 3 and ({terms.condition()})", "True"])
        with self._block(f"while {head}"):
            if head == "True":
                with self._block(f"if not {limit}"):
                    self._line("break")
            self._line(f"{name} += 1")
            self._rounds(inner, {f"np.int32({name})": "int32"})

    def _unroll(self, place):
        inner, name = self._steering(place)[1], self._name("u")
        if place.depth and inner.uniform:  # its barriers would be repeated
            inner = inner.but(uniform=None, jumps=())
        inner.scope.literals.append(name)
        with self._block(f"for {name} in {self._pick(['lang.unroll(range(2))', 'lang.unroll((4, 0, 1))'])}"):
            self._rounds(inner.but(depth=max(inner.depth, _DEEPEST - 1)), {})
