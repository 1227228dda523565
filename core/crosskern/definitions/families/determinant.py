"""The determinant, by elimination with partial pivoting."""

from ...ir.dtypes import INT64, working
from ...ir.errors import InvalidArgument, Unsupported
from ...ir.expressions import Expr, constant, operand, select, total
from ...ir.primitives import Fold, Reduce
from ...ir.sizes import agree, is_fixed
from ...ir.views import View
from ..builder import current, elementwise, emit, filled, iota
from ..operator import operator
from ..parameters import Floats, exceeds
from .conversions import converted
from .indexing import take_along

LONGEST_SIDE = 256  # each column adds its own steps to the graph


def _pivot_rows(columns: View) -> View:
    """Where each column's largest magnitude is, with its axis kept. A column with a NaN gives 0."""
    magnitude, position = abs(operand(0, columns.dtype)), operand(1, INT64)
    winner = select(magnitude.equals(total(columns.dtype, 0)), position, 0)
    search = Reduce((Fold("max", magnitude), Fold("max", winner)), total(INT64, 1), spreads=False)
    positions = iota(columns.shape[-1]).broadcast(columns.shape)
    return emit(search, [columns, positions], View.new([*columns.shape[:-1], 1], INT64))


def _eliminated(element: Expr, leader: Expr, above: Expr, pivot: Expr) -> Expr:
    # Under a pivot of 0 the whole column is 0, or NaN.
    return element - select(pivot.equals(0), leader, leader / pivot) * above


@operator("Det")
def det(x: Floats) -> View:
    """The determinant of a square matrix, or of each in a stack. The side is at most 256."""
    if x.rank < 2 or not agree(*x.shape[-2:]):
        raise InvalidArgument(f"x has shape {x.shape}; expected a square matrix, or a stack of them")
    if exceeds(x.shape[-1], LONGEST_SIDE):
        raise Unsupported(f"x has shape {x.shape}; the limit for a side is {LONGEST_SIDE}")
    batch, wide = x.shape[:-2], working(x.dtype)
    rest = converted(x, wide)
    determinant = filled(constant(1, wide), [*batch, 1, 1])
    # Where the side is only guessed, one step shows the shape and the kinds of node.
    is_known = is_fixed(x.shape[-1]) or not current().scope.guessing
    for side in range(x.shape[-1] if is_known else 1, 0, -1):
        rest = rest.narrow(-2, 0, side).narrow(-1, 0, side)
        chosen = _pivot_rows(rest.select(-1, 0)).insert(len(batch))
        pivot_row = take_along(rest, chosen.broadcast([*batch, 1, side]), len(batch))
        pivot = pivot_row.narrow(-1, 0, 1)
        determinant = elementwise(
            lambda product, pivot, row: product * select(row.equals(0), pivot, -pivot),
            determinant,
            pivot,
            chosen,
        )
        # The top row takes the place of the pivot's.
        others = elementwise(
            lambda element, top, row, chosen: select((row + 1).equals(chosen), top, element),
            rest.narrow(-2, 1, side - 1),
            rest.narrow(-2, 0, 1),
            iota(side - 1).insert(1),
            chosen,
        )
        right = others.narrow(-1, 1, side - 1), pivot_row.narrow(-1, 1, side - 1)
        rest = elementwise(_eliminated, right[0], others.narrow(-1, 0, 1), right[1], pivot)
    # Adding 0 takes the sign off a zero.
    return elementwise(lambda product: (product + 0).cast(x.dtype), determinant.select(-1, 0).select(-1, 0))
