"""A quick share of the random graphs of `make fuzz`."""

import pytest

import crosskern as ck
from tests.fuzz.graphs import trial

pytestmark = pytest.mark.exhaustive

# A pole, a sign at a near tie, x - x, a cast after a folded scale, and float16 that fusion does not round.
DELICATE = 810, 2741, 1305, 2522, 108, 806, 1843


@pytest.mark.parametrize("seed", [*range(20), *DELICATE])
def test_no_step_or_pass_is_wrong(seed):
    backends = [info.name for info in ck.backends() if info.name != "reference" and ":" not in info.name]
    assert trial(seed, backends) == "ran"
