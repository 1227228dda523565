"""If, Loop, Scan and SequenceMap."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import compress
from operator import not_

import numpy as np

from ..definitions.builder import Undecided, current, read
from ..definitions.families.control import repeat
from ..definitions.families.sequences import collected, length_of, sequence_at
from ..definitions.families.slicing import gather
from ..definitions.parameters import axis_of, kind_of, require_length, require_tensor, single
from ..definitions.runner import Detour, Turn
from ..ir.dtypes import BOOL, INT64, OBJECT, DType
from ..ir.errors import InvalidArgument, Unsupported
from ..ir.sizes import agree, is_fixed
from ..ir.spec import Spec
from ..ir.views import View
from ..runtime.repeats import MOST_TURNS
from .onnx_body import Body, Defined, Site

IGNORED_BREAK = (
    "it has no cond input, so by the standard it makes all its turns, whatever condition its body computes. "
    "ONNX Runtime would end it early; give it a cond of true for that, or use crosskern.onnxruntime"
)


def _scalar(name: str, view: View, dtype: DType) -> View:
    if view.dtype != dtype:
        raise InvalidArgument(f"{name} is {kind_of(view)}; expected {dtype}")
    return single(name, view)


def _given(views: Sequence[View | None]) -> list[View]:
    if None in views:
        raise InvalidArgument("one of its inputs has no name; expected a tensor, as it is required")
    return list(filter(None, views))


def _tensors(views: Sequence[View]) -> list[View]:
    return [require_tensor("what it scans or stacks", view) for view in views]


def _require_ends(name: str, body: Body, inputs: int, least_outputs: int) -> None:
    if len(body.inputs) != inputs or len(body.outputs) < least_outputs:
        raise InvalidArgument(
            f"{name} has {len(body.inputs)} inputs and {len(body.outputs)} outputs; "
            f"expected {inputs}, and at least {least_outputs}"
        )


@dataclass
class If:
    """Only the branch that is taken is built, and a run that takes the other gets another plan.

    Where data decides, that is a plan of the branch alone, or n such nodes would make 2^n plans of the model.
    """

    then_branch: Body
    else_branch: Body
    is_most_of_the_model: bool = False  # then a plan of the whole costs no more, and runs faster
    _seen: dict[tuple[int, int], object] = field(default_factory=dict, init=False)

    def __call__(self, site: Site) -> Sequence[View]:
        _require_ends("then_branch", self.then_branch, 0, len(self.else_branch.outputs))
        _require_ends("else_branch", self.else_branch, 0, len(self.then_branch.outputs))
        builder, names, label, backend = current(), list(site.outer), site.label, site.backend
        condition = _scalar("cond", _given(site.inputs)[0], BOOL)

        def taken(views: Sequence[View]) -> Sequence[View]:
            current().origin = label
            branch = self.then_branch if read(views[0]) else self.else_branch
            return branch.apply((), dict(zip(names, views[1:], strict=True)), backend)

        shared = [condition, *site.outer.values()]
        is_inlined = self.is_most_of_the_model or not builder.statics.depends_on_data(
            condition, builder.scope
        )
        if builder.runner and not is_inlined:
            return builder.runner.detour(Detour(taken, shared, self._seen))
        try:
            read(condition)
        except Undecided:
            for branch in self.then_branch, self.else_branch:  # to find what is unsupported in either
                with suppress(InvalidArgument, Undecided):
                    branch.apply((), site.outer, backend)
            raise
        return taken(shared)


def _in_declared_rank(scalar: View, spec: Spec | None) -> View:
    return scalar.broadcast([1] * len(spec.shape)) if spec else scalar


@dataclass(frozen=True)
class Loop:
    body: Body
    heeds_breaks: bool = False  # even without a `cond`, as ONNX Runtime does

    def _source_of(self, output: int) -> str:
        """The name that one of the body's outputs has before any Identity."""
        name = self.body.outputs[output][0]
        for call in reversed(self.body.calls):
            if (
                call.outputs == (name,)
                and isinstance(call.action, Defined)
                and call.action.operator.name == "identity"
            ):
                name = call.inputs[0]
        return name

    @property
    def _never_stops_early(self) -> bool:
        """Whether the body just hands its condition on, as exporters write a `for`."""
        name = self._source_of(0)
        return name == self.body.inputs[1][0] or bool(np.all(self.body.constants.get(name, False)))

    def ignores_a_break(self, inputs: Sequence[str]) -> bool:
        """onnxscript writes `for ... break` so."""
        limit, condition, *_ = *inputs, "", ""
        has_ends = len(self.body.inputs) > 1 and self.body.outputs
        return bool(limit and not condition and has_ends and not self._never_stops_early)

    def __call__(self, site: Site) -> Sequence[View]:
        limit, condition, *_ = *site.inputs, None, None
        states, names, backend = _given(site.inputs[2:]), list(site.outer), site.backend
        _require_ends("body", self.body, 2 + len(states), 1 + len(states))
        if not (limit or condition) and self._never_stops_early:
            raise InvalidArgument("it has neither M nor cond, and so would never end; expected either")
        # With neither bound the standard's loop is endless, so its body must mean to end it.
        is_conditional = not limit or self.heeds_breaks or bool(condition and not self._never_stops_early)
        always = View.constant(np.array(True))
        goes_on = _scalar("cond", condition, BOOL) if condition else always

        # Keras's exports carry their weights through every turn. Shared instead, those stay constants.
        is_kept = [self._source_of(1 + n) == name for n, (name, _) in enumerate(self.body.inputs[2:])]
        kept, changing = (list(compress(states, picks)) for picks in (is_kept, map(not_, is_kept)))

        def in_order(kept: Iterable[View], changing: Iterable[View]) -> list[View]:
            sources = iter(changing), iter(kept)
            return [next(sources[keeps]) for keeps in is_kept]

        def turn(number: View, states: Sequence[View], shared: Sequence[View]) -> Turn:
            heads = number, states[0] if is_conditional else always
            inputs = [
                *map(_in_declared_rank, heads, (spec for _, spec in self.body.inputs)),
                *in_order(shared[len(names) :], states[is_conditional:]),
            ]
            again, *rest = self.body.apply(inputs, dict(zip(names, shared, strict=False)), backend)
            condition = [_scalar("the body's condition", again, BOOL)] if is_conditional else []
            return Turn([*condition, *compress(rest, map(not_, is_kept))], _tensors(rest[len(is_kept) :]))

        count = None
        if limit and (current().runner or limit.data is not None):
            count = max(read(_scalar("M", limit, INT64)).item(), 0)
            count = count if is_conditional or read(goes_on) else 0
            if not is_conditional and is_fixed(count) and count > MOST_TURNS:
                raise Unsupported(f"it would make {int(count):,} turns; the limit is {MOST_TURNS:,}")
        last = repeat(
            turn,
            count,
            [goes_on, *changing] if is_conditional else changing,
            [*site.outer.values(), *kept],
            is_conditional=is_conditional,
            declared=[spec for _, spec in self.body.outputs[1 + len(states) :]],
        )
        return [*in_order(kept, last.states[is_conditional:]), *last.outputs]


