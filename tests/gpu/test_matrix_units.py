"""The float16 kernels for matrix units. A device that has none runs their plain form."""

from dataclasses import replace

import numpy as np
import pytest

import crosskern as ck
from crosskern import ops
from crosskern.gpu import tiles
from crosskern.gpu.planning import low_bits, products
from crosskern.runtime import selection
from tests import variants
from tests.arrays import assert_close, assert_equal, integers, values
from tests.cases.low_bits import weights
from tests.gpu.test_attention import loaded, problem, without_nan


@pytest.fixture
def units():
    if "opencl" not in variants.GPUS:
        pytest.skip("it needs opencl, which CROSSKERN_TEST_GPUS leaves out")
    return variants.register("opencl-matrices")


def halves(*shape):
    return integers(*shape).astype("float16")


def both(function, backend, *inputs, kernel):
    """What the backend and `reference` make of it."""
    model = ck.compile(function, backend=backend)
    assert kernel in model.explain(dict(zip(model.inputs, inputs, strict=True)))
    return model(*inputs), ck.compile(function, backend="reference")(*inputs)


def name(tile):
    return f"opencl-{tile.rows}x{tile.columns}x{tile.depth}"


@pytest.mark.parametrize("tile", tiles.MATRIX_TILES, ids=name)
def test_every_tile_is_right(units, tile, monkeypatch):
    monkeypatch.setattr(products, "tiles_within", lambda *_: (tile,))

    def two(x, w, a, b, c):
        return ops.relu(ops.conv(x, w, pads=1, strides=(1, 2), group=2)), ops.matmul(a, b) + c

    inputs = (
        halves(2, 24, 9, 15),
        halves(264, 12, 3, 3),
        halves(2, 131, 533),
        halves(2, 533, 267),
        halves(267),
    )
    assert_equal(*both(two, units, *inputs, kernel="matrix_product"))


def test_the_plain_form_is_also_wgsl(monkeypatch):
    monkeypatch.setattr(products, "tiles_within", lambda *_: (tiles.MatrixTile(32, 32, 16, 16, 32, 128, 3),))
    inputs = halves(37, 72), halves(72, 40)
    assert_equal(
        *both(lambda a, b: a @ b, variants.register("webgpu-matrices"), *inputs, kernel="matrix_product")
    )


def test_sums_are_float32_and_nothing_leaks_from_beside_an_operand(units):
    a, b = np.full((17, 4104), np.nan, "float16"), np.full((4104, 24), np.inf, "float16")
    a[:, :4096], b[:4096, :19] = 1, 1
    actual, _ = both(lambda a, b: a[:, :4096] @ b[:4096, :19], units, a, b, kernel="matrix_product")
    assert_equal(actual, np.full((17, 19), 4096, "float16"))


def test_float32_stays_off_them(units):
    assert_equal(*both(lambda a: a @ a, units, integers(16, 16), kernel="tiled_product"))


def assert_unpacks(units, rows, depth, columns, **form):
    operands, attributes = weights(depth, columns, dtype="float16", **form)

    def product(x):
        return ops.matmul_nbits(x, *operands, **attributes)

    assert_equal(*both(product, units, halves(rows, depth), kernel="matrix_quantized"))


@pytest.mark.parametrize(
    "form", [dict(block=32), dict(bits=8, block=64, zero_points="packed"), dict(bits=2, block=16)], ids=str
)
def test_packed_weights(units, form):
    assert_unpacks(units, 37, 296, 70, **form)


@pytest.mark.parametrize("tile", low_bits.MATRIX_TILES, ids=name)
def test_every_tile_unpacks_weights(units, tile, monkeypatch):
    monkeypatch.setattr(low_bits, "tiles_within", lambda *_: (tile,))
    assert_unpacks(units, 131, 616, 267, zero_points="floats")


def test_strict_math_rounds_no_weight(units):
    operands, attributes = weights(64, 16, dtype="float16")
    model = ck.compile(lambda x: ops.matmul_nbits(x, *operands, **attributes), backend=units, math="strict")
    assert "tiled_quantized" in model.explain({"x": halves(37, 64)})


@pytest.mark.parametrize("head", [(64, 64), (8, 24), (80, 128)], ids=str)
def test_attention(units, head):
    actual, expected = (loaded(backend, 6, *head, "float16") for backend in (units, "reference"))
    for queries, keys in (70, 131), (17, 3), (20, 0):
        feeds = problem(6, queries, keys, *head, "float16")
        assert_close(actual.run(feeds)["y"], expected.run(feeds)["y"], scale=10)
    assert "matrix_attention" in actual.explain(feeds)


def plain(q, k, v, mask):
    return ops.softmax(q @ ops.transpose(k) + mask) @ v


@pytest.mark.parametrize("function", [plain, without_nan])
def test_scores_that_are_not_finite(units, function):
    mask = np.zeros((20, 70), "float16")
    mask[0], mask[1, :-2], mask[2, 3:] = -np.inf, -np.inf, -np.inf
    mask[3, -1], mask[4, 1], mask[5] = np.nan, np.inf, np.arange(70) / 8
    q, k, v = halves(20, 16) / 4, halves(70, 16) / 4, values(70, 8, dtype="float16")
    assert_close(*both(function, units, q, k, v, mask, kernel="matrix_attention"), scale=10)


@pytest.mark.exhaustive
def test_check_allows_for_their_rounding(units):
    x, scales = (
        np.random.default_rng(0).standard_normal(shape).astype("float16") for shape in [(40, 64), (64, 2)]
    )
    (codes, _, _), attributes = weights(64, 64)

    def network(x):
        y = ops.matmul_nbits(x, codes, scales / 16, **attributes)
        return ops.softmax(x @ ops.transpose(y) * 0.125) @ x

    assert ck.check(ck.compile(network, backend=units), {"x": x}, backends=[units]).ok


def test_a_small_attention_rounds_no_weight(units, monkeypatch):
    """It would gain no time, and miss the tolerance of ONNX's node tests."""
    monkeypatch.setitem(selection.found, units, [replace(selection.named(units).inner, tuning="auto")])
    q, k, v = (abs(values(2, 3, length, 8, dtype="float16")) for length in (4, 6, 6))
    model = ck.compile(lambda q, k, v: ops.attention(q, k, v), backend=units)
    assert "matrix_" not in model.explain(dict(q=q, k=k, v=v))
