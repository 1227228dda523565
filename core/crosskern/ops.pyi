# Written by `make stub` from the definitions. Do not edit.
# fmt: off

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from numpy.typing import ArrayLike, DTypeLike

_Integers: TypeAlias = Sequence[int] | ArrayLike
_Result: TypeAlias = Any  # a NumPy array, or a Tensor if any operand is one

def abs(x: ArrayLike, *, backend: str | None = None) -> _Result:
    """The absolute value."""

def add(a: ArrayLike, b: ArrayLike, *, backend: str | None = None) -> _Result:
    """`a + b`."""

def average_pool(x: ArrayLike, *, kernel_shape: int | Sequence[int], strides: int | Sequence[int] = 1, pads: int | Sequence[int] = 0, dilations: int | Sequence[int] = 1, auto_pad: Literal['NOTSET', 'VALID', 'SAME_UPPER', 'SAME_LOWER'] = 'NOTSET', ceil_mode: bool = False, count_include_pad: bool = False, layout: Literal['NCHW', 'NHWC'] = 'NCHW', backend: str | None = None) -> _Result:
    """The mean of each window. `count_include_pad` counts the padding, but not what `ceil_mode` overhangs."""

def batch_normalization(x: ArrayLike, scale: ArrayLike, b: ArrayLike, input_mean: ArrayLike, input_var: ArrayLike, *, epsilon: float = 1e-05, layout: Literal['NCHW', 'NHWC'] = 'NCHW', backend: str | None = None) -> _Result:
    """`(x - input_mean) / sqrt(input_var + epsilon) * scale + b` for each channel, as in inference."""

def cast(input: ArrayLike, *, to: DTypeLike, backend: str | None = None) -> _Result:
    """Converted to the type `to`. From float to integer it truncates and saturates, and NaN gives 0."""

def ceil(x: ArrayLike, *, backend: str | None = None) -> _Result:
    """Rounded up."""

def center_crop_pad(input_data: ArrayLike, shape: _Integers, *, axes: _Integers | None = None, backend: str | None = None) -> _Result:
    """Crop or pad with zeros around the centre, so that `axes`, by default the first ones, have `shape`.

    An odd cell is cropped from the end, or padded at the end."""

def clip(input: ArrayLike, min: ArrayLike | None = None, max: ArrayLike | None = None, *, backend: str | None = None) -> _Result:
    """`input` held between two scalars, of which `max` wins. Either may be left out."""

def concat(*inputs: ArrayLike, axis: int, backend: str | None = None) -> _Result:
    """Join any number of tensors along `axis`."""

def constant_of_shape(input: _Integers, *, value: ArrayLike | None = None, backend: str | None = None) -> _Result:
    """A tensor of the shape `input` that is `value` everywhere, by default a float32 zero."""

def conv(x: ArrayLike, w: ArrayLike, b: ArrayLike | None = None, *, strides: int | Sequence[int] = 1, pads: int | Sequence[int] = 0, dilations: int | Sequence[int] = 1, group: int = 1, auto_pad: Literal['NOTSET', 'VALID', 'SAME_UPPER', 'SAME_LOWER'] = 'NOTSET', kernel_shape: int | Sequence[int] | None = None, layout: Literal['NCHW', 'NHWC'] = 'NCHW', weight_layout: Literal['OIHW', 'OHWI', 'IOHW', 'IHWO', 'HWOI', 'HWIO'] = 'OIHW', backend: str | None = None) -> _Result:
    """The correlation of `x` with the filters `w`, plus the bias `b`, over any number of spatial axes.

    In `weight_layout`, O is the output channels, I a group's input channels, and HW all the spatial axes."""

def div(a: ArrayLike, b: ArrayLike, *, backend: str | None = None) -> _Result:
    """`a / b`. Integer division truncates, and gives 0 where `b` is 0."""

def equal(a: ArrayLike, b: ArrayLike, *, backend: str | None = None) -> _Result:
    """`a == b`, as bool."""

def erf(input: ArrayLike, *, backend: str | None = None) -> _Result:
    """The error function."""

def exp(input: ArrayLike, *, backend: str | None = None) -> _Result:
    """The exponential."""

def expand(input: ArrayLike, shape: _Integers, *, backend: str | None = None) -> _Result:
    """`input` broadcast against `shape`."""

def flatten(input: ArrayLike, *, axis: int = 1, backend: str | None = None) -> _Result:
    """A matrix whose rows run over the axes before `axis`, and whose columns run over the rest."""

