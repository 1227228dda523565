"""RNN, GRU and LSTM.

One product projects all the inputs. The directions then go through their steps together, as a batch: the
reverse one starts at the end of the padding, and keeps its state until it reaches its sequence.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, Literal, TypeAlias

import numpy as np

from ...ir.dtypes import INT32, working
from ...ir.errors import InvalidArgument
from ...ir.expressions import Expr, constant, maximum, minimum, select
from ...ir.sizes import Size, agree, is_fixed
from ...ir.views import View
from ..builder import copied, elementwise, filled, iota, note, reshaped
from ..operator import operator
from ..parameters import PLAIN, Checked, Floats, Indices, require_shape
from ..runner import Turn
from . import activations as standard
from .arithmetic import add, mul
from .comparisons import where
from .control import MOST_UNROLLED, repeat
from .conversions import converted
from .linear import matmul
from .shaping import cast
from .slicing import concat, gather

LSTM_ACTIVATIONS = ["Sigmoid", "Tanh", "Tanh"]
_SQUASH = 2  # the activation of an LSTM's cell, whose input ONNX Runtime does not clip

# Each with the defaults of its alpha and beta, as far as it has them.
_ACTIVATIONS: dict[str, tuple[Callable[..., View], dict[str, float]]] = {
    "Relu": (standard.relu, {}),
    "Tanh": (standard.tanh, {}),
    "Sigmoid": (standard.sigmoid, {}),
    "Affine": (lambda x, alpha, beta: elementwise(lambda x: x * alpha + beta, x), {"alpha": 1, "beta": 0}),
    "LeakyRelu": (standard.leaky_relu, {"alpha": 0.01}),
    # Unlike the operator of that name, it keeps alpha itself.
    "ThresholdedRelu": (
        lambda x, alpha: elementwise(lambda x: select(x < alpha, x.like(0), x), x),
        {"alpha": 1},
    ),
    "ScaledTanh": (
        lambda x, alpha, beta: elementwise(lambda x: (x * beta).apply("tanh") * alpha, x),
        {"alpha": 1, "beta": 1},
    ),
    "HardSigmoid": (standard.hard_sigmoid, {"alpha": 0.2, "beta": 0.5}),
    "Elu": (standard.elu, {"alpha": 1}),
    "Softsign": (standard.softsign, {}),
    "Softplus": (standard.softplus, {}),
}


def _names(value: Any) -> tuple[str, ...]:
    known = [name.lower() for name in _ACTIVATIONS]
    return tuple(list(_ACTIVATIONS)[known.index(str.lower(name))] for name in value)


def _numbers(value: Any) -> tuple[float, ...]:
    return tuple(map(PLAIN[float].convert, value))


Names = Annotated[tuple[str, ...], Checked(_names, f"names among {', '.join(_ACTIVATIONS)}", "Sequence[str]")]
Coefficients = Annotated[tuple[float, ...], Checked(_numbers, "a sequence of numbers", "Sequence[float]")]
Direction: TypeAlias = Literal["forward", "reverse", "bidirectional"]
Activation: TypeAlias = Callable[[View], View]

# From a step's projected input, the states and the weights to the next states, of which the first is the
# output. Each has the axes [direction, batch, units]. `advance(new, old)` keeps an old state in the padding.
Advance: TypeAlias = Callable[[View, View], View]
Cell: TypeAlias = Callable[[View, Sequence[View], Sequence[View], Advance], Sequence[View]]


@operator("RNN")
def rnn(
    x: Floats,
    w: Floats,
    r: Floats,
    b: Floats | None = None,
    sequence_lens: Indices | None = None,
    initial_h: Floats | None = None,
    *,
    activation_alpha: Coefficients | None = None,
    activation_beta: Coefficients | None = None,
    activations: Names = ("Tanh", "Tanh"),
    clip: float | None = None,
    direction: Direction = "forward",
    hidden_size: int | None = None,
    layout: Literal[0, 1] = 0,
    return_y_h: bool = False,
) -> View | tuple[View, ...]:
    """`h = f(x @ w.T + h @ r.T + biases)` at each step, as `[steps, directions, batch, hidden_size]`.

    `x` is `[steps, batch, inputs]`. With `layout=1` the batch comes first, in the states and results too.
    Past the end of a sequence the result is zero.
    """
    layer = Layer.checked(x, w, r, b, sequence_lens, 1, direction, hidden_size, layout)
    names = activations[: layer.directions] if len(activations) == 2 else activations
    [f] = layer.activations(names, ["Tanh"], activation_alpha, activation_beta, clip)

    def cell(x: View, states: Sequence[View], weights: Sequence[View], advance: Advance) -> Sequence[View]:
        return [advance(f(add(matmul(states[0], weights[0]), x)), states[0])]

    return layer.run(cell, {"initial_h": initial_h}, [layer.r], add(*layer.biases), [return_y_h])


@operator("GRU")
def gru(
    x: Floats,
    w: Floats,
    r: Floats,
    b: Floats | None = None,
    sequence_lens: Indices | None = None,
    initial_h: Floats | None = None,
    *,
    activation_alpha: Coefficients | None = None,
    activation_beta: Coefficients | None = None,
    activations: Names | None = None,
    clip: float | None = None,
    direction: Direction = "forward",
    hidden_size: int | None = None,
    layout: Literal[0, 1] = 0,
    linear_before_reset: bool = False,
    return_y_h: bool = False,
) -> View | tuple[View, ...]:
    """A layer of gated recurrent units, with shapes as for `rnn`. The gates are update, reset and hidden."""
    layer = Layer.checked(x, w, r, b, sequence_lens, 3, direction, hidden_size, layout)
    f, g = layer.activations(activations, ["Sigmoid", "Tanh"], activation_alpha, activation_beta, clip)

    def cell(x: View, states: Sequence[View], weights: Sequence[View], advance: Advance) -> Sequence[View]:
        [h], (x_update, x_reset, x_hidden) = states, _parts(x, 3)
        if linear_before_reset:
            update, reset, hidden = _parts(add(matmul(h, weights[0]), weights[1]), 3)
            hidden = mul(f(add(reset, x_reset)), hidden)
        else:
            update, reset = _parts(matmul(h, weights[0]), 2)
            hidden = matmul(mul(f(add(reset, x_reset)), h), weights[1])
        kept, fresh = f(add(update, x_update)), g(add(hidden, x_hidden))
        return [
            advance(elementwise(lambda kept, fresh, h: (-kept + 1) * fresh + kept * h, kept, fresh, h), h)
        ]

    if linear_before_reset:
        weights, bias = [layer.r, layer.biases[1]], layer.biases[0]
    else:
        weights, bias = [layer.r.narrow(2, 0, 2 * r.shape[2]), _parts(layer.r, 3)[2]], add(*layer.biases)
    return layer.run(cell, {"initial_h": initial_h}, weights, bias, [return_y_h])


@operator("LSTM")
def lstm(
    x: Floats,
    w: Floats,
    r: Floats,
    b: Floats | None = None,
    sequence_lens: Indices | None = None,
    initial_h: Floats | None = None,
    initial_c: Floats | None = None,
    p: Floats | None = None,
    *,
    activation_alpha: Coefficients | None = None,
    activation_beta: Coefficients | None = None,
    activations: Names | None = None,
    clip: float | None = None,
    direction: Direction = "forward",
    hidden_size: int | None = None,
    input_forget: bool = False,
    layout: Literal[0, 1] = 0,
    return_y_h: bool = False,
    return_y_c: bool = False,
) -> View | tuple[View, ...]:
    """A layer of long short-term memory, with shapes as for `rnn`.

    The gates are input, output, forget and cell, and `p` holds peepholes for the first three. With
    `input_forget` the forget gate is 1 less the input gate. `clip` bounds what goes into the gates'
    activations, and not the cell.
    """
    layer = Layer.checked(x, w, r, b, sequence_lens, 4, direction, hidden_size, layout)
    functions = layer.activations(activations, LSTM_ACTIVATIONS, activation_alpha, activation_beta, clip)
    returns = [return_y_h, return_y_c]
    return long_short_term(layer, functions, initial_h, initial_c, p, returns, input_forget=input_forget)


def long_short_term(
    layer: "Layer",
    activations: Sequence[Activation],
    initial_h: View | None,
    initial_c: View | None,
    p: View | None,
    returns: Sequence[bool],
    *,
    input_forget: bool = False,
    output_peeps_back: bool = False,
) -> View | tuple[View, ...]:
    """With `output_peeps_back` the output gate's peephole sees the cell before the step, as in WebNN."""
    f, g, squash = activations

    def cell(x: View, states: Sequence[View], weights: Sequence[View], advance: Advance) -> Sequence[View]:
        (h, old), count = states, len(layer.recurrence)
        sums, peepholes = _parts(add(layer.recurrent_product(h, *weights[:count]), x), 4), weights[count:]

        def gate(number: int, c: View) -> View:
            return f(
                add(sums[number], mul(_parts(peepholes[0], 3)[number], c)) if peepholes else sums[number]
            )

        admitted = gate(0, old)
        kept = elementwise(lambda admitted: -admitted + 1, admitted) if input_forget else gate(2, old)
        c = advance(add(mul(kept, old), mul(admitted, g(sums[3]))), old)
        return advance(mul(gate(1, old if output_peeps_back else c), squash(c)), h), c

    peepholes = [] if p is None else [_taken("p", p, [layer.directions, 3 * layer.r.shape[1]]).insert(1)]
    states = {"initial_h": initial_h, "initial_c": initial_c}
    return layer.run(cell, states, [*layer.recurrence, *peepholes], add(*layer.biases), returns)


