"""Sequences and optionals, which only ONNX nodes take.

A sequence is a view of objects with one axis. While its tensors are known one by one, it is `Listed` or
`Parts`: then its operators only pick views, and cost nothing. Any other is a list on the host, whose tensors
stay on the device, and each operator on it breaks the graph.

An optional that holds something is that thing. An absent one is a scalar view of objects.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias

import numpy as np

from ...ir.dtypes import ALL, INT64, OBJECT, Array, absent, as_objects
from ...ir.errors import InvalidArgument
from ...ir.expressions import constant
from ...ir.sizes import Size, ceil_div, is_fixed, same, smaller
from ...ir.views import Buffer, View
from ..builder import Undecided, current, filled, read
from ..operator import operator
from ..parameters import Anything, Checked, Indices, OneSize, Takes, axis_of, kind_of, one_size
from ..runner import Runner, Turn
from .control import repeat
from .slicing import concat, split

Tensors: TypeAlias = Annotated[View, Takes((OBJECT,), "apart")]
Whatever: TypeAlias = Annotated[View, Takes((*ALL, OBJECT))]

MOST_LISTED = 4096  # tensors: a longer sequence is made by a loop


@dataclass(frozen=True, eq=False)
class Listed(View):
    items: tuple[View, ...] = ()


@dataclass(frozen=True, eq=False, kw_only=True)
class Parts(View):
    """`source` cut along `axis` into parts of `width`. There may be a free number of them."""

    source: View
    axis: int
    width: Size
    keeps_axis: bool

    def at(self, position: Size) -> View:
        if not self.keeps_axis:
            return self.source.select(self.axis, position)
        start, size = position * self.width, self.source.shape[self.axis]
        is_even = same(self.shape[0] * self.width, size)
        return self.source.narrow(
            self.axis, start, self.width if is_even else smaller(self.width, size - start)
        )


def listed(items: Sequence[View]) -> Listed:
    return Listed(Buffer(len(items), OBJECT), (len(items),), (1,), items=tuple(items))


def tensors_of(view: View) -> Sequence[View]:
    """What must stay computed for the sake of a view, which may be a sequence."""
    return view.items if isinstance(view, Listed) else [view.source if isinstance(view, Parts) else view]


def _runner() -> Runner:
    if (runner := current().runner) is None:
        raise Undecided
    return runner


def length_of(sequence: View) -> Size:
    if (sequence.dtype, sequence.rank) != (OBJECT, 1):
        raise InvalidArgument(f"it got {kind_of(sequence)}; expected a sequence")
    return sequence.shape[0]


def items_of(sequence: View) -> Sequence[View] | None:
    """None unless they are known one by one."""
    length = length_of(sequence)
    if isinstance(sequence, Parts) and is_fixed(length) and length <= MOST_LISTED:
        return list(map(sequence.at, range(length)))
    return sequence.items if isinstance(sequence, Listed) else None


def on_host(view: View) -> View:
    """A sequence as a list on the host. Anything else stays as it is."""
    if not isinstance(view, Listed | Parts):
        return view
    known = current().sequences
    if view.buffer not in known:
        if (items := items_of(view)) is not None:
            known[view.buffer] = _runner().on_host(lambda *tensors: as_objects(tensors), items)
        else:
            assert isinstance(view, Parts)
            known[view.buffer] = _cut_in_a_loop(view)
    return known[view.buffer]


def _cut_in_a_loop(parts: Parts) -> View:
    axis, keeps_axis = parts.axis, parts.keeps_axis

    def part(number: View, shared: Sequence[View]) -> list[View]:
        source, width = shared
        return [_parts(source, axis, read(width).item(), keeps_axis).at(read(number).item())]

    [sequence] = collected(part, parts.shape[0], [parts.source, filled(constant(parts.width, INT64))], 1)
    return on_host(sequence)  # a sole turn is unrolled, and so leaves it listed


def collected(
    function: Callable[[View, Sequence[View]], Sequence[View]],
    count: Size,
    shared: Sequence[View],
    width: int,
) -> Sequence[View]:
    """A sequence for each of the `width` results of `function(number, shared)`, over `count` turns."""

    def turn(number: View, sequences: Sequence[View], shared: Sequence[View]) -> Turn:
        return Turn(list(map(sequence_insert, sequences, function(number, shared))))

    return repeat(turn, count, [listed(())] * width, shared).states


def _place(position: Size, length: Size, *, may_be_end: bool = False) -> Size:
    if not -length <= position < length + may_be_end:
        raise InvalidArgument(f"position is {position}; expected one within a sequence of {length} tensors")
    return position + length if position < 0 else position


def _inserted(items: Sequence[Any], tensor: Any, position: Size) -> list[Any]:
    if tensor.dtype == OBJECT or (len(items) and tensor.dtype != items[0].dtype):
        expected = items[0].dtype if len(items) else "a tensor"
        raise InvalidArgument(f"the new tensor is {kind_of(tensor)}; expected {expected}")
    items = list(items)
    items.insert(int(_place(position, len(items), may_be_end=True)), tensor)
    return items


def _erased(items: Sequence[Any], position: Size) -> list[Any]:
    items = list(items)
    del items[int(_place(position, len(items)))]
    return items


@operator("SequenceEmpty", public=False)
def sequence_empty(*, dtype: int = 0) -> View:
    return listed(())


@operator("SequenceConstruct", public=False)
def sequence_construct(*inputs: Anything) -> View:
    return listed(inputs)


@operator("SequenceLength", public=False)
def sequence_length(input_sequence: Tensors) -> View:
    return filled(constant(length_of(input_sequence), INT64))


@operator("SequenceAt", public=False)
def sequence_at(input_sequence: Tensors, position: OneSize) -> View:
    length = length_of(input_sequence)
    if isinstance(input_sequence, Parts):
        return input_sequence.at(_place(position, length))
    if isinstance(input_sequence, Listed) and is_fixed(position):
        return input_sequence.items[int(_place(position, length))]
    return _runner().on_host(
        lambda items, at: items[_place(at, len(items))], [input_sequence], [position], _shared_sizes
    )


def _shared_sizes(items: Array, *others: object) -> list[int | None]:
    """Along each axis, the size that a sequence's tensors all have, if any."""
    along = zip(*(item.shape for item in items), strict=False)
    return [sizes[0] if len(set(sizes)) == 1 else None for sizes in along]


