"""Symbolic sizes behave as integers do, at every shape where their guards hold."""

import operator

from hypothesis import assume, given
from hypothesis import strategies as st

from crosskern.ir.sizes import Bound, Scope, ceil_div, clamp, divisible, larger, product, same, smaller
from crosskern.ir.tables import Table
from tests.strategies import examples, integers

# Each function of two sizes, and what it means for integers.
FUNCTIONS = [
    *((f, f) for f in (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, max, min)),
    (larger, max),
    (smaller, min),
    (lambda a, b: ceil_div(a, 3) - b, lambda a, b: -(-a // 3) - b),
    (lambda a, b: clamp(a, 0, b), lambda a, b: min(max(a, 0), b)),
    (lambda a, b: abs(a) if a == b else -b,) * 2,
    (lambda a, b: int(a) if a >= b else b,) * 2,
]
TREES = st.recursive(
    st.sampled_from("nm") | st.integers(-4, 6),
    lambda trees: st.tuples(st.sampled_from(FUNCTIONS), trees, trees),
    max_leaves=8,
)


def bind(scope, values):
    bound = Bound({free.key: values[name] for name, free in scope.dimensions.items()})
    return bound if bound.meets(scope.guards.values()) else None


def evaluate(tree, sizes, *, plain):
    if not isinstance(tree, tuple):
        return sizes.get(tree, tree)
    functions, *arguments = tree
    return functions[plain](*(evaluate(argument, sizes, plain=plain) for argument in arguments))


def in_integers(tree, sizes):
    try:
        return evaluate(tree, sizes, plain=True)
    except ZeroDivisionError:
        return None


def free(**sizes):
    scope = Scope()
    return scope, *(scope.dimension(name, size) for name, size in sizes.items())


@examples(400)
@given(TREES, integers(0, 5, 2))
def test_symbolic_arithmetic_equals_integer_arithmetic(tree, present):
    first = dict(zip("nm", present, strict=True))
    assume(in_integers(tree, first) is not None)
    scope, n, m = free(**first)
    size = evaluate(tree, {"n": n, "m": m}, plain=False)
    assert bind(scope, first) is not None
    for sizes in ({"n": n, "m": m} for n in range(6) for m in range(6)):
        if bound := bind(scope, sizes):
            assert bound(size) == Table.of([size]).at(bound)[0] == in_integers(tree, sizes)


def test_polynomials_simplify_and_leave_no_guard():
    scope, n, m = free(n=2, m=2)
    assert same((n + 1) * (n - 1), n * n - 1)
    assert same(product([n, 12, m]) // 4, 3 * m * n)
    assert same((4 * n + 3) % 2, 1)
    assert not same(n, m)
    assert divisible(8 * n + 4, 4) and not divisible(n, 2)
    assert bind(scope, {"n": 9, "m": 0})(larger(n, m) + smaller(n, 5) + ceil_div(n, 2)) == 19
    assert not scope.guards


def test_a_comparison_holds_the_graph_to_its_outcome():
    scope, n = free(n=5)
    assert n > 2
    assert [size for size in range(7) if bind(scope, {"n": size})] == [3, 4, 5, 6]
    assert int(n) == 5
    assert [size for size in range(7) if bind(scope, {"n": size})] == [5]
