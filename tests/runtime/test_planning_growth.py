"""Loading and planning stay in proportion to the model. Calls are counted, since times are not steady."""

import cProfile

import pytest

import crosskern as ck
from bench.planning import GRAPHS, sample

pytestmark = pytest.mark.exhaustive


def calls(name, count):
    """Once the kernels are compiled."""
    model, feeds = sample(GRAPHS[name](count))
    ck.load(model, backend="cpu").run(feeds)
    with cProfile.Profile() as profile:
        ck.load(model, backend="cpu").run(feeds)
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.parametrize("name", GRAPHS)
def test_five_times_the_size_takes_at_most_six_times_the_work(name):
    assert calls(name, 200) <= 6 * calls(name, 40)


def test_a_long_sum_takes_about_the_work_of_a_concat():
    assert calls("Sum of many inputs", 300) <= 3 * calls("Concat of many free sizes", 300)
