"""GRU and LSTM. A cell is a layer of one step in one direction."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, TypeAlias

from ...definitions.builder import rounded
from ...definitions.families import recurrent
from ...definitions.families.slicing import concat, split
from ...definitions.parameters import Checked
from ...ir.errors import InvalidArgument
from ...ir.views import View
from .registry import Gives, Matrix, Stack, Unsigned, Vector, exactly, translation

Direction: TypeAlias = Literal["forward", "backward", "both"]

_DIRECTIONS: dict[str, Any] = {"forward": "forward", "backward": "reverse", "both": "bidirectional"}
_ACTIVATIONS = "relu", "sigmoid", "tanh"
_ONNX_GATES = {3: "zrn", 4: "iofg"}


def _names(value: Any) -> tuple[str, ...]:
    return tuple(_ACTIVATIONS[_ACTIVATIONS.index(name)].capitalize() for name in value)


Activations: TypeAlias = Annotated[
    tuple[str, ...], Checked(_names, f"a sequence of {', '.join(_ACTIVATIONS)}", "Sequence[str]")
]


def _as_in_onnx(
    input: View,
    weights: Sequence[View | None],
    steps: int,
    hidden_size: int,
    direction: str,
    layout: str,
) -> dict[str, Any]:
    """The arguments that GRU and LSTM have in common. `weights` has the two matrices, then their biases."""
    if steps != input.shape[0]:
        raise InvalidArgument(
            f"steps is {steps}; expected the size of the input's first axis, {input.shape[0]}"
        )
    directions, gates = 1 + (direction == "both"), len(layout)

    def reordered(name: str, view: View | None) -> View:
        view = view or rounded(0, input.dtype).broadcast([directions, gates * hidden_size])
        if view.shape[:2] != (directions, gates * hidden_size):
            raise InvalidArgument(
                f"{name} has {view.shape[1]} rows for each of {view.shape[0]} directions; "
                f"expected {gates} times hidden_size, {hidden_size}, for each of {directions}"
            )
        parts = dict(zip(layout, split(view, (hidden_size,) * gates, axis=1), strict=True))
        return (
            view
            if layout == _ONNX_GATES[gates]
            else concat(*map(parts.__getitem__, _ONNX_GATES[gates]), axis=1)
        )

    w, r, *biases = map(reordered, ("weight", "recurrent_weight", "bias", "recurrent_bias"), weights)
    return {
        "x": input,
        "w": w,
        "r": r,
        "b": concat(*biases, axis=1),
        "hidden_size": hidden_size,
        "direction": _DIRECTIONS[direction],
    }


def _each_way(activations: tuple[str, ...] | None, count: int, direction: str) -> tuple[str, ...] | None:
    if activations is None:
        return None
    if len(activations) != count:
        raise InvalidArgument(
            f"activations is {[name.lower() for name in activations]}; expected {count} names"
        )
    return activations * (1 + (direction == "both"))


def _stacked(**views: View | None) -> dict[str, Any]:
    return {name: view and view.insert(0) for name, view in views.items()}


@translation(output0=Gives(), output1=Gives(ranks=exactly(4)))
def gru(
    input: Stack,
    weight: Stack,
    recurrent_weight: Stack,
    steps: Unsigned,
    hidden_size: Unsigned,
    *,
    bias: Matrix | None = None,
    recurrent_bias: Matrix | None = None,
    initial_hidden_state: Stack | None = None,
    reset_after: bool = True,
    return_sequence: bool = False,
    direction: Direction = "forward",
    layout: Literal["zrn", "rzn"] = "zrn",
    activations: Activations | None = None,
) -> tuple[View, ...]:
    """A layer of gated recurrent units: its last state, and with `return_sequence` that of each step."""
    weights = weight, recurrent_weight, bias, recurrent_bias
    common = _as_in_onnx(input, weights, steps, hidden_size, direction, layout)
    results = recurrent.gru(
        **common,
        initial_h=initial_hidden_state,
        activations=_each_way(activations, 2, direction),
        linear_before_reset=reset_after,
        return_y_h=True,
    )
    assert isinstance(results, tuple)
    return (*results[1:], *results[:return_sequence])


@translation()
def gru_cell(
    input: Matrix,
    weight: Matrix,
    recurrent_weight: Matrix,
    hidden_state: Matrix,
    hidden_size: Unsigned,
    *,
    bias: Vector | None = None,
    recurrent_bias: Vector | None = None,
    reset_after: bool = True,
    layout: Literal["zrn", "rzn"] = "zrn",
    activations: Activations | None = None,
) -> View:
    """One step of `gru`: the new hidden state."""
    stacked = _stacked(
        input=input, weight=weight, recurrent_weight=recurrent_weight, initial_hidden_state=hidden_state,
        bias=bias, recurrent_bias=recurrent_bias,
    )  # fmt: skip
    [state] = gru(
        **stacked,
        steps=1,
        hidden_size=hidden_size,
        reset_after=reset_after,
        layout=layout,
        activations=activations,
    )
    return state.select(0, 0)


@translation(output0=Gives(), output1=Gives(), output2=Gives(ranks=exactly(4)))
def lstm(
    input: Stack,
    weight: Stack,
    recurrent_weight: Stack,
    steps: Unsigned,
    hidden_size: Unsigned,
    *,
    bias: Matrix | None = None,
    recurrent_bias: Matrix | None = None,
    peephole_weight: Matrix | None = None,
    initial_hidden_state: Stack | None = None,
    initial_cell_state: Stack | None = None,
    return_sequence: bool = False,
    direction: Direction = "forward",
    layout: Literal["iofg", "ifgo"] = "iofg",
    activations: Activations | None = None,
) -> tuple[View, ...]:
    """A layer of long short-term memory: its last hidden and cell states, and with `return_sequence` the
    hidden state of each step. Unlike in ONNX, the output gate's peephole sees the cell before the step.
    """
    weights = weight, recurrent_weight, bias, recurrent_bias
    common = _as_in_onnx(input, weights, steps, hidden_size, direction, layout)
    layer = recurrent.Layer.checked(**common, lengths=None, gates=4, layout=0)
    functions = layer.activations(_each_way(activations, 3, direction), recurrent.LSTM_ACTIVATIONS)
    states = initial_hidden_state, initial_cell_state
    results = recurrent.long_short_term(
        layer, functions, *states, peephole_weight, [True, True], output_peeps_back=True
    )
    assert isinstance(results, tuple)
    return (*results[1:], *results[:return_sequence])


@translation(output0=Gives(), output1=Gives())
def lstm_cell(
    input: Matrix,
    weight: Matrix,
    recurrent_weight: Matrix,
    hidden_state: Matrix,
    cell_state: Matrix,
    hidden_size: Unsigned,
    *,
    bias: Vector | None = None,
    recurrent_bias: Vector | None = None,
    peephole_weight: Vector | None = None,
    layout: Literal["iofg", "ifgo"] = "iofg",
    activations: Activations | None = None,
) -> tuple[View, ...]:
    """One step of `lstm`: the new hidden and cell states."""
    stacked = _stacked(
        input=input, weight=weight, recurrent_weight=recurrent_weight, initial_hidden_state=hidden_state,
        initial_cell_state=cell_state, bias=bias, recurrent_bias=recurrent_bias,
        peephole_weight=peephole_weight,
    )  # fmt: skip
    states = lstm(**stacked, steps=1, hidden_size=hidden_size, layout=layout, activations=activations)
    return tuple(state.select(0, 0) for state in states)
