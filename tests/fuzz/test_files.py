"""A short run of the file mutator; `make fuzz` makes a long one."""

import os
import sys
from functools import partial

import numpy as np
import pytest

from tests.fuzz import files, mutants, workers
from tests.fuzz.workers import FAULT, outcomes
from tests.models import model, node

pytestmark = pytest.mark.exhaustive


def test_the_originals_run():
    assert {files.refusal(proto, "reference") for proto in mutants.originals()} == {None}


def assert_some_run_and_the_rest_are_refused(found):
    assert {seed: outcome for seed, outcome in found.items() if outcome.startswith(FAULT)} == {}
    assert set(found.values()) == {"ran", "refused"}


def test_a_mutant_runs_or_is_refused():
    assert_some_run_and_the_rest_are_refused(dict(outcomes(partial(files.trial, backends=[]), range(400))))


def test_a_backend_treats_mutants_as_reference_does(compiling_backend):
    trial = partial(files.trial, backends=[compiling_backend])
    assert_some_run_and_the_rest_are_refused(dict(outcomes(trial, range(40))))


def test_mutants_with_external_data_both_run_and_are_refused(tmp_path):
    found = {}
    for seed in range(100):
        (folder := tmp_path / str(seed)).mkdir()
        path = mutants.write_mutant(seed, folder)
        if (folder / mutants.DATA).exists():
            found[seed] = files.outcome(path, [])
    assert_some_run_and_the_rest_are_refused(found)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux caps memory")
def test_a_file_past_the_cap_reaches_no_other_backend_and_the_cap_is_lifted():
    import resource

    limits, sizes = resource.getrlimit(resource.RLIMIT_DATA), {"n": [files.MOST_BYTES // 2]}
    huge = model([node("Expand", "x n", "y")], {"x": np.ones(1, "float32")}, constants=sizes)
    assert files.outcome(huge, ["none such"]) == "refused"
    assert resource.getrlimit(resource.RLIMIT_DATA) == limits


def _failing(seed):
    return str(1 // (seed - 1)) if seed else os._exit(1)


@pytest.mark.parametrize("count", [1, 2])
def test_a_crash_or_an_exception_costs_one_trial(count):
    crash, exception, fine = dict(outcomes(_failing, range(3), count)).values()
    assert crash.startswith(FAULT + "it crashed")
    assert exception.startswith(FAULT) and "ZeroDivisionError" in exception
    assert fine == "1"


def _process(seed):
    return os.getpid()


def test_workers_are_recycled(monkeypatch):
    monkeypatch.setattr(workers, "TRIALS_PER_WORKER", 2)
    first, second, third = dict(outcomes(_process, range(3))).values()
    assert first == second != third