def _directed(view: View, is_reversed: int) -> View:
    return view.narrow(0, view.shape[0] - 1, view.shape[0], -1) if is_reversed else view


@dataclass(frozen=True)
class Scan:
    body: Body
    num_scan_inputs: int
    scan_input_axes: Sequence[int] = ()
    scan_input_directions: Sequence[int] = ()
    scan_output_axes: Sequence[int] = ()
    scan_output_directions: Sequence[int] = ()

    def _each(self, name: str, count: int) -> Sequence[int]:
        values = getattr(self, name) or [0] * count
        require_length(name, values, count, "one per scanned tensor")
        return values

    def __call__(self, site: Site) -> Sequence[View]:
        inputs, count = _tensors(_given(site.inputs)), self.num_scan_inputs
        if not 1 <= count <= len(inputs):
            raise InvalidArgument(f"num_scan_inputs is {count}; expected 1 to {len(inputs)}")
        states, names, backend = inputs[:-count], list(site.outer), site.backend
        _require_ends("body", self.body, len(inputs), len(states))
        ways = (
            inputs[-count:],
            self._each("scan_input_axes", count),
            self._each("scan_input_directions", count),
        )
        scanned = [
            _directed(view.move(axis_of(axis, view.rank, "scan_input_axes"), 0), direction)
            for view, axis, direction in zip(*ways, strict=True)
        ]
        lengths = [view.shape[0] for view in scanned]
        if not all(agree(length, lengths[0]) for length in lengths):
            raise InvalidArgument(f"the scanned axes have the sizes {lengths}; expected one size")

        def turn(number: View, states: Sequence[View], shared: Sequence[View]) -> Turn:
            items = [gather(view, number) for view in shared[:count]]
            results = self.body.apply(
                [*states, *items], dict(zip(names, shared[count:], strict=True)), backend
            )
            return Turn(results[: len(states)], _tensors(results[len(states) :]))

        declared = [spec for _, spec in self.body.outputs[len(states) :]]
        last = repeat(turn, lengths[0], states, [*scanned, *site.outer.values()], declared=declared)
        axes, directions = (self._each(f"scan_output_{n}", len(declared)) for n in ("axes", "directions"))
        stacked = (
            _directed(view, direction).move(0, axis_of(axis, view.rank, "scan_output_axes"))
            for view, axis, direction in zip(last.outputs, axes, directions, strict=True)
        )
        return [*last.states, *stacked]


