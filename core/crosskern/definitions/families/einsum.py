"""Einstein summation, as views, sums and matrix products."""

import itertools
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Annotated

from ...ir.dtypes import INT32, working
from ...ir.errors import InvalidArgument
from ...ir.expressions import Expr, total
from ...ir.sizes import Size, agree, product, same, typical
from ...ir.views import View
from ..builder import broadcast_shape, elementwise, reshaped
from ..operator import operator
from ..parameters import Checked, Numbers
from .conversions import converted
from .linear import matmul
from .reductions import fold_axes

Label = str | int  # a letter, or an axis of the ellipsis counted from its end

_TERM = r"[A-Za-z]*(\.\.\.[A-Za-z]*)?"


def _equation(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError
    if not re.fullmatch(f"{_TERM}(,{_TERM})*(->{_TERM})?", value.replace(" ", "")):
        raise ValueError
    return value


Equation = Annotated[str, Checked(_equation, "terms of letters and one ... each, as in 'ij,jk->ik'", "str")]


@dataclass(frozen=True)
class _Term:
    """A tensor with a distinct label for each axis."""

    view: View
    labels: list[Label]

    def sizes(self, labels: Sequence[Label]) -> list[Size]:
        return [self.view.shape[self.labels.index(label)] for label in labels]

    def arranged(self, labels: Sequence[Label]) -> View:
        """With its axes in the order of `labels`, and an axis of size 1 for each that it lacks."""
        view = self.view.transpose([self.labels.index(label) for label in labels if label in self.labels])
        for axis, label in enumerate(labels):
            view = view if label in self.labels else view.insert(axis)
        return view

    def in_memory_order(self, labels: Collection[Label]) -> list[Label]:
        return [self.labels[axis] for axis in self.view.order if self.labels[axis] in labels]


@operator("Einsum")
def einsum(*inputs: Numbers, equation: Equation) -> View:
    """Products of the inputs' elements, summed over the letters that the output of `equation` lacks.

    Without `->`, the output has the axes of `...`, then the letters that occur once, in ASCII order.
    Axes of size 1 broadcast.
    """
    labels, output = _parse(equation, inputs)
    terms = _labelled(equation, inputs, labels)

    def needed(*consumed: int) -> set[Label]:
        return set(output).union(*(t.labels for number, t in enumerate(terms) if number not in consumed))

    def result_size(pair: tuple[int, int]) -> int:
        sizes = {
            label: n for i in pair for label, n in zip(terms[i].labels, terms[i].view.shape, strict=True)
        }
        return typical(product(sizes[label] for label in needed(*pair) & sizes.keys()))

    terms = [_summed(term, needed(number)) for number, term in enumerate(terms)]
    while len(terms) > 1:
        first, second = min(itertools.combinations(range(len(terms)), 2), key=result_size)
        terms[first] = _contracted(terms[first], terms[second], needed(first, second))
        del terms[second]
    return converted(terms[0].arranged(output), inputs[0].dtype)


def _parse(equation: str, inputs: Sequence[View]) -> tuple[list[list[Label]], list[Label]]:
    """The labels of each input's axes, and of the output's."""

    def spelt_out(term: str, spare: int) -> list[Label]:
        before, dots, after = term.partition("...")
        return [*before, *(range(-spare, 0) if dots else ()), *after]

    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(inputs):
        raise InvalidArgument(f"equation is {equation!r}; expected {len(inputs)} terms, one for each input")
    spares = [view.rank - len(term.replace("...", "")) for term, view in zip(terms, inputs, strict=True)]
    labels = list(map(spelt_out, terms, spares))
    for number, view in enumerate(inputs):
        if len(labels[number]) != view.rank:
            raise InvalidArgument(
                f"inputs[{number}] has shape {view.shape}; expected an axis for each letter of "
                f"{terms[number]!r} in the equation {equation!r}"
            )
    if not arrow:
        right = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    output = spelt_out(right, max(spares))
    if len(set(output)) < len(output) or not set(output) <= set().union(*labels):
        raise InvalidArgument(
            f"equation is {equation!r}; expected an output of distinct letters of the inputs"
        )
    return labels, output


def _labelled(equation: str, inputs: Sequence[View], labels: Sequence[Sequence[Label]]) -> list[_Term]:
    """The inputs, with a repeated label's axes as their diagonal, and without the axes that broadcast."""

    def refusal(label: Label, expected: str) -> InvalidArgument:
        shapes = ", ".join(str(view.shape) for view in inputs)
        return InvalidArgument(
            f"equation is {equation!r} and the inputs have shapes {shapes}; "
            f"expected the sizes for {label if isinstance(label, str) else '...'!r} {expected}"
        )

    sizes: dict[Label, Size] = {}
    for view, own in zip(inputs, labels, strict=True):
        for label, size in zip(own, view.shape, strict=True):
            if not agree(size, view.shape[own.index(label)]):
                raise refusal(label, "to be equal along a diagonal")
            try:
                [sizes[label]] = broadcast_shape((sizes.get(label, 1),), (size,))
            except InvalidArgument:
                raise refusal(label, "to be equal, or 1") from None

    terms = []
    for view, own in zip(inputs, labels, strict=True):
        strides: dict[Label, Size] = {}
        for label, size, stride in zip(own, view.shape, view.strides, strict=True):
            if same(size, sizes[label]) or (not same(size, 1) and agree(size, sizes[label])):
                strides[label] = strides.get(label, 0) + stride
        shape = tuple(sizes[label] for label in strides)
        terms.append(_Term(View(view.buffer, shape, tuple(strides.values()), view.offset), list(strides)))
    return terms


def _widened(element: Expr) -> Expr:
    """Narrow floats are rounded only at the end, and narrow integers wrap to the same result then."""
    is_narrow_integer = element.dtype.kind != "f" and element.dtype.itemsize < 4
    return element.cast(INT32 if is_narrow_integer else working(element.dtype))


def _summed(term: _Term, needed: Collection[Label]) -> _Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in needed]
    if not axes:
        return term
    result = total(_widened(total(term.view.dtype)).dtype)
    view = fold_axes(term.view, axes, "sum", result, _widened, keepdims=False)
    return _Term(view, [label for label in term.labels if label in needed])


def _contracted(a: _Term, b: _Term, needed: set[Label]) -> _Term:
    shared = set(a.labels) & set(b.labels)
    batch, depth = a.in_memory_order(shared & needed), a.in_memory_order(shared - needed)
    rows, columns = a.in_memory_order(set(a.labels) - shared), b.in_memory_order(set(b.labels) - shared)
    labels = batch + rows + columns
    if not depth:
        view = elementwise(lambda x, y: _widened(x) * _widened(y), a.arranged(labels), b.arranged(labels))
        return _Term(view, labels)

    def matrices(term: _Term, first: list[Label], second: list[Label]) -> View:
        view = term.arranged(batch + first + second)
        view = view if view.dtype.itemsize >= 4 else elementwise(_widened, view)
        return reshaped(view, [*term.sizes(batch), product(term.sizes(first)), product(term.sizes(second))])

    view = matmul(matrices(a, rows, depth), matrices(b, depth, columns))
    return _Term(view.split(-2, a.sizes(rows)).split(-1, b.sizes(columns)), labels)
