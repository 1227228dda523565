"""The guards catch the faults that they are there for."""

from dataclasses import replace

import numpy as np
import pytest

import crosskern as ck
from crosskern.runtime import selection


def test_a_variant_is_forced_to_its_kind_of_kernel(variant):
    backend = selection.named(variant).inner
    assert backend.tunes(1) == backend.tunes(2**30) == variant.endswith("tuned")


def plant(monkeypatch, variant, fault):
    """Make the variant run `fault(node)` in place of each node."""
    backend = selection.named(variant)
    monkeypatch.setattr(backend, "lower", lambda node, fast: backend.inner.lower(fault(node), fast))


def one_too_far(node):
    return replace(node, output=replace(node.output, offset=node.output.offset + 1))


def one_short(node):
    *operands, output = (view.narrow(0, 0, view.shape[0] - 1) for view in (*node.operands, node.output))
    return replace(node, operands=tuple(operands), output=output)


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_a_write_past_an_output_fails(monkeypatch, variant, dtype):
    plant(monkeypatch, variant, one_too_far)
    with pytest.raises(AssertionError, match="neg wrote past its buffer"):
        ck.compile(lambda x: -x, backend=variant)(np.ones(8, dtype))


def test_a_write_past_an_intermediate_fails(monkeypatch, variant):
    plant(monkeypatch, variant, lambda node: one_too_far(node) if node.origins == ("neg",) else node)
    with pytest.raises(AssertionError, match="neg wrote past its buffer"):
        ck.compile(lambda x: (-x)[::2], backend=variant)(np.ones(8, np.float32))


@pytest.mark.parametrize(("dtype", "poison"), [("float32", np.nan), ("int8", 0x5B)])
def test_an_element_never_written_is_poison(monkeypatch, variant, dtype, poison):
    plant(monkeypatch, variant, one_short)
    y = ck.compile(lambda x: -x, backend=variant)(np.ones(4, dtype))
    np.testing.assert_array_equal(y, [-1, -1, -1, poison])