def _parts(view: View, count: int) -> list[View]:
    size = view.shape[2] // count
    return [view.narrow(2, number * size, size) for number in range(count)]


def _taken(name: str, view: View, shape: Sequence[Size]) -> View:
    """An operand that must have this shape, in the type that it is computed in."""
    require_shape(name, view, shape)
    return converted(replace(view, shape=tuple(shape)), working(view.dtype))


@dataclass(frozen=True)
class Layer:
    """What the three have in common. The weights are transposed, and have the direction first."""

    x: View  # [steps, batch, inputs]
    w: View
    r: View
    biases: Sequence[View]  # of w and of r
    lengths: View | None
    reverses: tuple[bool, ...]  # for each direction
    is_batch_first: bool

    @staticmethod
    def checked(
        x: View,
        w: View,
        r: View,
        b: View | None,
        lengths: View | None,
        gates: int,
        direction: Direction,
        hidden_size: int | None,
        layout: int,
    ) -> "Layer":
        if x.rank != 3 or r.rank != 3:
            raise InvalidArgument(
                f"x has shape {x.shape} and r has shape {r.shape}; expected three axes each"
            )
        x = x.move(0, 1) if layout else x
        reverses = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}[direction]
        (steps, batch, inputs), units, count = x.shape, r.shape[2], len(reverses)
        if hidden_size is not None and not agree(hidden_size, units):
            raise InvalidArgument(f"hidden_size is {hidden_size}; expected {units}, as r has shape {r.shape}")
        note(hidden_size=units)
        w = _taken("w", w, [count, gates * units, inputs]).move(1, 2)
        r = _taken("r", r, [count, gates * units, units]).move(1, 2)
        shape = [count, 2 * gates * units]
        b = filled(constant(0, working(x.dtype)), shape) if b is None else _taken("b", b, shape)
        if lengths is not None:
            # Through a table, so that a length out of range is the fault that any such index is.
            beyond = constant(steps + 1, lengths.dtype)
            indices = elementwise(
                lambda n: select(n < 0, beyond, n), _taken("sequence_lens", lengths, [batch])
            )
            lengths = gather(converted(iota(steps + 1), INT32), indices)
        return Layer(x, w, r, _parts(b.insert(1), 2), lengths, reverses, bool(layout))

    @property
    def directions(self) -> int:
        return len(self.reverses)

    @property
    def recurrence(self) -> Sequence[View]:
        """What `recurrent_product` needs. A loop gives it views of its own for these."""
        return [self.r]

    def recurrent_product(self, h: View, *weights: View) -> View:
        return matmul(h, *weights)

    def input_product(self, x: View) -> View:
        return matmul(x, self.w)

    def activations(
        self,
        names: Sequence[str] | None,
        defaults: list[str],
        alphas: Sequence[float] | None = None,
        betas: Sequence[float] | None = None,
        clip: float | None = None,
    ) -> list[Activation]:
        """One for each of `defaults`, which serves all directions."""
        count = len(defaults)
        names = names or defaults * self.directions
        if len(names) != count * self.directions:
            raise InvalidArgument(f"activations is {list(names)}; expected {count} for each direction")
        if clip is not None and not clip >= 0:
            raise InvalidArgument(f"clip is {clip}; expected 0 or more")
        given = {"alpha": iter(alphas or ()), "beta": iter(betas or ())}
        chosen = [
            (function, {name: next(given[name], default) for name, default in factors.items()})
            for function, factors in map(_ACTIVATIONS.__getitem__, names)
        ]

        def activate(role: int, x: View) -> View:
            if clip is not None and role != _SQUASH:
                x = elementwise(lambda x: minimum(maximum(x, -clip), clip), x)
            own = chosen[role::count]
            first, last = (function(x, **factors) for function, factors in (own[0], own[-1]))
            return first if own[0] == own[-1] else where(_per_direction((False, True)), last, first)

        return [partial(activate, role) for role in range(count)]

    def run(
        self,
        cell: Cell,
        initial: dict[str, View | None],
        weights: Sequence[View],
        bias: View,
        returns: Sequence[bool],
    ) -> View | tuple[View, ...]:
        """The outputs of all steps, and the last states that `returns` asks for."""
        steps, batch, inputs = self.x.shape
        x = self._in_running_order([_taken("x", self.x, self.x.shape)] * self.directions)
        projected = add(self.input_product(reshaped(x, [self.directions, steps * batch, inputs])), bias)
        states: Sequence[View] = [self._state(name, view) for name, view in initial.items()]
        states, [y] = _recur(
            cell, projected.split(1, [steps, batch]), states, weights, self.lengths, self.reverses
        )
        y = self._in_running_order([y.select(1, number) for number in range(self.directions)]).move(0, 1)
        if self.lengths is not None:
            times = iota(steps).insert(1).insert(1).insert(1)
            y = elementwise(lambda y, t, n: select(t.cast(INT32) < n, y, 0), y, times, self.lengths.insert(1))
        results = [y, *(state for state, is_wanted in zip(states, returns, strict=True) if is_wanted)]
        results = [
            cast(view.move(-2, 0) if self.is_batch_first else view, to=self.x.dtype) for view in results
        ]
        return tuple(results) if len(results) > 1 else results[0]

    def _state(self, name: str, given: View | None) -> View:
        batch, units = self.x.shape[1], self.r.shape[1]
        if given is None:
            return filled(constant(0, working(self.x.dtype)), [self.directions, batch, units])
        if self.is_batch_first:
            return _taken(name, given, [batch, self.directions, units]).move(0, 1)
        return _taken(name, given, [self.directions, batch, units])

    def _in_running_order(self, sequences: Sequence[View]) -> View:
        """A sequence for each direction, stacked, with the reverse one turned round."""
        steps = self.x.shape[0]
        parts = [
            (view.narrow(0, steps - 1, steps, -1) if is_reverse else view).insert(0)
            for view, is_reverse in zip(sequences, self.reverses, strict=True)
        ]
        return concat(*parts, axis=0) if len(parts) > 1 else parts[0]


