"""The cases again, with free dimensions and with strided operands, against a plain call on `reference`."""

from dataclasses import replace
from inspect import Parameter, Signature

import numpy as np
import pytest

import crosskern as ck
from crosskern import ops
from crosskern.api.function import Function
from crosskern.definitions.families import OPERATORS
from crosskern.definitions.parameters import Takes
from tests.arrays import assert_close
from tests.cases import CASES

pytestmark = pytest.mark.exhaustive

BY_NAME = {operator.name: operator for operator in OPERATORS.values()}
MOST_ELEMENTS = 3000


def operands(case):
    """The arrays that are no static inputs, by their place among the inputs."""
    operator = BY_NAME[case.operator]
    kinds = [parameter.kind for parameter in operator.parameters.values()]
    arrays = {place: x for place, x in enumerate(case.inputs) if isinstance(x, np.ndarray)}
    return {place: x for place, x in arrays.items() if operator.variadic or isinstance(kinds[place], Takes)}


def distinct(cases):
    """The first small case with each set of attributes and ranks. The others try types and kernels."""
    found = {}
    for case in cases:
        arrays = operands(case).values()
        if 0 < sum(x.size for x in arrays) <= MOST_ELEMENTS:
            found.setdefault((case.operator, *case.attributes, *(x.ndim for x in arrays)), case)
    return [replace(case, folded=False) for case in found.values()]


def applied(case, given, backend=None):
    inputs = tuple(given.get(place, x) for place, x in enumerate(case.inputs))
    return replace(case, inputs=inputs).on(backend)


def compiled(case, places, backend, prepare=lambda place, tensor: tensor):
    """The case, as a function of the operands in those places. The others are constants."""

    def function(*tensors):
        return applied(case, {p: prepare(p, tensor) for p, tensor in zip(places, tensors, strict=True)})

    parameters = [Parameter(f"x{place}", Parameter.POSITIONAL_ONLY) for place in places]
    function.__signature__ = Signature(parameters)
    return ck.compile(function, backend=backend)


def check(model, feeds, case, given):
    try:
        expected = applied(case, given, "reference")
    except ck.Error as refusal:
        with pytest.raises(type(refusal)):
            model(*feeds)
    else:
        assert_close(model(*feeds), expected, scale=10)


def at_other_sizes(arrays):
    """The arrays, and then with all axes of one size changed together, which mostly keeps a call valid."""
    yield arrays
    for old in sorted({size for x in arrays.values() for size in x.shape}):
        for new in {0, 1, old + 1} - {old}:
            yield {
                p: np.resize(x, [new if size == old else size for size in x.shape]) for p, x in arrays.items()
            }


def all_free(function, values):
    return [[f"{n}.{axis}" for axis in range(x.ndim)] for n, x in enumerate(values)]


@pytest.mark.parametrize("case", distinct(CASES), ids=repr)
def test_free_dimensions(case, optimising_reference, monkeypatch):
    monkeypatch.setattr(Function, "generalise", all_free)
    arrays = operands(case)
    for fed in [arrays] if len(arrays) == 1 else [arrays, dict([next(iter(arrays.items()))])]:
        model = compiled(case, list(fed), optimising_reference)
        for given in at_other_sizes(fed):
            check(model, given.values(), case, given)


# Each gives an array to feed, and how a graph makes a view of it with the shape of `x`.
def transposed(x):
    return x.T.copy(), ops.transpose


def reversed_(x):
    return np.flip(x).copy(), lambda tensor: tensor[(slice(None, None, -1),) * x.ndim]


def sliced(x):
    return np.pad(x, 1).repeat(2, -1), lambda tensor: tensor[(slice(1, -1),) * (x.ndim - 1)][..., 2:-2:2]


def broadcast(x):
    return x[:1], lambda tensor: ops.expand(tensor, x.shape)


@pytest.mark.parametrize("case", distinct(CASES), ids=repr)
def test_strided_operands(case, optimising_reference):
    arrays = {place: x for place, x in operands(case).items() if x.ndim}
    for arrange in transposed, reversed_, sliced, broadcast:
        stored, views = ({place: arrange(x)[part] for place, x in arrays.items()} for part in (0, 1))
        model = compiled(
            case, list(arrays), optimising_reference, lambda p, tensor, views=views: views[p](tensor)
        )
        given = (
            arrays
            if arrange is not broadcast
            else {p: np.resize(stored[p], x.shape) for p, x in arrays.items()}
        )
        check(model, stored.values(), case, given)
