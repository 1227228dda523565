"""At `accuracy_level` 4, a GPU with fast dot products of bytes rounds a prompt's rows to bytes."""

import numpy as np
import pytest

import crosskern as ck
from crosskern import ops
from crosskern.gpu import tiles
from crosskern.gpu.planning import low_bits
from crosskern.runtime import selection
from tests import variants
from tests.arrays import assert_close, assert_equal, integers, values
from tests.cases.low_bits import weights


@pytest.fixture(autouse=True)
def fast_dots(gpu, monkeypatch):
    device = selection.named(gpu).gpu
    monkeypatch.setattr(device, "_speeds", device.speeds._replace(byte_dot=device.speeds.multiply_add))


def product(depth, columns, level=4, **form):
    operands, attributes = weights(depth, columns, **form)
    return lambda x: ops.matmul_nbits(x, *operands, **attributes, accuracy_level=level)


def bytes_already(rows, depth):
    """Each block of 32 has a scale of its own, and rounding it changes nothing."""
    x = integers(rows, depth // 32, 32) * 9
    x[..., 5] = 127
    return (x * 2 ** integers(rows, depth // 32, 1) / 64).reshape(rows, depth)


@pytest.mark.parametrize("tile", tiles.BYTE_TILES, ids=lambda tile: tile.rows)
@pytest.mark.parametrize(
    "form", [dict(zero_points="floats"), dict(bits=8, block=64, zero_points="packed")], ids=str
)
def test_every_tile_is_right(gpu, tile, form, monkeypatch):
    monkeypatch.setattr(low_bits, "tiles_within", lambda *_: (tile,))
    function, x, bias = product(352, 70, **form), bytes_already(75, 352), values(70)
    model = ck.compile(lambda x: function(x) + bias, backend=variants.register(f"{gpu}-tuned"))
    assert_close(model(x), ck.compile(function, backend="reference")(x) + bias, scale=100)
    assert "byte_product" in model.explain({"x": x})


def test_few_rows_are_not_rounded_and_check_allows_for_many(gpu):
    model, exact = (ck.compile(product(64, 40), backend=backend) for backend in (gpu, "reference"))
    for rows in 20, 21, 3, 22:
        x = values(rows, 64) / 3
        error = np.linalg.norm(model(x) - exact(x)) / np.linalg.norm(exact(x))
        assert 1e-4 < error < 1e-2 if rows > 8 else error < 1e-6
    assert ck.check(model, {"x": x}, backends=[gpu]).ok


def test_zeros_stay_and_what_is_not_finite_spoils_its_row(gpu):
    x = bytes_already(12, 64)
    x[0], x[1, 3], x[2, 40], x[3, :32] = 0, np.nan, np.inf, 0
    actual, expected = (ck.compile(product(64, 40), backend=backend)(x) for backend in (gpu, "reference"))
    assert_equal(np.isfinite(actual), np.isfinite(expected))
    assert_close(np.delete(actual, [1, 2], 0), np.delete(expected, [1, 2], 0), scale=100)


def test_a_product_that_is_split_is_right(gpu):
    function, x = product(256, 200), bytes_already(70, 256)
    backend = variants.with_limit(gpu, 2**14)
    selection.named(backend).gpu._speeds = selection.named(gpu).gpu.speeds
    assert_close(*(ck.compile(function, backend=name)(x) for name in (backend, "reference")), scale=100)


def test_a_lower_level_and_a_slow_instruction_keep_floats(gpu, monkeypatch):
    device, feeds = selection.named(gpu).gpu, {"x": values(20, 64)}
    assert "tiled_quantized" in ck.compile(product(64, 40, level=0), backend=gpu).explain(feeds)
    monkeypatch.setattr(device, "_speeds", device.speeds._replace(byte_dot=4 * device.speeds.multiply_add))
    assert "tiled_quantized" in ck.compile(product(64, 40), backend=gpu).explain(feeds)
