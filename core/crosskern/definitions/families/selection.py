"""Results whose shapes depend on data. Each reads back one count, which is then a free dimension."""

from ...ir.dtypes import BOOL, INT32, INT64
from ...ir.errors import InvalidArgument
from ...ir.expressions import Expr, constant, total
from ...ir.sizes import Size, ceil_div, product
from ...ir.views import View
from ..builder import elementwise, filled, iota, note, read, reshaped
from ..operator import operator
from ..parameters import Anything, Condition, axis_of, exceeds
from .conversions import converted
from .reductions import fold_axes
from .scans import scan
from .scattering import last_places
from .slicing import concat, gather, pad
from .sorting import sort_key, sorted_order


def _true_places(mask: View) -> View:
    flags = converted(mask, INT32)
    counted = fold_axes(flags, [0], "sum", total(INT32))
    count: Size = read(counted).item()
    # The last place from which `k` true elements remain is that of the `k`th from the end.
    return last_places(scan(flags, 0, reverse=True), count + 1).narrow(0, count, count, -1)


def compacted(mask: View) -> View:
    """The int64 positions of the true elements of a 1-D mask."""
    return converted(_true_places(mask), INT64)


@operator("NonZero")
def nonzero(x: Anything) -> View:
    """`[rank, count]`: the int64 coordinates of the elements that are not zero, in row-major order."""
    mask = x if x.dtype == BOOL else elementwise(lambda element: ~element.equals(0), x)
    places = _true_places(reshaped(mask, [x.size])).insert(0)

    def along(axis: int) -> View:
        def coordinate(place: Expr) -> Expr:
            size, whole = constant(x.shape[axis], INT32), place
            if axis < x.rank - 1:
                whole = place / constant(product(x.shape[axis + 1 :]), INT32)
            return (whole - whole / size * size if axis else whole).cast(INT64)

        return elementwise(coordinate, places)

    if x.rank == 0:
        return filled(constant(0, INT64), [0, places.size])
    return concat(*map(along, range(x.rank)), axis=0) if x.rank > 1 else along(0)


def _with_axis(x: View, axis: int | None) -> tuple[View, int]:
    """No axis stands for the only one of the flattened tensor."""
    if axis is None:
        return reshaped(x, [x.size]), 0
    note(axis=axis_of(axis, x.rank))
    return x, axis_of(axis, x.rank)


@operator("Compress")
def compress(input: Anything, condition: Condition, *, axis: int | None = None) -> View:
    """The slices along `axis`, or else the elements, for which `condition` holds. It may end early."""
    input, axis = _with_axis(input, axis)
    if condition.rank != 1:
        raise InvalidArgument(f"condition has shape {condition.shape}; expected one axis")
    return gather(input, _true_places(condition), axis=axis)


class _Groups:
    """The equal elements of a 1-D tensor of integers, with the groups numbered in ascending order."""

    def __init__(self, keys: View) -> None:
        count = keys.size
        self.order = sorted_order(keys)
        self.places = last_places(self.order, count)  # of each element in the order
        ordered, position = gather(keys, self.order), iota(count)
        previous = gather(ordered, elementwise(lambda position: position - 1, position))
        self.starts = elementwise(lambda a, b, i: i.equals(0) | ~a.equals(b), ordered, previous, position)
        begun = scan(converted(self.starts, INT32), 0)
        self.in_order = elementwise(lambda begun: begun - 1, begun)
        self.of_elements = gather(self.in_order, self.places)


def _row_keys(rows: View) -> View:
    """For each row of a matrix, an integer that orders as it does, with earlier columns counting first."""
    count, width = rows.shape
    if width == 0:
        return filled(constant(0, INT32), [count])
    keys = elementwise(sort_key, rows)
    # Two neighbours' ranks among all elements fit in one key, which halves the width.
    while exceeds(width, 1):
        ranks = _Groups(reshaped(keys, [keys.size])).of_elements.split(0, [count, width])
        ranks, width = pad(ranks, (0, 1), axes=(1,)), ceil_div(width, 2)
        pairs = ranks.narrow(1, 0, width, 2), ranks.narrow(1, 1, width, 2)
        keys = elementwise(lambda high, low: (high.cast(INT64) << 32) + low.cast(INT64), *pairs)
    return keys.select(1, 0)


@operator("Unique")
def unique(
    x: Anything,
    *,
    axis: int | None = None,
    sorted: bool = True,
    return_indices: bool = False,
    return_inverse_indices: bool = False,
    return_counts: bool = False,
) -> View | tuple[View, ...]:
    """The first of each kind of slice along `axis`, or else of element: ascending, or in the order of `x`.

    All NaNs are of one kind, which is the largest, and -0 is of the kind of 0. The other results are int64:
    where in `x` each result is, which result each slice of `x` equals, and how many equal each result.
    """
    x, axis = _with_axis(x, axis)
    slices = x.move(axis, 0)
    groups = _Groups(_row_keys(reshaped(slices, [slices.shape[0], product(slices.shape[1:])])))
    if sorted:
        firsts = gather(groups.order, _true_places(groups.starts))
    else:
        firsts = _true_places(gather(groups.starts, groups.places))
    results, count = [gather(x, firsts, axis=axis)], firsts.size
    chosen = gather(groups.of_elements, firsts)
    if return_indices:
        results.append(converted(firsts, INT64))
    if return_inverse_indices:
        numbers = groups.of_elements if sorted else gather(last_places(chosen, count), groups.of_elements)
        results.append(converted(numbers, INT64))
    if return_counts:
        ends = gather(last_places(groups.in_order, count), chosen), gather(groups.places, firsts)
        results.append(elementwise(lambda last, first: (last - first + 1).cast(INT64), *ends))
    return tuple(results) if len(results) > 1 else results[0]
