"""A plan that was made at one shape gives, at others, the answer or the refusal of a call at that shape."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import crosskern as ck
from tests import strategies
from tests.arrays import assert_close, values
from tests.strategies import examples, in_either_layout, integers

calls = dict(
    case=st.one_of(
        in_either_layout(strategies.pools() | strategies.convolutions()),
        strategies.matmuls(),
        strategies.slices(),
        strategies.pads(),
    ),
    changes=st.lists(integers(-4, 4, 5), min_size=4, max_size=4),
)


def check_shapes(backend, case, changes):
    first, *rest = case.inputs
    function = getattr(ck.ops, case.operator)
    model = ck.compile(lambda x: function(x, *rest, **case.attributes), backend=backend)
    for change in (0,) * 5, *changes:
        shape = np.maximum(np.add(first.shape, change[: first.ndim]), 0)
        if case.operator in ("conv", "matmul"):  # the weights decide the axis that is summed over
            axis = 1 if case.operator == "conv" and "layout" not in case.attributes else -1
            shape[axis] = first.shape[axis]
        x = values(*shape)
        try:
            expected = function(x, *rest, **case.attributes, backend="reference")
        except ck.InvalidArgument:
            with pytest.raises(ck.InvalidArgument):
                model(x)
        else:
            assert_close(model(x), expected)


@examples(200)
@given(**calls)
def test_definitions_and_passes(optimising_reference, case, changes):
    check_shapes(optimising_reference, case, changes)


@examples(10)
@given(**calls)
def test_kernels(variant, case, changes):
    check_shapes(variant, case, changes)
