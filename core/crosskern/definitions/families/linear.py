"""Matrix products."""

from ...ir.dtypes import DType, working
from ...ir.errors import InvalidArgument
from ...ir.expressions import Expr, operand, total
from ...ir.primitives import Matmul
from ...ir.sizes import Size, agree, product, same
from ...ir.views import View
from ..builder import broadcast_shape, emit, reshaped
from ..operator import operator
from ..parameters import Factors, held, require_broadcast


def _require_depth(a: View, b: View, depth_of_a: Size, depth_of_b: Size) -> None:
    if not agree(depth_of_a, depth_of_b):
        raise InvalidArgument(
            f"a has shape {a.shape} and b has shape {b.shape}; "
            f"expected the sizes that are summed over, {depth_of_a} and {depth_of_b}, to be equal"
        )


def _as_matrix(view: View) -> View:
    return reshaped(view, [product(view.shape[:-1]), view.shape[-1]])


@operator("MatMul")
def matmul(a: Factors, b: Factors) -> View:
    """The matrix product, as in NumPy: a 1-D operand is a vector, and the batch axes broadcast."""
    return multiply(a, b, a.dtype)


def multiply(a: View, b: View, dtype: DType, alpha: float = 1) -> View:
    """`alpha` times `matmul`, for operands of any type. The total and the result are of `dtype`."""
    if 0 in (a.rank, b.rank):
        raise InvalidArgument(
            f"a has shape {a.shape} and b has shape {b.shape}; expected neither to be a scalar"
        )
    left, right = a.insert(0) if a.rank == 1 else a, b.insert(1) if b.rank == 1 else b
    _require_depth(a, b, left.shape[-1], right.shape[-2])
    batch = broadcast_shape(left.shape[:-2], right.shape[:-2])
    shape = [*batch, *a.shape[-2:-1], *(b.shape[-1:] if b.rank > 1 else ())]
    if all(same(size, 1) for size in right.shape[:-2]):  # a stack times one matrix is one tall product
        left, right = _as_matrix(left), _as_matrix(right)
    else:
        left, right = left.broadcast([*batch, *left.shape[-2:]]), right.broadcast([*batch, *right.shape[-2:]])
    output = View.new([*left.shape[:-1], right.shape[-1]], dtype)
    result = total(dtype) if alpha == 1 else total(dtype) * alpha
    return reshaped(emit(Matmul(result), [left, right], output), shape)


@operator("Gemm")
def gemm(
    a: Factors,
    b: Factors,
    c: Factors | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    trans_a: bool = False,
    trans_b: bool = False,
) -> View:
    """`alpha * a @ b + beta * c`, with the last two axes of `a` or `b` swapped first if so asked.

    `b` is a matrix, `a` may have any rank from 1, and `c` broadcasts to the result.
    """
    if a.rank == 0 or b.rank != 2:
        raise InvalidArgument(
            f"a has shape {a.shape} and b has shape {b.shape}; expected b to be a matrix, and a no scalar"
        )
    left, right = a.move(-1, -2) if trans_a and a.rank > 1 else a, b.move(0, 1) if trans_b else b
    _require_depth(a, b, left.shape[-1], right.shape[0])
    shape = (*left.shape[:-1], right.shape[1])

    def scaled(term: Expr, name: str, factor: float) -> Expr:
        return term if factor == 1 else term * held(name, factor, working(a.dtype)).item()

    result, operands = scaled(total(a.dtype), "alpha", alpha), [_as_matrix(left), right]
    if c is not None:
        require_broadcast("c", c, shape)
        if beta != 0:
            result += scaled(operand(2, c.dtype), "beta", beta)
            operands.append(_as_matrix(c.broadcast(shape)))
    return reshaped(emit(Matmul(result), operands, _as_matrix(View.new(shape, a.dtype))), shape)


@operator("Gemm", before=29)
def _gemm_of_matrices(
    a: Factors,
    b: Factors,
    c: Factors | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    trans_a: bool = False,
    trans_b: bool = False,
) -> View:
    """The standard had no vector yet, and ONNX Runtime takes one as a row."""
    a = a.insert(0) if a.rank == 1 else a
    return gemm(a, b, c, alpha=alpha, beta=beta, trans_a=trans_a, trans_b=trans_b)