def floor(x: ArrayLike, *, backend: str | None = None) -> _Result:
    """Rounded down."""

def gather(data: ArrayLike, indices: ArrayLike, *, axis: int = 0, backend: str | None = None) -> _Result:
    """The slices of `data` along `axis` at `indices`, of which negative ones count from the end."""

def gemm(a: ArrayLike, b: ArrayLike, c: ArrayLike | None = None, *, alpha: float = 1.0, beta: float = 1.0, trans_a: bool = False, trans_b: bool = False, backend: str | None = None) -> _Result:
    """`alpha * a @ b + beta * c`, with the last two axes of `a` or `b` swapped first if so asked.

    `b` is a matrix, `a` may have any rank from 1, and `c` broadcasts to the result."""

def global_average_pool(x: ArrayLike, *, layout: Literal['NCHW', 'NHWC'] = 'NCHW', backend: str | None = None) -> _Result:
    """The mean over all spatial axes, which keep a size of 1."""

def global_lp_pool(x: ArrayLike, *, p: int = 2, layout: Literal['NCHW', 'NHWC'] = 'NCHW', backend: str | None = None) -> _Result:
    """The p-norm over all spatial axes, which keep a size of 1."""

def global_max_pool(x: ArrayLike, *, layout: Literal['NCHW', 'NHWC'] = 'NCHW', backend: str | None = None) -> _Result:
    """The maximum over all spatial axes, which keep a size of 1."""

def hard_sigmoid(x: ArrayLike, *, alpha: float = 0.2, beta: float = 0.5, backend: str | None = None) -> _Result:
    """`clip(alpha * x + beta, 0, 1)`."""

def hard_swish(x: ArrayLike, *, backend: str | None = None) -> _Result:
    """`x * clip(x / 6 + 0.5, 0, 1)`."""

def identity(input: ArrayLike, *, backend: str | None = None) -> _Result:
    """A copy."""

def leaky_relu(x: ArrayLike, *, alpha: float = 0.01, backend: str | None = None) -> _Result:
    """`alpha * x` below zero, and `x` elsewhere."""

def lp_pool(x: ArrayLike, *, kernel_shape: int | Sequence[int], p: int = 2, strides: int | Sequence[int] = 1, pads: int | Sequence[int] = 0, dilations: int | Sequence[int] = 1, auto_pad: Literal['NOTSET', 'VALID', 'SAME_UPPER', 'SAME_LOWER'] = 'NOTSET', ceil_mode: bool = False, layout: Literal['NCHW', 'NHWC'] = 'NCHW', backend: str | None = None) -> _Result:
    """The p-norm of each window."""

def matmul(a: ArrayLike, b: ArrayLike, *, backend: str | None = None) -> _Result:
    """The matrix product, as in NumPy: a 1-D operand is a vector, and the batch axes broadcast."""

def max(*data: ArrayLike, backend: str | None = None) -> _Result:
    """The largest of any number of operands, element by element. NaN wins."""

def max_pool(x: ArrayLike, *, kernel_shape: int | Sequence[int], strides: int | Sequence[int] = 1, pads: int | Sequence[int] = 0, dilations: int | Sequence[int] = 1, auto_pad: Literal['NOTSET', 'VALID', 'SAME_UPPER', 'SAME_LOWER'] = 'NOTSET', ceil_mode: bool = False, storage_order: Literal[0, 1] = 0, return_indices: bool = False, layout: Literal['NCHW', 'NHWC'] = 'NCHW', backend: str | None = None) -> _Result:
    """The maximum of each window. Padding never wins.

    With `return_indices`, also where each maximum lies: an int64 index into the whole of `x`, flattened
    channels first whatever `layout` is. `storage_order=1` counts the spatial axes in column-major order."""

def max_unpool(x: ArrayLike, i: ArrayLike, output_shape: _Integers | None = None, *, kernel_shape: int | Sequence[int], strides: int | Sequence[int] = 1, pads: int | Sequence[int] = 0, layout: Literal['NCHW', 'NHWC'] = 'NCHW', backend: str | None = None) -> _Result:
    """Zeros, with each element of `x` at its index in `i`, as `max_pool` gave them. Of repeats, the last.

    `output_shape`, in the order of `layout`, replaces the shape that the window implies."""

def min(*data: ArrayLike, backend: str | None = None) -> _Result:
    """The smallest of any number of operands, element by element. NaN wins."""