@operator("SequenceInsert", public=False)
def sequence_insert(input_sequence: Tensors, tensor: Anything, position: OneSize | None = None) -> View:
    position = length_of(input_sequence) if position is None else position
    if is_fixed(position) and (items := items_of(input_sequence)) is not None:
        return listed(_inserted(items, tensor, position))
    return _runner().on_host(
        lambda *given: as_objects(_inserted(*given)), [input_sequence, tensor], [position]
    )


@operator("SequenceErase", public=False)
def sequence_erase(input_sequence: Tensors, position: OneSize = -1) -> View:
    if (items := items_of(input_sequence)) is not None and is_fixed(position):
        return listed(_erased(items, position))
    return _runner().on_host(lambda *given: as_objects(_erased(*given)), [input_sequence], [position])


def _parts(source: View, axis: int, width: Size, keeps_axis: bool) -> Parts:
    count = ceil_div(source.shape[axis], width)
    return Parts(
        Buffer(count, OBJECT), (count,), (1,), source=source, axis=axis, width=width, keeps_axis=keeps_axis
    )


_split = split  # which an input's name hides below


@operator("SplitToSequence", public=False)
def split_to_sequence(
    input: Anything, split: Indices | None = None, *, axis: int = 0, keepdims: bool = True
) -> View:
    axis = axis_of(axis, input.rank)
    if split is not None and split.rank:
        return listed(_split(input, tuple(read(split).reshape(-1).tolist()), axis=axis))
    width = 1 if split is None else one_size(read(split).item())
    if width < 1:
        raise InvalidArgument(f"split is {width}; expected 1 or more")
    # The standard ignores keepdims beside a split. PyTorch's `unbind` counts on ONNX Runtime, which does not.
    return _parts(input, axis, width, keepdims or width != 1)


@operator("ConcatFromSequence", public=False)
def concat_from_sequence(input_sequence: Tensors, *, axis: int, new_axis: bool = False) -> View:
    if length_of(input_sequence) == 0:
        raise InvalidArgument("input_sequence is empty; expected at least one tensor")
    if isinstance(parts := input_sequence, Parts) and new_axis and not parts.keeps_axis:
        return parts.source.move(parts.axis, axis_of(axis, parts.source.rank))
    if (items := items_of(input_sequence)) is None:
        return _runner().joined(input_sequence, axis, new_axis)
    if new_axis:
        axis = axis_of(axis, items[0].rank + 1)
        items = [item.insert(axis) for item in items]
    return concat(*items, axis=axis)


@operator("Identity", public=False)
def identity(input: Whatever) -> View:
    return input


@operator("Optional", public=False)
def optional(
    input: Whatever | None = None, *, type: Annotated[Any, Checked(lambda given: given, "", "")] = None
) -> View:
    return View.constant(absent()) if input is None else input


def _is_absent(view: View | None) -> bool:
    return view is None or (view.dtype, view.rank) == (OBJECT, 0)


@operator("OptionalHasElement", public=False)
def optional_has_element(input: Whatever | None = None) -> View:
    return View.constant(np.array(not _is_absent(input)))


@operator("OptionalGetElement", public=False)
def optional_get_element(input: Whatever) -> View:
    if _is_absent(input):
        raise InvalidArgument("input is absent; expected an optional that holds something")
    return input
