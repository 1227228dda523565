"""The longest kernels that ordinary models make, which is where a compiler gives up or takes too long."""

import numpy as np
import pytest

import crosskern as ck
from crosskern import ops
from crosskern.gpu import tiles
from crosskern.gpu.planning import low_bits, products
from crosskern.runtime import selection
from tests.arrays import values
from tests.cases.low_bits import weights
from tests.gpu import test_attention as attention


def assert_agrees(function, *inputs):
    """Step by step, since float16 is rounded in fewer places once it is fused."""
    report = ck.check(function, list(inputs), backends=["webgpu"])
    assert report.ok, report


@pytest.fixture(autouse=True)
def tuned(monkeypatch):
    monkeypatch.setattr(selection.named("webgpu"), "tuning", "tuned")


@pytest.mark.parametrize("tile", tiles.TILES, ids=lambda tile: f"{tile.rows}x{tile.columns}x{tile.threads}")
def test_webgpu_has_every_tile_with_a_long_epilogue(tile, monkeypatch):
    monkeypatch.setattr(products, "tiles_within", lambda *_: (tile,))
    w, bias = values(36, 12, 3, 3) / 8, values(36)
    assert_agrees(
        lambda x, r: ops.gelu(ops.conv(x, w, bias, pads=1)) + r, values(2, 12, 9, 7), values(2, 36, 9, 7)
    )
    halves = (values(*shape, dtype="float16") for shape in [(37, 45), (45, 35), (35,)])
    assert_agrees(lambda a, b, c: ops.mish(a @ b + c), *halves)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_webgpu_has_attention_with_heads_in_registers(dtype):
    q, k, v = (values(1, 2, 70, 64, dtype=dtype, seed=seed) for seed in range(3))
    mask = values(70, 70, dtype=dtype)
    assert_agrees(lambda q, k, v, m: ops.attention(q, k, v, m, is_causal=True, softcap=9.0), q, k, v, mask)


@pytest.mark.parametrize("form", [(2, 256, 256, "float16"), (6, 64, 64, "float32"), (6, 255, 201, "float32")])
def test_webgpu_has_attention_for_wide_heads_and_for_decoding(form):
    attention.assert_one_plan_serves_every_length("webgpu", *form)


@pytest.mark.parametrize("keys", [20, 300, 600], ids=["tiled", "decoding", "in parts"])
@pytest.mark.parametrize(
    "function",
    [
        attention.without_nan,
        lambda q, k, v, mask: ops.softmax(q @ ops.transpose(k) + mask) @ v,
        lambda q, k, v, mask: ops.attention(q[None, None], k[None, None], v[None, None], mask, softcap=9.0),
    ],
    ids=["nan", "none", "masked"],
)
def test_webgpu_has_attention_with_scores_that_are_not_finite(function, keys):
    attention.assert_right_where_scores_are_not_finite("webgpu", function, keys)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize(("rows", "tile"), [(1, None), (3, None), *((70, tile) for tile in low_bits.TILES)])
def test_webgpu_has_every_product_with_packed_weights(bits, rows, tile, monkeypatch):
    monkeypatch.setattr(low_bits, "TILES", (tile,) if tile else low_bits.TILES)
    operands, attributes = weights(201, 133, bits, 64, "packed", "float16")
    x = values(rows, 201, dtype="float16")
    assert_agrees(lambda x: ops.gelu(ops.matmul_nbits(x, *operands, **attributes)), x)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("strides", [1, 2])
def test_webgpu_has_the_largest_unrolled_windows(dtype, strides):
    x, w = values(2, 13, 11, 8, dtype=dtype), values(8, 1, 5, 5, dtype=dtype) / 8
    options = {"strides": strides, "pads": 2, "layout": "NHWC"}
    assert_agrees(lambda x: ops.gelu(ops.conv(x, w, group=8, **options)), x)
    assert_agrees(lambda x: ops.gelu(ops.conv(x, w[..., :3, :3], group=8, **options)), x)
    assert_agrees(lambda x: ops.max_pool(x, kernel_shape=3, **options), x)
    assert_agrees(lambda x: ops.max_pool(x, kernel_shape=5, **options), x)
    assert_agrees(lambda x: ops.lp_pool(x, kernel_shape=5, p=3, **options), x)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_webgpu_has_long_expressions(dtype):
    x = values(40, 64, dtype=dtype)
    assert_agrees(lambda x: ops.sin(x) * ops.cos(x * 3) + ops.pow(ops.softplus(x), x), x)
    assert_agrees(lambda x: ops.transpose(ops.sin(x) * ops.gelu(x)), x)
    assert_agrees(lambda x: ops.gelu(ops.layer_normalization(ops.gelu(x), values(64, dtype=dtype))), x)
    assert_agrees(lambda x: ops.log_softmax(ops.tanh(x), axis=0), x)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_webgpu_has_chains_as_long_as_fusion_allows(dtype):
    def chain(x, *functions):
        for function in functions * 16:
            x = function(x)
        return x

    x = values(40, 64, dtype=dtype)
    assert_agrees(lambda x: chain(x, ops.sin, ops.tanh), x)
    assert_agrees(lambda x: chain(x @ ops.transpose(x), ops.gelu, ops.sigmoid), x)
    assert_agrees(lambda x: chain(ops.sigmoid(x), lambda y: ops.pow(y, ops.sigmoid(y))), x)


def test_webgpu_has_a_sorting_network_as_long_as_fusion_allows():
    def median(x):
        wires = [x[i : i + 36, j : j + 60] for i in range(4) for j in range(4)]
        for turn in range(len(wires)):
            for n in range(turn % 2, len(wires) - 1, 2):
                wires[n : n + 2] = ops.min(*wires[n : n + 2]), ops.max(*wires[n : n + 2])
        return wires[len(wires) // 2]

    assert_agrees(median, values(40, 64))


def test_webgpu_has_long_expressions_of_integers():
    x = values(40, 64, dtype="int64")
    assert_agrees(lambda x: ops.mod(ops.div(x, 77), np.int64(2**40 + 1)) * x, x)
    assert_agrees(lambda x: ops.quantize_linear(x, np.float32(0.01), np.int8(3)), values(40, 64))