def mul(a: ArrayLike, b: ArrayLike, *, backend: str | None = None) -> _Result:
    """`a * b`."""

def neg(x: ArrayLike, *, backend: str | None = None) -> _Result:
    """`-x`."""

def pad(data: ArrayLike, pads: _Integers, constant_value: ArrayLike | None = None, axes: _Integers | None = None, *, mode: Literal['constant', 'reflect', 'edge', 'wrap'] = 'constant', backend: str | None = None) -> _Result:
    """Pad `axes`, by default all, by `pads`: their beginnings, then their ends. Negative pads crop, first."""

def pow(x: ArrayLike, y: ArrayLike, *, backend: str | None = None) -> _Result:
    """`x ** y`, in the type of `x`. A negative `x` takes a whole `y`."""

def range(start: ArrayLike, limit: ArrayLike, delta: ArrayLike, *, backend: str | None = None) -> _Result:
    """`start`, `start + delta` and so on, up to but not including `limit`."""

def reduce_max(data: ArrayLike, axes: _Integers | None = None, *, keepdims: bool = True, noop_with_empty_axes: bool = False, backend: str | None = None) -> _Result:
    """The maximum over `axes`. No axes means all, or none with `noop_with_empty_axes`."""

def reduce_mean(data: ArrayLike, axes: _Integers | None = None, *, keepdims: bool = True, noop_with_empty_axes: bool = False, backend: str | None = None) -> _Result:
    """The mean over `axes`, truncated for integers. No axes means what it does for `reduce_sum`."""

def reduce_sum(data: ArrayLike, axes: _Integers | None = None, *, keepdims: bool = True, noop_with_empty_axes: bool = False, backend: str | None = None) -> _Result:
    """The sum over `axes`. No axes means all, or none with `noop_with_empty_axes`."""

def relu(x: ArrayLike, *, backend: str | None = None) -> _Result:
    """`max(x, 0)`."""

def reshape(data: ArrayLike, shape: _Integers, *, allowzero: bool = False, backend: str | None = None) -> _Result:
    """The same elements in `shape`. A size of -1 is inferred, and 0 copies `data`'s unless `allowzero`."""

def shape(data: ArrayLike, *, start: int = 0, end: int | None = None, backend: str | None = None) -> _Result:
    """The sizes of the axes from `start` to before `end`, as int64."""

def sigmoid(x: ArrayLike, *, backend: str | None = None) -> _Result:
    """`1 / (1 + exp(-x))`."""

def slice(data: ArrayLike, starts: _Integers, ends: _Integers, axes: _Integers | None = None, steps: _Integers | None = None, *, backend: str | None = None) -> _Result:
    """`data[start:end:step]` along each of `axes`, by default the first ones.

    Negative bounds count from the end, and all are then clamped to the axis."""

def softmax(input: ArrayLike, *, axis: int = -1, backend: str | None = None) -> _Result:
    """`exp(input)`, scaled to sum to 1 along `axis`. It never overflows on finite input."""

def split(input: ArrayLike, split: _Integers | None = None, *, axis: int = 0, num_outputs: int | None = None, backend: str | None = None) -> tuple[_Result, ...]:
    """Cut along `axis` into parts of the sizes `split`, or `num_outputs` equal ones, the last smaller."""

def sqrt(x: ArrayLike, *, backend: str | None = None) -> _Result:
    """The square root; NaN below zero."""

def squeeze(data: ArrayLike, axes: _Integers | None = None, *, backend: str | None = None) -> _Result:
    """Without `axes`, which must have size 1. By default, without every axis of size 1."""

def sub(a: ArrayLike, b: ArrayLike, *, backend: str | None = None) -> _Result:
    """`a - b`."""

def tanh(input: ArrayLike, *, backend: str | None = None) -> _Result:
    """The hyperbolic tangent."""

def transpose(data: ArrayLike, *, perm: _Integers | None = None, backend: str | None = None) -> _Result:
    """With its axes in the order `perm`, by default reversed."""

def unsqueeze(data: ArrayLike, axes: _Integers, *, backend: str | None = None) -> _Result:
    """With a new axis of size 1 at each of `axes`, which number the axes of the result."""

def where(condition: ArrayLike, x: ArrayLike, y: ArrayLike, *, backend: str | None = None) -> _Result:
    """`x` where `condition` holds, and `y` elsewhere."""