@dataclass(frozen=True)
class BatchedScan:
    """Opset 8's: a Scan for each item along the first axis."""

    body: Body
    num_scan_inputs: int
    directions: Sequence[int] = ()

    def __call__(self, site: Site) -> Sequence[View]:
        inputs, names, label, backend = (
            _tensors(_given(site.inputs[1:])),
            list(site.outer),
            site.label,
            site.backend,
        )
        scan, count = Scan(self.body, self.num_scan_inputs, (), self.directions), len(inputs)
        if not all(view.rank and agree(view.shape[0], inputs[0].shape[0]) for view in inputs):
            raise InvalidArgument(
                f"its inputs have the shapes {[v.shape for v in inputs]}; expected one batch"
            )

        def turn(number: View, states: Sequence[View], shared: Sequence[View]) -> Turn:
            items = [gather(view, number) for view in shared[:count]]
            return Turn((), scan(Site(label, items, dict(zip(names, shared[count:], strict=True)), backend)))

        declared = [None] * len(self.body.outputs)
        return repeat(
            turn, inputs[0].shape[0], (), [*inputs, *site.outer.values()], declared=declared
        ).outputs


@dataclass(frozen=True)
class SequenceMap:
    body: Body

    def __call__(self, site: Site) -> Sequence[View]:
        inputs, names, backend = _given(site.inputs), list(site.outer), site.backend
        _require_ends("body", self.body, len(inputs), 1)
        count, width = len(inputs), len(self.body.outputs)
        lengths = [length_of(view) for view in inputs if view is inputs[0] or view.dtype == OBJECT]
        if not all(agree(length, lengths[0]) for length in lengths):
            raise InvalidArgument(f"its sequences have the lengths {lengths}; expected one")

        def turn(number: View, shared: Sequence[View]) -> Sequence[View]:
            items = [sequence_at(v, read(number).item()) if v.dtype == OBJECT else v for v in shared[:count]]
            return _tensors(self.body.apply(items, dict(zip(names, shared[count:], strict=True)), backend))

        return collected(turn, lengths[0], [*inputs, *site.outer.values()], width)
