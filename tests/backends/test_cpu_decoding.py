"""The CPU's kernels for language models: products in bytes, and attention for few queries."""

import platform

import numpy as np
import pytest

import crosskern as ck
from crosskern_cpu.jit import host
from tests import variants
from tests.arrays import assert_close, assert_equal, values
from tests.backends.test_cpu import python
from tests.cases.low_bits import weights
from tests.contributed import product_model
from tests.models import parsed

FORMS = [
    (4, 32, None),
    (4, 16, "packed"),
    (4, 256, "floats"),
    (8, 32, None),
    (8, 128, "packed"),
    (2, 64, None),
]


def rounding_product(depth, columns, form):
    """One plan for any number of rows."""
    operands, attributes = weights(depth, columns, *form)
    proto, _ = product_model(
        ck.Spec(("rows", depth), "float32"), operands, attributes | {"accuracy_level": 4}
    )
    return proto


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_rows_that_bytes_can_hold_are_multiplied_exactly(form):
    proto = rounding_product(600, 83, form)
    ours, exact = (ck.load(proto, backend=name) for name in (variants.register("cpu-tuned"), "reference"))
    for rows in 1, 5, 6, 17, 0, 271:
        x = np.random.default_rng(rows).integers(-127, 128, (rows, 600)).astype("float32")
        x[:, ::8] = np.where(x[:, ::8] < 0, -127, 127)  # so that each block's step is 1
        x[1:2] = 127  # the largest sums
        assert_close(ours(x), exact(x), scale=1000 * (form[0] == 8))


@pytest.mark.parametrize("scale", [0.5, 1 + 2**-11, 2.0**-25, 2.0**16])
def test_scales_are_narrowed_only_where_that_changes_none(scale):
    (codes, scales, _), attributes = weights(64, 3)
    codes[:], scales[:], scales[2, 1] = 0x99, 0, scale
    model = ck.compile(lambda x: ck.ops.matmul_nbits(x, codes, scales, **attributes), backend="cpu")
    assert_equal(model(np.ones((1, 64), "float32")), np.float32([[0, 0, 32 * scale]]))


@pytest.mark.parametrize("rows", [1, 9])
def test_rows_are_rounded_to_bytes_and_check_allows_for_it(rows):
    proto, x = (
        rounding_product(600, 83, FORMS[0]),
        np.random.default_rng(0).standard_normal((rows, 600), "float32"),
    )
    model, exact = ck.load(proto, backend="cpu"), ck.load(proto, backend="reference")(x)
    error = np.linalg.norm(model(x) - exact) / np.linalg.norm(exact)
    rounds = host().byte_dot != "none" and (host().vector_bytes > 16 or host().byte_dot != "pmaddwd")
    assert 1e-3 < error < 1e-2 if rounds else error < 1e-6
    assert ck.check(model, {"a": x}, backends=["cpu"]).ok


@pytest.mark.parametrize("rows", [5, 9])
def test_rounding_hides_nothing_that_is_not_finite(rows):
    x = values(rows, 600)
    x[0, 77], x[1, 599], x[2, 0], x[3], x[4] = np.nan, np.inf, -np.inf, 0, 1e-40
    y = ck.load(rounding_product(600, 83, FORMS[0]), backend="cpu")(x)
    assert not np.isfinite(y[:3]).any()
    assert_close(y[3:5], np.zeros((2, 83), "float32"))


@pytest.mark.parametrize(("dtype", "heads", "size"), [("float", 6, "d"), ("float16", 4, 64)])
def test_attention_serves_any_number_of_queries_and_keys(dtype, heads, size):
    proto = parsed(
        f"""({dtype}[b, {heads}, s, {size}] q, {dtype}[b, 1, t, {size}] k, {dtype}[b, 1, t, {size}] v,
            bool[s, t] m) => (y) {{ y = Attention <scale = 0.0625> (q, k, v, m) }}""",
        23,
    )
    ours, exact = (ck.load(proto, backend=name) for name in (variants.register("cpu-tuned"), "reference"))
    for count, length, free in (1, 300, 24), (3, 129, 256), (8, 1, 7), (9, 70, 40), (2, 0, 8):
        shapes = [(2, heads, count), (2, 1, length), (2, 1, length)]
        kind, depth = "float32" if dtype == "float" else dtype, free if size == "d" else size
        arrays = [values(*shape, depth, dtype=kind, seed=seed) for seed, shape in enumerate(shapes)]
        mask = values(count, length, dtype="bool")
        mask[1:2] = False
        assert_close(ours(*arrays, mask), exact(*arrays, mask))


def test_threads_change_no_bit_of_a_decoding_step():
    q, k = np.random.default_rng(0).standard_normal((2, 1, 4, 2000, 64), "float32")
    one, five = (
        ck.compile(lambda q, k: ck.ops.attention(q, k, k), backend="cpu", threads=count)(
            q[:, :, :1], k[:, :1]
        )
        for count in (1, 5)
    )
    assert_equal(one, five)


@pytest.mark.parametrize(("math", "size"), [("fast", "d"), ("strict", 8)])
def test_long_attention_holds_no_scores(math, size):
    text = f"(float[1, 1, t, {size}] q) => (y) {{ y = Attention <is_causal = 1> (q, q, q) }}"
    model = ck.load(parsed(text, 23), backend="cpu", math=math)
    model(values(1, 1, 4200, 8))
    assert sum(map(int, model._executors[0].plans[0].graph.slot_bytes)) < 2**20


@pytest.mark.exhaustive
@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="the instructions are x86's")
def test_the_same_with_avx2():
    arguments = "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__, "-k", "rows or serves"
    python(*arguments, NUMBA_CPU_NAME="haswell", NUMBA_CPU_FEATURES="+avx2,+fma,+f16c")
