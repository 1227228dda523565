"""No shader needs its compiler to keep an infinity or a NaN, in a constant or in a comparison."""

import re
from dataclasses import replace

import numpy as np
import pytest

import crosskern as ck
from crosskern import ops
from crosskern.runtime import selection
from crosskern_webgpu.printer import Wgsl
from tests import variants
from tests.arrays import assert_close, floats, values
from tests.calls import cross_check
from tests.cases import CASES
from tests.finite_math import FiniteDevice

# These make infinities of their own, as masks, paddings or a maximum's start.
MASKING = {
    "attention",
    "max_pool",
    "global_max_pool",
    "softmax",
    "log_softmax",
    "reduce_max",
    "argmax",
    "topk",
}


def meets_infinities(case):
    arrays = [x for x in case.inputs if isinstance(x, np.ndarray) and x.dtype.kind == "f"]
    is_masking = case.operator in MASKING and "float32" in case.types
    return "float64" not in case.types and (is_masking or not all(np.isfinite(x).all() for x in arrays))


@pytest.fixture
def finite():
    return variants.register(variants.FINITE)


@pytest.mark.exhaustive
@pytest.mark.parametrize("case", [case for case in CASES if meets_infinities(case)], ids=repr)
def test_case(case, finite):
    cross_check(case, finite)


def causal(q, k, v, mask):
    return ops.attention(q, k, v, mask, is_causal=True)


def attention_inputs():
    """One query has no key at all, and one has a score that is NaN."""
    mask = values(70, 70)
    mask[3], mask[50, :40], mask[60, 2] = -np.inf, -np.inf, np.nan
    return *(values(1, 2, 70, 16, seed=seed) for seed in range(3)), mask


def test_fused_attention(finite):
    expected = ck.compile(causal, backend="reference")(*attention_inputs())
    assert_close(ck.compile(causal, backend=finite)(*attention_inputs()), expected, scale=10)


@pytest.mark.parametrize(
    ("right", "wrong", "function", "inputs"),
    [
        (r"equal_f32\((peak_\d+), (float_of\(\w+\(\w+\)\))\)", r"\1 == \2", causal, attention_inputs()),
        (r"hidden\(0xff800000u\)", "0xff800000u", lambda x: ops.reduce_max(x), [floats([-1, -2])]),
        (r"return magnitude_bits\(x\) > 0x7f800000u", "return !(x == x)", ops.isnan, [floats([np.nan])]),
    ],
    ids=["a comparison", "a constant", "a test for NaN"],
)
def test_a_shader_that_needs_them_fails_here(right, wrong, function, inputs, monkeypatch):
    usual = selection.named("webgpu")
    device, source = FiniteDevice(usual.gpu.adapter), Wgsl.source
    monkeypatch.setattr(Wgsl, "source", lambda printer: re.sub(right, wrong, source(printer)))
    monkeypatch.setitem(selection.found, "planted", [replace(usual, gpu=device, tuning="tuned")])
    found, expected = (ck.compile(function, backend=name)(*inputs) for name in ("planted", "reference"))
    with pytest.raises(AssertionError):
        assert_close(found, expected, scale=10)
