"""Every backend answers random calls as `reference` does."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import strategies
from tests.calls import cross_check
from tests.strategies import examples, in_either_layout

pytestmark = pytest.mark.exhaustive


@examples(16)
@given(case=in_either_layout(strategies.pools()))
def test_pooling(variant, case):
    cross_check(case, variant)


@examples(10)
@given(case=in_either_layout(strategies.convolutions()), constant=st.booleans())
def test_conv(variant, case, constant):
    cross_check(case.with_constants() if constant else case, variant)


@examples(12)
@given(case=strategies.matmuls(), constant=st.booleans())
def test_matmul(variant, case, constant):
    cross_check(case.with_constants() if constant else case, variant)


@examples(30)
@given(case=strategies.slices())
def test_slice(variant, case):
    cross_check(case, variant)


@examples(16)
@given(case=strategies.pads())
def test_pad(variant, case):
    cross_check(case, variant)


@examples(16)
@given(case=strategies.broadcasts())
def test_broadcasting(variant, case):
    cross_check(case, variant)
