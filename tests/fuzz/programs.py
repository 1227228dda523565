"""A random kernel for each seed, of which each backend must give the bits that `reference` does.

`python -m tests.fuzz.programs SEED` prints one.
"""

import linecache
import math
import sys
from random import Random
from unittest.mock import patch

import numpy as np

import crosskern as ck
from crosskern.reference.numbers import Scalar
from tests.fuzz.statements import Program
from tests.fuzz.terms import ELEMENTS, TYPES, Array, edges
from tests.fuzz.workers import FAULT, next_turn

GRIDS = (), (1,), (7,), (16,), (37,), (70,), (3, 5), (2, 17), (9, 1), (2, 3, 4), (2, 1, 9)
WORKGROUPS = (), (1,), (3,), (8,), (19,), (33,), (2, 2), (3, 5), (5, 1), (2, 16), (2, 3, 2), (1, 2, 9)
SHAPES = (), (1,), (11,), (4, 6), (2, 3, 5)
# How to lay out an array, and how a compiled function gets a view of the first array back from that.
LAYOUTS = [
    (lambda x: x, lambda x: x),
    (lambda x: x.T, lambda x: x.T),
    (lambda x: x[::-1], lambda x: x[::-1]),
    (lambda x: np.stack([np.zeros_like(x), x], -1), lambda x: x[..., 1]),
]


def elements(random, element, shape):
    def one():
        if element == "bool" or random.random() < 0.3:
            return random.choice(edges(element))
        if element.startswith("float"):
            return random.uniform(-9, 9)
        limits = np.iinfo(element)
        return random.randint(*random.choice([(max(limits.min, -9), 9), (limits.min, limits.max)]))

    with np.errstate(over="ignore"):
        return np.array([one() for _ in range(math.prod(shape))], element).reshape(shape)


def kernel_of(text, file):
    linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    exec(compile(text, file, "exec"), names := {})
    return ck.kernel(names["program"])


class Case:
    def __init__(self, seed):
        random = Random(seed)
        workgroup = random.choice(WORKGROUPS) if random.random() < 0.45 else None
        grid = random.choice(GRIDS)
        if workgroup is not None:
            grid = tuple(side * random.randint(1, 2) for side in workgroup)
        inputs = [
            Array(f"x{n}", random.choice(ELEMENTS + TYPES), random.choice([grid, random.choice(SHAPES)]))
            for n in range(3)
        ]
        scalars = {f"s{n}": random.choice(TYPES) for n in range(2)}
        program = Program(random, grid, workgroup, inputs, scalars)
        observed = (*grid, program.slots)
        self.outputs = [*program.owned, program.tally]
        self.outputs += [Array("floats", "float32", observed), Array("wholes", "int64", observed)]
        self.text, self._file = program.text, f"<program {seed}>"
        self._inputs = [elements(random, array.element, array.shape) for array in inputs]
        self._layouts = [random.choice(LAYOUTS) if array.shape else LAYOUTS[0] for array in inputs]
        self._is_compiled = random.random() < 0.3
        self._keywords = {name: elements(random, kind, ())[()] for name, kind in scalars.items()}
        self._keywords |= {"c": random.randint(0, 5), "grid": grid, "workgroup": workgroup}
        self._keywords["out"] = [ck.Spec(array.shape, array.element) for array in self.outputs]

    def outcome(self, backend):
        """Its outputs, or the message about an index out of range."""
        kernel = kernel_of(self.text, self._file)

        def strided(x0, x1, x2):
            views = (view(x) for x, (_, view) in zip((x0, x1, x2), self._layouts, strict=True))
            return kernel(*views, **self._keywords)

        try:
            if self._is_compiled:
                laid_out = (lay(x).copy() for x, (lay, _) in zip(self._inputs, self._layouts, strict=True))
                return list(map(np.asarray, ck.compile(strided, backend=backend)(*laid_out)))
            return list(map(np.asarray, kernel(*self._inputs, **self._keywords, backend=backend)))
        except ck.InvalidArgument as error:
            if "an index is out of range" not in str(error):
                raise
            return str(error)

    def difference(self, found, expected):
        if isinstance(found, str) or isinstance(expected, str):
            found, expected = (each if isinstance(each, str) else "no error" for each in (found, expected))
            return None if found == expected else f"{found}; expected {expected}"
        for array, actual, wanted in zip(self.outputs, found, expected, strict=True):
            is_same = (actual == wanted) & (np.signbit(actual) == np.signbit(wanted))
            for at in map(tuple, np.argwhere(~(is_same | (np.isnan(actual) & np.isnan(wanted)))).tolist()):
                return f"{array.name}{list(at)} is {actual[at]!r}; expected {wanted[at]!r}"
        return None


def watched(case):
    """Its outcome on `reference`, and whether that met a subnormal float32, which a GPU may flush."""
    met, apply, least = [], Scalar.apply, np.finfo("float32").tiny

    def noting(*arguments):
        result = apply(*arguments)
        met.append(result.dtype == "float32" and 0 < abs(result.value) < least)
        return result

    with patch.object(Scalar, "apply", noting):
        return case.outcome("reference"), any(met)


def trial(seed, backends):
    """Returns "ran", "refused" if a GPU differs where it may have flushed a subnormal, or what is wrong."""
    case, verdict = Case(seed), "ran"
    expected, may_flush = watched(case)
    for backend in backends:
        next_turn()
        if problem := case.difference(case.outcome(backend), expected):
            if backend == "cpu" or not may_flush:
                return f"{FAULT}on {backend}, {problem}"
            verdict = "refused"
    return verdict


if __name__ == "__main__":
    print(Case(int(sys.argv[1])).text)
