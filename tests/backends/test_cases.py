"""Every backend answers the case list as `reference` does, through its general and its tuned kernels."""

import pytest

from crosskern.definitions.families import OPERATORS
from tests.calls import cross_check
from tests.cases import CASES


def is_wide(case):
    return bool(case.types & {"int64", "uint64"})


def stresses_baseline(case):
    """Whether it needs a type that such a device lacks, many bindings, workgroup memory or wide indices."""
    if is_wide(case):
        return True
    heavy = case.operator in ("matmul", "softmax", "reduce_sum", "neg", "pad", "range") or case.folded
    return heavy or "float16" in case.types or len(case.inputs) > 4 or "return_indices" in case.attributes


def test_the_cases_cover_every_operator():
    assert {case.operator for case in CASES} == {operator.name for operator in OPERATORS.values()}


@pytest.mark.parametrize("case", CASES, ids=repr)
def test_case(case, variant):
    cross_check(case, variant)


@pytest.mark.parametrize("case", [case for case in CASES if stresses_baseline(case)], ids=repr)
def test_case_on_the_least_device(case, baseline):
    cross_check(case, baseline)
