"""The standard's early experiments, which it dropped and ONNX Runtime still runs."""

import numpy as np

from ...ir.dtypes import working
from ...ir.errors import InvalidArgument
from ...ir.views import View
from ..builder import elementwise
from ..operator import operator
from ..parameters import Anything, Floats, Sizes, exceeds, require_at_least, require_length
from .activations import soft_ramp
from .recurrent import Coefficients
from .slicing import slice_


@operator("Affine", public=False)
def affine(x: Floats, *, alpha: float = 1.0, beta: float = 0.0) -> View:
    return elementwise(lambda x: x * alpha + beta, x)


@operator("Scale", public=False)
def scaled(input: Floats, *, scale: float = 1.0) -> View:
    return elementwise(lambda x: x * scale, input)


@operator("ScaledTanh", public=False)
def scaled_tanh(input: Floats, *, alpha: float, beta: float) -> View:
    return elementwise(lambda x: (x * beta).apply("tanh") * alpha, input)


@operator("ParametricSoftplus", public=False)
def parametric_softplus(x: Floats, *, alpha: float, beta: float) -> View:
    """`alpha * softplus(beta * x)`."""
    return elementwise(lambda x: soft_ramp(x * beta) * alpha, x)


def _require_images(input: View) -> None:
    if input.rank != 4:
        raise InvalidArgument(f"input has shape {input.shape}; expected [batch, channels, height, width]")


@operator("ImageScaler", public=False)
def image_scaler(input: Floats, *, bias: Coefficients = (), scale: float = 1.0) -> View:
    _require_images(input)
    if not bias:
        return scaled(input, scale=scale)
    require_length("bias", bias, int(input.shape[1]), "one per channel")  # type: ignore[arg-type]
    shifts = View.constant(np.array(bias, working(input.dtype)).reshape(-1, 1, 1))
    return elementwise(lambda x, shift: (x.cast(shift.dtype) * scale + shift).held_as(x.dtype), input, shifts)


@operator("Crop", public=False)
def crop(input: Floats, *, border: Sizes, scale: Sizes | None = None) -> View:
    """Inside `border`: left, top, right and bottom. With `scale`, so high and wide from its top left."""
    _require_images(input)
    require_length("border", border, 4, "left, top, right and bottom")
    if scale:
        require_length("scale", scale, 2, "a height and a width")
    require_at_least("border and scale", [*border, *(scale or ())], 0)
    left, top, right, bottom = border
    for axis, before, after in (2, top, bottom), (3, left, right):
        size = input.shape[axis]
        kept = scale[axis - 2] if scale else size - before - after
        if exceeds(before + after, size) or exceeds(before + kept, size):
            raise InvalidArgument(
                f"border is {list(border)} and scale is {scale}; expected them to fit a size of {size}"
            )
        input = input.narrow(axis, before, kept)
    return input


@operator("DynamicSlice", public=False)
def dynamic_slice(data: Anything, starts: Sizes, ends: Sizes, axes: Sizes | None = None) -> View:
    return slice_(data, starts, ends, axes)
