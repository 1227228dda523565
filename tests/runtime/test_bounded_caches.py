"""However many plans, shapes and calls there have been, only so many stay alive."""

import gc
import inspect

import numpy as np

import crosskern as ck
from crosskern.api.calls import _MOST_SHORTCUTS, MOST_CALLS
from crosskern.runtime.executor import MOST_PLANS
from crosskern.runtime.plan import Plan
from crosskern.runtime.segments import MOST_SHAPES, Binding
from tests.plans import recorded_plans


def alive(kind):
    gc.collect()
    return sum(type(thing) is kind for thing in gc.get_objects())


def test_a_model_keeps_its_latest_plans(monkeypatch):
    model, before = ck.compile(lambda x: -x, backend="reference"), alive(Plan)
    inputs = [np.ones([1] * rank) for rank in range(3 * MOST_PLANS)]  # each rank needs a plan
    assert all(model(x) == -1 for x in inputs)
    assert alive(Plan) - before == MOST_PLANS
    compiled = recorded_plans(monkeypatch)
    assert all(model(x) == -1 for x in inputs[-MOST_PLANS:]) and not compiled


def test_a_plan_keeps_only_so_many_shapes():
    model, before = ck.compile(lambda x: -x, backend="reference"), alive(Binding)
    for size in range(2, 3 * MOST_SHAPES):
        assert model(np.ones(size)).sum() == -size
    assert alive(Binding) - before == 1 + MOST_SHAPES  # the first shape has a plan of its own


def test_only_so_many_operator_calls_stay_compiled():
    def call(sizes):
        for size in sizes:
            assert ck.ops.neg(np.ones(size), backend="reference").sum() == -size

    call(range(MOST_CALLS))  # which puts out what other tests have left
    plans = alive(Plan)
    call(range(MOST_CALLS, 3 * MOST_CALLS))
    assert alive(Plan) == plans
    assert len(inspect.getclosurevars(ck.ops.neg).nonlocals["shortcuts"]) <= _MOST_SHORTCUTS
