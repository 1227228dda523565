"""A quick share of the graphs of shape arithmetic of `make fuzz`."""

import pytest

from tests.fuzz.shapes import trial
from tests.variants import COMPILING

pytestmark = pytest.mark.exhaustive


@pytest.mark.parametrize("seed", range(100))
def test_each_shape_gives_onnx_runtimes_result(seed, optimising_reference):
    assert trial(seed, [optimising_reference, *COMPILING * (seed < 4)]) == "ran"
