"""A quick share of the random kernels of `make fuzz`."""

import pytest

from tests.fuzz.programs import trial


@pytest.mark.parametrize("seed", range(6))
def test_a_random_kernel_gives_the_bits_of_reference(seed, compiling_backend):
    assert trial(seed, [compiling_backend]) == "ran"
