"""Products with packed weights, and Maps that share a dispatch."""

import numpy as np
import pytest

import crosskern as ck
from crosskern import ops
from crosskern.gpu import tiles
from crosskern.gpu.planning import low_bits
from crosskern.gpu.planning.bundles import bundled
from crosskern.ir.dtypes import FLOAT32
from crosskern.ir.expressions import operand
from crosskern.ir.graph import Graph, Node
from crosskern.ir.primitives import Map
from crosskern.ir.views import View
from tests import variants
from tests.arrays import assert_equal, integers
from tests.cases.low_bits import weights


def product(backend, depth, columns):
    operands, attributes = weights(depth, columns)
    return ck.compile(lambda x: ops.matmul_nbits(x, *operands, **attributes), backend=backend)


def test_the_rows_choose_the_kernel():
    actual, expected = (product(name, 576, 960) for name in ("webgpu", "reference"))
    for rows, kernel in (1, "quantized_rows"), (7, "quantized_rows"), (9, "tiled_quantized_product"):
        assert_equal(actual(x := integers(rows, 576)), expected(x))
        assert kernel in actual.explain({"x": x})


def test_weights_may_be_larger_than_a_buffer():
    x = integers(1, 96)
    actual, expected = (
        product(name, 96, 41) for name in (variants.with_limit("webgpu", 1024, "tuned"), "reference")
    )
    assert_equal(actual(x), expected(x))


@pytest.mark.parametrize(
    ("steps", "shared", "dispatches"),
    [
        (["ab", "ac", "de"], "", 1),
        (["ab", "bc"], "", 2),
        (["ab", "cd"], "ad", 2),
        (["ab", "ac"], "bc", 2),
        (["ab", "cd", "ef", "gh", "ij"], "", 2),
    ],
    ids=["apart", "one reads the other", "one overwrites what is read", "one slot", "too many bindings"],
)
def test_maps_share_a_dispatch_only_if_their_memory_is_apart(steps, shared, dispatches):
    views = {name: View.new([8], FLOAT32) for name in "".join(steps)}
    nodes = [Node(Map(-operand(0, FLOAT32)), (views[read],), views[written], ()) for read, written in steps]
    slots = [tuple(views[name].buffer for name in slot) for slot in (shared, *(set(views) - set(shared)))]
    assert len(bundled(Graph((), (), tuple(nodes), tuple(slots))).nodes) == dispatches


def test_codes_past_the_depth_do_not_overflow_on_matrix_units(monkeypatch):
    monkeypatch.setattr(low_bits, "tiles_within", lambda *_: (tiles.MatrixTile(32, 32, 16, 32, 32, 64, 2),))
    codes, scales = np.zeros((4, 1, 32), "uint8"), np.full((4, 1), 1024, "float16")
    codes[..., :24] = 129
    model = ck.compile(
        lambda x: ops.matmul_nbits(x, codes, scales, k=24, n=4, bits=8, block_size=32),
        backend=variants.register("webgpu-matrices"),
    )
    x = np.ones((12, 24), "float16")
    assert_equal(model(x), np.full((12, 4), 24 * 1024, "float16"))
    assert "matrix_quantized" in model.explain({"x": x})