def _per_direction(flags: Sequence[bool]) -> View:
    return View.constant(np.array(flags).reshape(-1, 1, 1))


def _recur(
    cell: Cell,
    inputs: View,
    states: Sequence[View],
    weights: Sequence[View],
    lengths: View | None,
    reverses: Sequence[bool],
) -> Turn:
    """The last states, and the first state after each step. `inputs` has the steps as its second axis."""
    steps, shape = inputs.shape[1], states[0].shape

    def liveness(numbers: View, steps: Size, lengths: View) -> View:
        """Whether each of these steps lies in its sequence, as `[step, direction, batch, 1]`."""

        def is_live(number: Expr, is_reverse: Expr, length: Expr) -> Expr:
            number = number.cast(INT32)
            return select(is_reverse, constant(steps, INT32) - number - 1, number) < length

        numbers = numbers.insert(1).insert(1).insert(1)
        return elementwise(is_live, numbers, _per_direction(reverses), lengths.insert(1))

    def unrolled(inputs: View, live: View | None, states: Sequence[View], weights: Sequence[View]) -> Turn:
        outputs = []
        for step in range(inputs.shape[1]):
            advance = (lambda new, old: new) if live is None else partial(where, live.select(0, step))
            states = cell(inputs.select(1, step), states, weights, advance)
            outputs.append(states[0].insert(0))
        return Turn(states, [concat(*outputs, axis=0) if outputs else states[0].insert(0, 0)])

    def step(number: View, states: Sequence[View], shared: Sequence[View]) -> Turn:
        inputs, *rest = shared
        numbers, given = number.insert(0), rest[len(weights) :]
        live = liveness(numbers, inputs.shape[1], given[0]) if given else None
        return unrolled(gather(inputs, numbers, axis=1), live, states, rest[: len(weights)])

    given = [] if lengths is None else [lengths]
    if is_fixed(steps) and steps <= MOST_UNROLLED:
        return unrolled(inputs, liveness(iota(steps), steps, given[0]) if given else None, states, weights)
    states, [stacked] = repeat(step, steps, states, [inputs, *weights, *given])
    stacked = stacked if stacked.is_dense else copied(stacked)  # a sole turn is unrolled, in any layout
    # The loop's sizes are new dimensions, which are known here by their old names.
    return Turn(states, [replace(View.new([steps, *shape], stacked.dtype), buffer=stacked.buffer)])
