"""Einsum against NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import crosskern as ck
from crosskern import Spec, ops
from crosskern.ir.primitives import Matmul
from tests.arrays import NUMBERS, assert_close, assert_equal, values
from tests.models import model, node


@st.composite
def problems(draw):
    sizes = {letter: draw(st.sampled_from([2, 3, 1, 4, 0])) for letter in "abcZ"}
    batch = draw(st.lists(st.integers(1, 3), max_size=2))
    terms, shapes = [], []
    for _ in range(draw(st.integers(1, 4))):
        own = {letter: draw(st.sampled_from([size, size, size, 1])) for letter, size in sizes.items()}
        term = draw(st.lists(st.sampled_from("abcZ"), max_size=4))
        shape = [own[letter] for letter in term]
        if draw(st.booleans()):
            at = draw(st.integers(0, len(term)))
            term.insert(at, "...")
            shape[at:at] = [draw(st.sampled_from([n, 1])) for n in batch[draw(st.integers(0, 2)) :]]
        terms.append(draw(st.sampled_from(["", " "])).join(term))
        shapes.append(shape)
    equation = ",".join(terms)
    if draw(st.booleans()):
        kept = [letter for letter in sizes if letter in equation and draw(st.booleans())]
        equation += " -> " + "".join(draw(st.permutations([*kept, "..."])))
    return equation, shapes


@settings(max_examples=300)
@given(problems(), st.sampled_from(NUMBERS))
def test_any_equation_gives_what_numpy_does(problem, dtype):
    equation, shapes = problem
    inputs = [values(*shape, dtype=dtype, seed=seed) for seed, shape in enumerate(shapes)]
    exact = [x.astype("float64") if x.dtype.kind == "f" else x for x in inputs]
    expected = np.einsum(equation, *exact).astype(dtype)
    assert_close(ops.einsum(*inputs, equation=equation, backend="reference"), expected, scale=10)


def test_an_ellipsis_that_the_output_lacks_is_summed():
    x = values(2, 3, 4)
    assert_equal(ops.einsum(x, equation="...i->i", backend="reference"), x.sum((0, 1)))


def test_float16_is_rounded_only_at_the_end():
    large, small = np.full(4, 60000, "float16"), np.full(2, 2**-10, "float16")
    assert_equal(ops.einsum(large, small, equation="i,j->", backend="reference"), np.float16(468.75))


def test_a_chain_is_contracted_through_its_smallest_results(optimising_reference):
    chain = ck.compile(
        lambda a, b, c: ops.einsum(a, b, c, equation="ij,jk,k->i"), backend=optimising_reference
    )
    a, b, c = values(5, 6), values(6, 7), values(7)
    assert_close(chain(a, b, c), a @ b @ c)
    nodes = chain._executors[0].plans[0].graph.nodes
    assert [(type(n.primitive), n.output.size) for n in nodes] == [(Matmul, 6), (Matmul, 5)]


def test_free_sizes_make_no_new_plan():
    specs = {"a": Spec(("b", "n", 2, 4), "float32"), "c": Spec(("b", "m", 2, 4), "float32")}
    loaded = ck.load(
        model([node("Einsum", "a c", "y", equation="bnhd,bmhd->bhnm")], specs), backend="reference"
    )
    for batch, n, m in (1, 1, 3), (2, 5, 1), (3, 0, 2):
        a, c = values(batch, n, 2, 4), values(batch, m, 2, 4)
        assert_close(loaded(a, c), np.einsum("bnhd,bmhd->bhnm", a, c))
    assert len(loaded._executors[0].plans) == 1


@pytest.mark.parametrize(
    ("equation", "shapes", "message"),
    [
        ("i1", [(2, 2)], "terms of letters"),
        ("...i...", [(2,)], "terms of letters"),
        ("i->i->i", [(2,)], "terms of letters"),
        (3, [(2,)], "equation is 3"),
        ("i,j", [(2,)], "expected 1 terms"),
        ("i", [(2, 2)], r"inputs\[0\] has shape \(2, 2\)"),
        ("i,...jk", [(2,), (2,)], r"inputs\[1\] has shape \(2,\)"),
        ("i->j", [(2,)], "distinct letters of the inputs"),
        ("i->ii", [(2,)], "distinct letters of the inputs"),
        ("ii", [(1, 2)], "'i' to be equal along a diagonal"),
        ("i,i", [(2,), (3,)], "'i' to be equal, or 1"),
        ("...,...", [(2,), (3,)], "'...' to be equal, or 1"),
    ],
)
def test_a_bad_equation_is_refused(equation, shapes, message):
    with pytest.raises(ck.InvalidArgument, match=message):
        ops.einsum(*(values(*shape) for shape in shapes), equation=equation, backend="reference")
