"""A call of an operator as a value, which any backend can run."""

from dataclasses import dataclass, field, replace

import numpy as np
import pytest

import crosskern as ck
from tests.arrays import assert_close, assert_equal, channels_last
from tests.variants import GPUS

# Operators that copy, choose, or round correctly once: their floats must be the same on every backend.
EXACT = {
    *("slice", "pad", "center_crop_pad", "concat", "split", "gather", "expand", "identity", "transpose"),
    *("reshape", "flatten", "squeeze", "unsqueeze", "constant_of_shape", "where", "cast", "max_unpool"),
    *("max", "min", "clip", "relu", "max_pool", "global_max_pool", "reduce_max"),
    *(
        "add",
        "sub",
        "mul",
        "div",
        "reciprocal",
        "neg",
        "abs",
        "ceil",
        "floor",
        "topk",
        "reduce_min",
        "hardmax",
    ),
    *("size", "tile", "trilu", "eye_like", "one_hot", "depth_to_space", "space_to_depth", "gather_elements"),
    *("gather_nd", "reverse_sequence", "tensor_scatter", "nonzero", "compress", "unique"),
}


def _shown(value):
    if isinstance(value, np.ndarray):
        return f"{value.dtype}[{'x'.join(map(str, value.shape))}]"
    return str(value).replace(" ", "")


@dataclass(frozen=True, repr=False)
class Call:
    operator: str
    inputs: tuple
    attributes: dict = field(default_factory=dict)
    folded: bool = False  # whether all inputs but the first are constants of a compiled function

    def __repr__(self):
        arguments = [*map(_shown, self.inputs[:4]), *(f"{n}={_shown(v)}" for n, v in self.attributes.items())]
        return f"{'folded:' * self.folded}{self.operator}({','.join(arguments)})"

    @property
    def types(self):
        held = {value.dtype.name for value in self.inputs if isinstance(value, np.ndarray)}
        return held | ({self.attributes["to"]} if "to" in self.attributes else set())

    def in_nhwc(self):
        """The same call, on images with their channels last."""
        images = 2 if self.operator == "max_unpool" else 1
        inputs = (*map(channels_last, self.inputs[:images]), *self.inputs[images:])
        return replace(self, inputs=inputs, attributes={**self.attributes, "layout": "NHWC"})

    def with_constants(self):
        return replace(self, folded=True)

    def on(self, backend):
        function = getattr(ck.ops, self.operator)
        if not self.folded:
            return function(*self.inputs, **self.attributes, backend=backend)
        first, *rest = self.inputs
        return ck.compile(lambda x: function(x, *rest, **self.attributes), backend=backend)(first)


def call(operator, *inputs, **attributes):
    return Call(operator, inputs, attributes)


def cross_check(case, backend):
    """The backend gives what `reference` does, or refuses float64 if it is a GPU."""
    if backend.startswith(tuple(GPUS)) and "float64" in case.types:
        with pytest.raises(ck.Unsupported, match="float64"):
            case.on(backend)
    else:
        compare = assert_equal if case.operator in EXACT else assert_close
        compare(case.on(backend), case.on("reference"))
