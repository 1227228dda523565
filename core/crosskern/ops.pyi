# Written by `make stub` from the definitions. Do not edit.
# fmt: off

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from numpy.typing import ArrayLike, DTypeLike

_Integers: TypeAlias = Sequence[int] | ArrayLike
_Result: TypeAlias = Any  # a NumPy array, or a Tensor if any operand is one

def abs(x: ArrayLike, *, backend: str | None = None) -> _Result:
    """The absolute value."""

def acos(input: ArrayLike, *, backend: str | None = None) -> _Result:
    """The inverse cosine; NaN outside -1 to 1."""

def acosh(input: ArrayLike, *, backend: str | None = None) -> _Result:
    """The inverse hyperbolic cosine; NaN below 1."""

def add(a: ArrayLike, b: ArrayLike, *, backend: str | None = None) -> _Result:
    """`a + b`."""

def argmax(data: ArrayLike, *, axis: int = 0, keepdims: bool = True, select_last_index: bool = False, backend: str | None = None) -> _Result:
    """The int64 index of the first maximum along `axis`, or of the last. A NaN beats every number."""

def argmin(data: ArrayLike, *, axis: int = 0, keepdims: bool = True, select_last_index: bool = False, backend: str | None = None) -> _Result:
    """The int64 index of the first minimum along `axis`, or of the last. A NaN beats every number."""

def asin(input: ArrayLike, *, backend: str | None = None) -> _Result:
    """The inverse sine; NaN outside -1 to 1."""

def asinh(input: ArrayLike, *, backend: str | None = None) -> _Result:
    """The inverse hyperbolic sine."""

def atan(input: ArrayLike, *, backend: str | None = None) -> _Result:
    """The inverse tangent."""

def atanh(input: ArrayLike, *, backend: str | None = None) -> _Result:
    """The inverse hyperbolic tangent; NaN outside -1 to 1."""

def attention(q: ArrayLike, k: ArrayLike, v: ArrayLike, attn_mask: ArrayLike | None = None, past_key: ArrayLike | None = None, past_value: ArrayLike | None = None, nonpad_kv_seqlen: ArrayLike | None = None, *, is_causal: bool = False, kv_num_heads: int | None = None, left_window_size: int = -1, q_num_heads: int | None = None, qk_matmul_output_mode: Literal[0, 1, 2, 3] = 0, right_window_size: int = -1, scale: float | None = None, softcap: float = 0.0, softmax_precision: DTypeLike | None = None, return_present_key: bool = False, return_present_value: bool = False, return_qk_matmul_output: bool = False, backend: str | None = None) -> _Result:
    """`softmax(scale * q @ k.T + mask) @ v` for each head, where a group of query heads may share its keys.

    The operands are `[batch, heads, length, size]`, or `[batch, length, heads * size]` with the numbers of
    heads given. A mask of bools says which keys count, and one of numbers is added. A query that sees no key
    gives zeros. `qk_matmul_output_mode` picks the scores to return: scaled, capped, masked, or the weights."""

def average_pool(x: ArrayLike, *, kernel_shape: int | Sequence[int], strides: int | Sequence[int] = 1, pads: int | Sequence[int] = 0, dilations: int | Sequence[int] = 1, auto_pad: Literal['NOTSET', 'VALID', 'SAME_UPPER', 'SAME_LOWER'] = 'NOTSET', ceil_mode: bool = False, count_include_pad: bool = False, layout: Literal['NCHW', 'NHWC'] = 'NCHW', backend: str | None = None) -> _Result:
    """The mean of each window. `count_include_pad` counts the padding, but not what `ceil_mode` overhangs."""

def batch_normalization(x: ArrayLike, scale: ArrayLike, b: ArrayLike, input_mean: ArrayLike, input_var: ArrayLike, *, epsilon: float = 1e-05, layout: Literal['NCHW', 'NHWC'] = 'NCHW', backend: str | None = None) -> _Result:
    """`(x - input_mean) / sqrt(input_var + epsilon) * scale + b` for each channel, as in inference."""

def bernoulli(input: ArrayLike, *, dtype: DTypeLike | None = None, seed: float | None = None, backend: str | None = None) -> _Result:
    """1 with the probability in `input`, and otherwise 0. By default in the type of `input`."""

def bit_shift(x: ArrayLike, y: ArrayLike, *, direction: Literal['LEFT', 'RIGHT'], backend: str | None = None) -> _Result:
    """`x << y`, or `x >> y`, which keeps the sign. A negative or large `y` shifts every bit out."""

def bitcast(input: ArrayLike, *, to: DTypeLike, backend: str | None = None) -> _Result:
    """The same bits as the type `to`, of the same width. A bool is a byte, and any byte but 0 is true."""

def bitwise_and(a: ArrayLike, b: ArrayLike, *, backend: str | None = None) -> _Result:
    """`a & b`."""

def bitwise_not(x: ArrayLike, *, backend: str | None = None) -> _Result:
    """`~x`."""

def bitwise_or(a: ArrayLike, b: ArrayLike, *, backend: str | None = None) -> _Result:
    """`a | b`."""

def bitwise_xor(a: ArrayLike, b: ArrayLike, *, backend: str | None = None) -> _Result:
    """`a ^ b`."""

def cast(input: ArrayLike, *, to: DTypeLike, saturate: bool = True, round_mode: Literal['up', 'down', 'nearest'] = 'up', backend: str | None = None) -> _Result:
    """Converted to the type `to`. From float to integer it truncates and saturates, and NaN gives 0.

    To an integer of 2 or 4 bits it rounds and wraps. With `saturate`, an 8-bit float takes its largest value
    for any beyond. `round_mode` is for float8_e8m0fnu."""

def cast_like(input: ArrayLike, target_type: ArrayLike, *, saturate: bool = True, round_mode: Literal['up', 'down', 'nearest'] = 'up', backend: str | None = None) -> _Result:
    """`cast` to the type of `target_type`, whose elements are not read."""

def ceil(x: ArrayLike, *, backend: str | None = None) -> _Result:
    """Rounded up."""

def celu(x: ArrayLike, *, alpha: float = 1.0, backend: str | None = None) -> _Result:
    """`alpha * (exp(x / alpha) - 1)` below zero, and `x` elsewhere."""

def center_crop_pad(input_data: ArrayLike, shape: _Integers, *, axes: _Integers | None = None, backend: str | None = None) -> _Result:
    """Crop or pad with zeros around the centre, so that `axes`, by default the first ones, have `shape`.

    An odd cell is cropped from the end, or padded at the end."""

def clip(input: ArrayLike, min: ArrayLike | None = None, max: ArrayLike | None = None, *, backend: str | None = None) -> _Result:
    """`input` held between two scalars, of which `max` wins. Either may be left out."""

def col2im(input: ArrayLike, image_shape: _Integers, block_shape: _Integers, *, strides: int | Sequence[int] = 1, pads: int | Sequence[int] = 0, dilations: int | Sequence[int] = 1, layout: Literal['NCHW', 'NHWC'] = 'NCHW', backend: str | None = None) -> _Result:
    """Images that are the sums of their blocks, which lie where the windows of a convolution would.

    The channels of `input` run over the images' channels and then a block's cells. Its one spatial axis runs
    over the blocks."""

def compress(input: ArrayLike, condition: ArrayLike, *, axis: int | None = None, backend: str | None = None) -> _Result:
    """The slices along `axis`, or else the elements, for which `condition` holds. It may end early."""

def concat(*inputs: ArrayLike, axis: int, backend: str | None = None) -> _Result:
    """Join any number of tensors along `axis`."""

def constant_of_shape(input: _Integers, *, value: ArrayLike | None = None, backend: str | None = None) -> _Result:
    """A tensor of the shape `input` that is `value` everywhere, by default a float32 zero."""

def conv(x: ArrayLike, w: ArrayLike, b: ArrayLike | None = None, *, strides: int | Sequence[int] = 1, pads: int | Sequence[int] = 0, dilations: int | Sequence[int] = 1, group: int = 1, auto_pad: Literal['NOTSET', 'VALID', 'SAME_UPPER', 'SAME_LOWER'] = 'NOTSET', kernel_shape: int | Sequence[int] | None = None, layout: Literal['NCHW', 'NHWC'] = 'NCHW', weight_layout: Literal['OIHW', 'OHWI', 'IOHW', 'IHWO', 'HWOI', 'HWIO'] = 'OIHW', backend: str | None = None) -> _Result:
    """The correlation of `x` with the filters `w`, plus the bias `b`, over any number of spatial axes.

    In `weight_layout`, O is the output channels, I a group's input channels, and HW all the spatial axes."""

def conv_integer(x: ArrayLike, w: ArrayLike, x_zero_point: ArrayLike | None = None, w_zero_point: ArrayLike | None = None, *, strides: int | Sequence[int] = 1, pads: int | Sequence[int] = 0, dilations: int | Sequence[int] = 1, group: int = 1, auto_pad: Literal['NOTSET', 'VALID', 'SAME_UPPER', 'SAME_LOWER'] = 'NOTSET', kernel_shape: int | Sequence[int] | None = None, layout: Literal['NCHW', 'NHWC'] = 'NCHW', weight_layout: Literal['OIHW', 'OHWI', 'IOHW', 'IHWO', 'HWOI', 'HWIO'] = 'OIHW', backend: str | None = None) -> _Result:
    """`conv` of `x - x_zero_point` with `w - w_zero_point`, in int32. Each filter may have its own."""

def conv_transpose(x: ArrayLike, w: ArrayLike, b: ArrayLike | None = None, *, strides: int | Sequence[int] = 1, pads: int | Sequence[int] = 0, dilations: int | Sequence[int] = 1, group: int = 1, auto_pad: Literal['NOTSET', 'VALID', 'SAME_UPPER', 'SAME_LOWER'] = 'NOTSET', output_padding: int | Sequence[int] = 0, output_shape: _Integers | None = None, kernel_shape: int | Sequence[int] | None = None, layout: Literal['NCHW', 'NHWC'] = 'NCHW', weight_layout: Literal['OIHW', 'OHWI', 'IOHW', 'IHWO', 'HWOI', 'HWIO'] = 'IOHW', backend: str | None = None) -> _Result:
    """The sum of the filters `w`, placed `strides` apart and scaled by the cells of `x`, plus the bias `b`.

    `pads` crop the result and `output_padding` extends its ends. `output_shape`, of the spatial axes alone,
    replaces `pads`. In `weight_layout`, I is the input channels and O a group's output channels."""

def cos(input: ArrayLike, *, backend: str | None = None) -> _Result:
    """The cosine, accurate for every finite angle."""

def cosh(input: ArrayLike, *, backend: str | None = None) -> _Result:
    """The hyperbolic cosine."""

def cumprod(x: ArrayLike, axis: int | ArrayLike, *, exclusive: bool = False, reverse: bool = False, backend: str | None = None) -> _Result:
    """The running product along `axis`. `exclusive` and `reverse` mean what they do for `cumsum`."""

def cumsum(x: ArrayLike, axis: int | ArrayLike, *, exclusive: bool = False, reverse: bool = False, backend: str | None = None) -> _Result:
    """The running sum along `axis`: from the end with `reverse`, and one element behind with `exclusive`."""

def deform_conv(x: ArrayLike, w: ArrayLike, offset: ArrayLike, b: ArrayLike | None = None, mask: ArrayLike | None = None, *, strides: int | Sequence[int] = 1, pads: int | Sequence[int] = 0, dilations: int | Sequence[int] = 1, group: int = 1, offset_group: int = 1, kernel_shape: int | Sequence[int] | None = None, layout: Literal['NCHW', 'NHWC'] = 'NCHW', weight_layout: Literal['OIHW', 'OHWI', 'IOHW', 'IHWO', 'HWOI', 'HWIO'] = 'OIHW', backend: str | None = None) -> _Result:
    """`conv`, with each tap of each output moved by `offset`, read linearly, and scaled by `mask`.

    Both are images in `layout`, of the result's size. The channels of `mask` run over the offset groups and
    then the taps, and those of `offset` over the spatial axes too."""

def depth_to_space(input: ArrayLike, *, blocksize: int, mode: Literal['DCR', 'CRD'] = 'DCR', layout: Literal['NCHW', 'NHWC'] = 'NCHW', backend: str | None = None) -> _Result:
    """Spread each pixel's channels over a square of `blocksize` pixels a side.

    The channels run over the square's rows, its columns and the new channels, or with "CRD" over those first."""

def dequantize_linear(x: ArrayLike, x_scale: ArrayLike, x_zero_point: ArrayLike | None = None, *, axis: int = 1, block_size: int = 0, output_dtype: DTypeLike | None = None, backend: str | None = None) -> _Result:
    """`(x - x_zero_point) * x_scale`, as `output_dtype` or the scale's type. See `quantize_linear`."""

def dequantize_packed(x: ArrayLike, *, format: str, shape: _Integers, output_dtype: DTypeLike = 'float32', backend: str | None = None) -> _Result:
    """The tensor of `shape` that the bytes `x` hold in a GGUF `format`, such as "gguf:q4_k"."""

def det(x: ArrayLike, *, backend: str | None = None) -> _Result:
    """The determinant of a square matrix, or of each in a stack. The side is at most 256."""

def dft(input: ArrayLike, dft_length: int | ArrayLike | None = None, axis: int | ArrayLike | None = None, *, inverse: bool = False, onesided: bool = False, backend: str | None = None) -> _Result:
    """The discrete Fourier transform along `axis`, by default -2, cut or padded to `dft_length` first.

    The last axis holds a real number, or the two parts of a complex one. `onesided` leaves out the half of a
    real signal's spectrum that mirrors the other, and with `inverse` takes such a half to the real signal."""

def div(a: ArrayLike, b: ArrayLike, *, backend: str | None = None) -> _Result:
    """`a / b`. Integer division truncates, and gives 0 where `b` is 0."""

def dropout(data: ArrayLike, ratio: ArrayLike | None = None, training_mode: ArrayLike | None = None, *, seed: int | None = None, return_mask: bool = False, backend: str | None = None) -> _Result:
    """`data`, and a mask that keeps everything, as in inference. Training is refused unless `ratio` is 0."""

def dynamic_quantize_linear(x: ArrayLike, *, backend: str | None = None) -> tuple[_Result, ...]:
    """`x` as uint8, with the scale and the zero point that just cover its values and 0."""

def einsum(*inputs: ArrayLike, equation: str, backend: str | None = None) -> _Result:
    """Products of the inputs' elements, summed over the letters that the output of `equation` lacks.

    Without `->`, the output has the axes of `...`, then the letters that occur once, in ASCII order.
    Axes of size 1 broadcast."""

def elu(x: ArrayLike, *, alpha: float = 1.0, backend: str | None = None) -> _Result:
    """`alpha * (exp(x) - 1)` below zero, and `x` elsewhere."""

def equal(a: ArrayLike, b: ArrayLike, *, backend: str | None = None) -> _Result:
    """`a == b`, as bool."""

def erf(input: ArrayLike, *, backend: str | None = None) -> _Result:
    """The error function."""

def exp(input: ArrayLike, *, backend: str | None = None) -> _Result:
    """The exponential."""

def expand(input: ArrayLike, shape: _Integers, *, backend: str | None = None) -> _Result:
    """`input` broadcast against `shape`."""

def expm1(input: ArrayLike, *, backend: str | None = None) -> _Result:
    """`exp(input) - 1`, accurate near zero."""

def eye_like(input: ArrayLike, *, dtype: DTypeLike | None = None, k: int = 0, backend: str | None = None) -> _Result:
    """A matrix like `input`, of ones on diagonal `k` and zeros elsewhere. Diagonal 0 is the main one."""

def flatten(input: ArrayLike, *, axis: int = 1, backend: str | None = None) -> _Result:
    """A matrix whose rows run over the axes before `axis`, and whose columns run over the rest."""

def floor(x: ArrayLike, *, backend: str | None = None) -> _Result:
    """Rounded down."""

def gather(data: ArrayLike, indices: ArrayLike, *, axis: int = 0, backend: str | None = None) -> _Result:
    """The slices of `data` along `axis` at `indices`, of which negative ones count from the end."""

def gather_elements(data: ArrayLike, indices: ArrayLike, *, axis: int = 0, backend: str | None = None) -> _Result:
    """For each element of `indices`, that of `data` in the same place, but at that index along `axis`."""

def gather_nd(data: ArrayLike, indices: ArrayLike, *, batch_dims: int = 0, backend: str | None = None) -> _Result:
    """The slices of `data` that the tuples along the last axis of `indices` address.

    The first `batch_dims` axes are common to both, and the tuples address those that follow."""

def gelu(x: ArrayLike, *, approximate: Literal['none', 'tanh'] = 'none', backend: str | None = None) -> _Result:
    """`x * (1 + erf(x / sqrt(2))) / 2`, or its usual approximation by tanh."""

def gemm(a: ArrayLike, b: ArrayLike, c: ArrayLike | None = None, *, alpha: float = 1.0, beta: float = 1.0, trans_a: bool = False, trans_b: bool = False, backend: str | None = None) -> _Result:
    """`alpha * a @ b + beta * c`, with the last two axes of `a` or `b` swapped first if so asked.

    `b` is a matrix, `a` may have any rank from 1, and `c` broadcasts to the result."""

def global_average_pool(x: ArrayLike, *, layout: Literal['NCHW', 'NHWC'] = 'NCHW', backend: str | None = None) -> _Result:
    """The mean over all spatial axes, which keep a size of 1."""

def global_lp_pool(x: ArrayLike, *, p: int = 2, layout: Literal['NCHW', 'NHWC'] = 'NCHW', backend: str | None = None) -> _Result:
    """The p-norm over all spatial axes, which keep a size of 1."""

def global_max_pool(x: ArrayLike, *, layout: Literal['NCHW', 'NHWC'] = 'NCHW', backend: str | None = None) -> _Result:
    """The maximum over all spatial axes, which keep a size of 1."""

def greater(a: ArrayLike, b: ArrayLike, *, backend: str | None = None) -> _Result:
    """`a > b`, as bool."""

def greater_or_equal(a: ArrayLike, b: ArrayLike, *, backend: str | None = None) -> _Result:
    """`a >= b`, as bool."""

def grid_sample(x: ArrayLike, grid: ArrayLike, *, mode: Literal['linear', 'nearest', 'cubic'] = 'linear', padding_mode: Literal['zeros', 'border', 'reflection'] = 'zeros', align_corners: bool = False, layout: Literal['NCHW', 'NHWC'] = 'NCHW', backend: str | None = None) -> _Result:
    """`x` at the positions in `grid`, which is `[batch, *space, coordinate]` whatever `layout` is.

    Coordinates run from -1 to 1 across the image, and that of the last spatial axis comes first.
    Integers are interpolated in float32, and rounded to the nearest."""

def group_normalization(x: ArrayLike, scale: ArrayLike, bias: ArrayLike, *, num_groups: int, epsilon: float = 1e-05, layout: Literal['NCHW', 'NHWC'] = 'NCHW', backend: str | None = None) -> _Result:
    """As `instance_normalization`, but the channels of each of `num_groups` share a mean and a variance."""

def group_query_attention(query: ArrayLike, key: ArrayLike | None = None, value: ArrayLike | None = None, past_key: ArrayLike | None = None, past_value: ArrayLike | None = None, seqlens_k: ArrayLike | None = None, total_sequence_length: ArrayLike | None = None, cos_cache: ArrayLike | None = None, sin_cache: ArrayLike | None = None, position_ids: ArrayLike | None = None, attention_bias: ArrayLike | None = None, head_sink: ArrayLike | None = None, k_scale: ArrayLike | None = None, v_scale: ArrayLike | None = None, q_norm_weight: ArrayLike | None = None, k_norm_weight: ArrayLike | None = None, query_seqlens: ArrayLike | None = None, *, num_heads: int, kv_num_heads: int, causal: bool = True, do_rotary: bool = False, k_norm_epsilon: float | None = None, k_quant_type: Literal['NONE', 'PER_TENSOR', 'PER_CHANNEL'] = 'NONE', kv_cache_bit_width: int = 0, local_window_size: int = -1, q_norm_epsilon: float | None = None, qk_norm_epsilon: float = 1e-06, qk_output: Literal[0, 1, 2] = 0, rotary_interleaved: bool = False, scale: float = 0.0, sliding_window_cache: bool = False, smooth_softmax: int = 0, softcap: float = 0.0, v_quant_type: Literal['NONE', 'PER_TENSOR', 'PER_CHANNEL'] = 'NONE', backend: str | None = None) -> tuple[_Result, ...]:
    """Causal attention of new tokens over a cache. Returns its result, and the cache's keys and values.

    `query` is `[batch, length, num_heads * size]`; without `key` and `value`, their heads follow its own. The
    cache is `[batch, kv_num_heads, rows, size]`. `seqlens_k` has each item's last position, with the new
    tokens, and `total_sequence_length` the largest count of them all; both are required. A query sees the
    last `local_window_size` keys. With `qk_output`, the scores (1) or the weights (2) are returned too.
    With `sliding_window_cache`, a cache that holds a window stops growing, and drops its oldest rows instead."""

def gru(x: ArrayLike, w: ArrayLike, r: ArrayLike, b: ArrayLike | None = None, sequence_lens: ArrayLike | None = None, initial_h: ArrayLike | None = None, *, activation_alpha: Sequence[float] | None = None, activation_beta: Sequence[float] | None = None, activations: Sequence[str] | None = None, clip: float | None = None, direction: Literal['forward', 'reverse', 'bidirectional'] = 'forward', hidden_size: int | None = None, layout: Literal[0, 1] = 0, linear_before_reset: bool = False, return_y_h: bool = False, backend: str | None = None) -> _Result:
    """A layer of gated recurrent units, with shapes as for `rnn`. The gates are update, reset and hidden."""

def hard_sigmoid(x: ArrayLike, *, alpha: float = 0.2, beta: float = 0.5, backend: str | None = None) -> _Result:
    """`clip(alpha * x + beta, 0, 1)`."""

def hard_swish(x: ArrayLike, *, backend: str | None = None) -> _Result:
    """`x * clip(x / 6 + 0.5, 0, 1)`."""

def hardmax(input: ArrayLike, *, axis: int = -1, backend: str | None = None) -> _Result:
    """1 at the first maximum along `axis`, or the first NaN, and 0 elsewhere."""

def identity(input: ArrayLike, *, backend: str | None = None) -> _Result:
    """A copy."""

def instance_normalization(input: ArrayLike, scale: ArrayLike, b: ArrayLike, *, epsilon: float = 1e-05, layout: Literal['NCHW', 'NHWC'] = 'NCHW', backend: str | None = None) -> _Result:
    """`(input - mean) / sqrt(variance + epsilon) * scale + b`, over each channel of each image."""

def isinf(x: ArrayLike, *, detect_negative: bool = True, detect_positive: bool = True, backend: str | None = None) -> _Result:
    """Where `x` is an infinity of a sign that is to be detected."""

def isnan(x: ArrayLike, *, backend: str | None = None) -> _Result:
    """Where `x` is NaN."""

def layer_normalization(x: ArrayLike, scale: ArrayLike, b: ArrayLike | None = None, *, axis: int = -1, epsilon: float = 1e-05, return_mean: bool = False, return_inv_std_dev: bool = False, backend: str | None = None) -> _Result:
    """`(x - mean) / sqrt(variance + epsilon) * scale + b`, over `axis` and all the axes after it.

    The mean and the inverse of that root are float32, and keep those axes with a size of 1."""

def leaky_relu(x: ArrayLike, *, alpha: float = 0.01, backend: str | None = None) -> _Result:
    """`alpha * x` below zero, and `x` elsewhere."""

def less(a: ArrayLike, b: ArrayLike, *, backend: str | None = None) -> _Result:
    """`a < b`, as bool."""

def less_or_equal(a: ArrayLike, b: ArrayLike, *, backend: str | None = None) -> _Result:
    """`a <= b`, as bool."""

def log(input: ArrayLike, *, backend: str | None = None) -> _Result:
    """The natural logarithm; NaN below zero."""

def log1p(input: ArrayLike, *, backend: str | None = None) -> _Result:
    """`log(1 + input)`, accurate near zero."""

def log_softmax(input: ArrayLike, *, axis: int = -1, backend: str | None = None) -> _Result:
    """The logarithm of `softmax`, which stays accurate where that would round to 0 or to 1."""

def logical_and(a: ArrayLike, b: ArrayLike, *, backend: str | None = None) -> _Result:
    """Where both hold."""

def logical_not(x: ArrayLike, *, backend: str | None = None) -> _Result:
    """Where `x` does not hold."""

def logical_or(a: ArrayLike, b: ArrayLike, *, backend: str | None = None) -> _Result:
    """Where either holds."""

def logical_xor(a: ArrayLike, b: ArrayLike, *, backend: str | None = None) -> _Result:
    """Where exactly one holds."""

def lp_normalization(input: ArrayLike, *, axis: int = -1, p: Literal[1, 2] = 2, backend: str | None = None) -> _Result:
    """`input` over its p-norm along `axis`, or 0 where that is 0."""

def lp_pool(x: ArrayLike, *, kernel_shape: int | Sequence[int], p: int = 2, strides: int | Sequence[int] = 1, pads: int | Sequence[int] = 0, dilations: int | Sequence[int] = 1, auto_pad: Literal['NOTSET', 'VALID', 'SAME_UPPER', 'SAME_LOWER'] = 'NOTSET', ceil_mode: bool = False, layout: Literal['NCHW', 'NHWC'] = 'NCHW', backend: str | None = None) -> _Result:
    """The p-norm of each window."""

def lrn(x: ArrayLike, *, size: int, alpha: float = 0.0001, beta: float = 0.75, bias: float = 1.0, layout: Literal['NCHW', 'NHWC'] = 'NCHW', backend: str | None = None) -> _Result:
    """`x / (bias + alpha / size * sum(x * x)) ** beta`, where the sum is over `size` channels around each."""

def lstm(x: ArrayLike, w: ArrayLike, r: ArrayLike, b: ArrayLike | None = None, sequence_lens: ArrayLike | None = None, initial_h: ArrayLike | None = None, initial_c: ArrayLike | None = None, p: ArrayLike | None = None, *, activation_alpha: Sequence[float] | None = None, activation_beta: Sequence[float] | None = None, activations: Sequence[str] | None = None, clip: float | None = None, direction: Literal['forward', 'reverse', 'bidirectional'] = 'forward', hidden_size: int | None = None, input_forget: bool = False, layout: Literal[0, 1] = 0, return_y_h: bool = False, return_y_c: bool = False, backend: str | None = None) -> _Result:
    """A layer of long short-term memory, with shapes as for `rnn`.

    The gates are input, output, forget and cell, and `p` holds peepholes for the first three. With
    `input_forget` the forget gate is 1 less the input gate. `clip` bounds what goes into the gates'
    activations, and not the cell."""

def matmul(a: ArrayLike, b: ArrayLike, *, backend: str | None = None) -> _Result:
    """The matrix product, as in NumPy: a 1-D operand is a vector, and the batch axes broadcast."""

def matmul_integer(a: ArrayLike, b: ArrayLike, a_zero_point: ArrayLike | None = None, b_zero_point: ArrayLike | None = None, *, backend: str | None = None) -> _Result:
    """`(a - a_zero_point) @ (b - b_zero_point)` in int32.

    A zero point is a scalar, or there is one for each row of `a` or each column of `b`."""

def matmul_nbits(a: ArrayLike, b: ArrayLike, scales: ArrayLike, zero_points: ArrayLike | None = None, g_idx: ArrayLike | None = None, bias: ArrayLike | None = None, *, k: int, n: int, block_size: int, bits: Literal[2, 4, 8] = 4, accuracy_level: Literal[0, 1, 2, 3, 4] = 0, weight_prepacked: Literal[0] = 0, backend: str | None = None) -> _Result:
    """`a @ ((codes - zero_points) * scales).T + bias`, where `a` is `[..., k]` and the codes `[n, k]`.

    `b` is `[n, blocks, bytes]`, with the first code in a byte's low end, and `scales` is `[n, blocks]`. Zero
    points are floats like the scales or are packed like the codes, and are `2 ** (bits - 1)` by default.
    `g_idx` names each position's block. At `accuracy_level` 4, `cpu` rounds each block of `a` to int8."""

def max(*data: ArrayLike, backend: str | None = None) -> _Result:
    """The largest of any number of operands, element by element. NaN wins."""

def max_pool(x: ArrayLike, *, kernel_shape: int | Sequence[int], strides: int | Sequence[int] = 1, pads: int | Sequence[int] = 0, dilations: int | Sequence[int] = 1, auto_pad: Literal['NOTSET', 'VALID', 'SAME_UPPER', 'SAME_LOWER'] = 'NOTSET', ceil_mode: bool = False, storage_order: Literal[0, 1] = 0, return_indices: bool = False, layout: Literal['NCHW', 'NHWC'] = 'NCHW', backend: str | None = None) -> _Result:
    """The maximum of each window. Padding never wins.

    With `return_indices`, also where each maximum lies: an int64 index into the whole of `x`, flattened
    channels first whatever `layout` is. `storage_order=1` counts the spatial axes in column-major order."""

def max_roi_pool(x: ArrayLike, rois: ArrayLike, *, pooled_shape: int | Sequence[int], spatial_scale: float = 1.0, layout: Literal['NCHW', 'NHWC'] = 'NCHW', backend: str | None = None) -> _Result:
    """For each row `image, x1, y1, x2, y2` of `rois`, the maxima of a grid of bins, or 0 outside the image.

    The corners are rounded to cells, and both belong to the region. A bin takes each cell that it touches."""

def max_unpool(x: ArrayLike, i: ArrayLike, output_shape: _Integers | None = None, *, kernel_shape: int | Sequence[int], strides: int | Sequence[int] = 1, pads: int | Sequence[int] = 0, layout: Literal['NCHW', 'NHWC'] = 'NCHW', backend: str | None = None) -> _Result:
    """Zeros, with each element of `x` at its index in `i`, as `max_pool` gave them. Of repeats, the last.

    `output_shape`, in the order of `layout`, replaces the shape that the window implies."""

def mean(*data: ArrayLike, backend: str | None = None) -> _Result:
    """The mean of any number of operands, element by element."""

def mel_weight_matrix(num_mel_bins: int | ArrayLike, dft_length: int | ArrayLike, sample_rate: int | ArrayLike, lower_edge_hertz: float, upper_edge_hertz: float, *, output_datatype: DTypeLike = 'float32', backend: str | None = None) -> _Result:
    """`[dft_length // 2 + 1, num_mel_bins]`: triangles of height 1, evenly spaced on the mel scale.

    Each corner is rounded down to a bin of the spectrum."""

def min(*data: ArrayLike, backend: str | None = None) -> _Result:
    """The smallest of any number of operands, element by element. NaN wins."""

def mish(x: ArrayLike, *, backend: str | None = None) -> _Result:
    """`x * tanh(softplus(x))`."""

def mod(a: ArrayLike, b: ArrayLike, *, fmod: bool = False, backend: str | None = None) -> _Result:
    """The remainder of `a / b`, with the sign of `b`, or of `a` with `fmod`. An integer modulo 0 is 0."""

def mul(a: ArrayLike, b: ArrayLike, *, backend: str | None = None) -> _Result:
    """`a * b`."""

def multinomial(input: ArrayLike, *, dtype: DTypeLike = 'int32', sample_size: int = 1, seed: float | None = None, backend: str | None = None) -> _Result:
    """`sample_size` classes for each row of `[batch, classes]` log-probabilities, normalised or not."""

def neg(x: ArrayLike, *, backend: str | None = None) -> _Result:
    """`-x`."""

def non_max_suppression(boxes: ArrayLike, scores: ArrayLike, max_output_boxes_per_class: ArrayLike | None = None, iou_threshold: ArrayLike | None = None, score_threshold: ArrayLike | None = None, *, center_point_box: bool = False, backend: str | None = None) -> _Result:
    """The best boxes of each batch and class that overlap no better one, as int64 rows `[batch, class, box]`.

    `boxes` is `[batch, box, 4]`: two opposite corners, or with `center_point_box` a centre and two extents.
    `scores` is `[batch, class, box]`. A box must score above `score_threshold`, and is dropped if its
    intersection over union with a chosen one is above `iou_threshold`. That and the most boxes default to 0."""

def nonzero(x: ArrayLike, *, backend: str | None = None) -> _Result:
    """`[rank, count]`: the int64 coordinates of the elements that are not zero, in row-major order."""

def one_hot(indices: ArrayLike, depth: float | ArrayLike, values: ArrayLike, *, axis: int = -1, backend: str | None = None) -> _Result:
    """With a new `axis` of size `depth` that holds `values[1]` at each index, and `values[0]` elsewhere.

    A negative index counts from the end. One that is out of range, or NaN, marks nothing."""

def pad(data: ArrayLike, pads: _Integers, constant_value: ArrayLike | None = None, axes: _Integers | None = None, *, mode: Literal['constant', 'reflect', 'edge', 'wrap'] = 'constant', backend: str | None = None) -> _Result:
    """Pad `axes`, by default all, by `pads`: their beginnings, then their ends. Negative pads crop, first."""

def pow(x: ArrayLike, y: ArrayLike, *, backend: str | None = None) -> _Result:
    """`x ** y`, in the type of `x`. A negative `x` takes a whole `y`."""

def prelu(x: ArrayLike, slope: ArrayLike, *, backend: str | None = None) -> _Result:
    """`slope * x` below zero, and `x` elsewhere. The two broadcast."""

def qlinear_conv(x: ArrayLike, x_scale: ArrayLike, x_zero_point: ArrayLike, w: ArrayLike, w_scale: ArrayLike, w_zero_point: ArrayLike, y_scale: ArrayLike, y_zero_point: ArrayLike, b: ArrayLike | None = None, *, strides: int | Sequence[int] = 1, pads: int | Sequence[int] = 0, dilations: int | Sequence[int] = 1, group: int = 1, auto_pad: Literal['NOTSET', 'VALID', 'SAME_UPPER', 'SAME_LOWER'] = 'NOTSET', kernel_shape: int | Sequence[int] | None = None, layout: Literal['NCHW', 'NHWC'] = 'NCHW', weight_layout: Literal['OIHW', 'OHWI', 'IOHW', 'IHWO', 'HWOI', 'HWIO'] = 'OIHW', backend: str | None = None) -> _Result:
    """`conv_integer` plus the bias `b`, quantized. Each filter may have its own scale and zero point."""

def qlinear_matmul(a: ArrayLike, a_scale: ArrayLike, a_zero_point: ArrayLike, b: ArrayLike, b_scale: ArrayLike, b_zero_point: ArrayLike, y_scale: ArrayLike, y_zero_point: ArrayLike, *, backend: str | None = None) -> _Result:
    """The product of two quantized matrices, quantized. Scales are shaped as in `matmul_integer`."""

def quantize_linear(x: ArrayLike, y_scale: ArrayLike, y_zero_point: ArrayLike | None = None, *, axis: int = 1, block_size: int = 0, output_dtype: DTypeLike | None = None, precision: DTypeLike | None = None, saturate: bool = True, backend: str | None = None) -> _Result:
    """`round(x / y_scale) + y_zero_point`, saturated to the zero point's type, `output_dtype` or uint8.

    There is one scale, one for each position along `axis`, or one for each `block_size` elements along it.
    The division is done in `precision`, by default the type of the scale. To a float type, the sum is rounded
    as by `cast`, with `saturate`."""

def random_normal(*, shape: _Integers, dtype: DTypeLike = 'float32', mean: float = 0.0, scale: float = 1.0, seed: float | None = None, backend: str | None = None) -> _Result:
    """Normal, with the standard deviation `scale`."""

def random_normal_like(input: ArrayLike, *, dtype: DTypeLike | None = None, mean: float = 0.0, scale: float = 1.0, seed: float | None = None, backend: str | None = None) -> _Result:
    """`random_normal` in the shape of `input`, and by default in its type."""

def random_uniform(*, shape: _Integers, dtype: DTypeLike = 'float32', high: float = 1.0, low: float = 0.0, seed: float | None = None, backend: str | None = None) -> _Result:
    """Uniform from `low` to below `high`."""

def random_uniform_like(input: ArrayLike, *, dtype: DTypeLike | None = None, high: float = 1.0, low: float = 0.0, seed: float | None = None, backend: str | None = None) -> _Result:
    """`random_uniform` in the shape of `input`, and by default in its type."""

def range(start: ArrayLike, limit: ArrayLike, delta: ArrayLike, *, backend: str | None = None) -> _Result:
    """`start`, `start + delta` and so on, up to but not including `limit`."""

def reciprocal(x: ArrayLike, *, backend: str | None = None) -> _Result:
    """`1 / x`."""

def reduce_l1(data: ArrayLike, axes: _Integers | None = None, *, keepdims: bool = True, noop_with_empty_axes: bool = False, backend: str | None = None) -> _Result:
    """The sum of the absolute values over `axes`. No axes means what it does for `reduce_sum`."""

def reduce_l2(data: ArrayLike, axes: _Integers | None = None, *, keepdims: bool = True, noop_with_empty_axes: bool = False, backend: str | None = None) -> _Result:
    """The Euclidean norm over `axes`, truncated for integers. No axes means what it does for `reduce_sum`."""

def reduce_log_sum(data: ArrayLike, axes: _Integers | None = None, *, keepdims: bool = True, noop_with_empty_axes: bool = False, backend: str | None = None) -> _Result:
    """The logarithm of the sum over `axes`. No axes means what it does for `reduce_sum`."""

def reduce_log_sum_exp(data: ArrayLike, axes: _Integers | None = None, *, keepdims: bool = True, noop_with_empty_axes: bool = False, backend: str | None = None) -> _Result:
    """`log(sum(exp(data)))` over `axes`, with no overflow. No axes means what it does for `reduce_sum`."""

def reduce_max(data: ArrayLike, axes: _Integers | None = None, *, keepdims: bool = True, noop_with_empty_axes: bool = False, backend: str | None = None) -> _Result:
    """The maximum over `axes`. No axes means all, or none with `noop_with_empty_axes`."""

def reduce_mean(data: ArrayLike, axes: _Integers | None = None, *, keepdims: bool = True, noop_with_empty_axes: bool = False, backend: str | None = None) -> _Result:
    """The mean over `axes`, truncated for integers. No axes means what it does for `reduce_sum`."""

def reduce_min(data: ArrayLike, axes: _Integers | None = None, *, keepdims: bool = True, noop_with_empty_axes: bool = False, backend: str | None = None) -> _Result:
    """The minimum over `axes`. No axes means all, or none with `noop_with_empty_axes`."""

def reduce_prod(data: ArrayLike, axes: _Integers | None = None, *, keepdims: bool = True, noop_with_empty_axes: bool = False, backend: str | None = None) -> _Result:
    """The product over `axes`. No axes means all, or none with `noop_with_empty_axes`."""

def reduce_sum(data: ArrayLike, axes: _Integers | None = None, *, keepdims: bool = True, noop_with_empty_axes: bool = False, backend: str | None = None) -> _Result:
    """The sum over `axes`. No axes means all, or none with `noop_with_empty_axes`."""

def reduce_sum_square(data: ArrayLike, axes: _Integers | None = None, *, keepdims: bool = True, noop_with_empty_axes: bool = False, backend: str | None = None) -> _Result:
    """The sum of the squares over `axes`. No axes means what it does for `reduce_sum`."""

def relu(x: ArrayLike, *, backend: str | None = None) -> _Result:
    """`max(x, 0)`."""

def reshape(data: ArrayLike, shape: _Integers, *, allowzero: bool = False, backend: str | None = None) -> _Result:
    """The same elements in `shape`. A size of -1 is inferred, and 0 copies `data`'s unless `allowzero`."""

def resize(x: ArrayLike, roi: ArrayLike | None = None, scales: ArrayLike | None = None, sizes: _Integers | None = None, *, mode: Literal['nearest', 'linear', 'cubic'] = 'nearest', coordinate_transformation_mode: Literal['half_pixel', 'pytorch_half_pixel', 'align_corners', 'asymmetric', 'tf_crop_and_resize', 'half_pixel_symmetric', 'tf_half_pixel_for_nn'] = 'half_pixel', nearest_mode: Literal['round_prefer_floor', 'round_prefer_ceil', 'floor', 'ceil'] = 'round_prefer_floor', cubic_coeff_a: float = -0.75, exclude_outside: bool = False, extrapolation_value: float = 0.0, antialias: bool = False, axes: _Integers | None = None, keep_aspect_ratio_policy: Literal['stretch', 'not_larger', 'not_smaller'] = 'stretch', layout: Literal['NCHW', 'NHWC'] = 'NCHW', backend: str | None = None) -> _Result:
    """`x` with `axes`, by default all, stretched by `scales` or to `sizes`.

    `roi` is for "tf_crop_and_resize": where the axes start and then where they end, from 0 to 1.
    Integers are interpolated in float32, and rounded to the nearest.
    `roi`, `scales`, `sizes` and `axes` have the channels first whatever `layout` is."""

def reverse_sequence(input: ArrayLike, sequence_lens: ArrayLike, *, batch_axis: Literal[0, 1] = 1, time_axis: Literal[0, 1] = 0, backend: str | None = None) -> _Result:
    """With the first `sequence_lens[i]` steps of each sequence `i` in reverse order."""

def rms_normalization(x: ArrayLike, scale: ArrayLike, *, axis: int = -1, epsilon: float = 1e-05, backend: str | None = None) -> _Result:
    """`x / sqrt(mean(x * x) + epsilon) * scale`, over `axis` and all after it, in the type of `scale`."""

def rnn(x: ArrayLike, w: ArrayLike, r: ArrayLike, b: ArrayLike | None = None, sequence_lens: ArrayLike | None = None, initial_h: ArrayLike | None = None, *, activation_alpha: Sequence[float] | None = None, activation_beta: Sequence[float] | None = None, activations: Sequence[str] = ('Tanh', 'Tanh'), clip: float | None = None, direction: Literal['forward', 'reverse', 'bidirectional'] = 'forward', hidden_size: int | None = None, layout: Literal[0, 1] = 0, return_y_h: bool = False, backend: str | None = None) -> _Result:
    """`h = f(x @ w.T + h @ r.T + biases)` at each step, as `[steps, directions, batch, hidden_size]`.

    `x` is `[steps, batch, inputs]`. With `layout=1` the batch comes first, in the states and results too.
    Past the end of a sequence the result is zero."""

def roi_align(x: ArrayLike, rois: ArrayLike, batch_indices: ArrayLike, *, output_height: int = 1, output_width: int = 1, mode: Literal['avg', 'max'] = 'avg', sampling_ratio: int = 0, spatial_scale: float = 1.0, coordinate_transformation_mode: Literal['half_pixel', 'output_half_pixel'] = 'half_pixel', layout: Literal['NCHW', 'NHWC'] = 'NCHW', backend: str | None = None) -> _Result:
    """For each row `x1, y1, x2, y2` of `rois`, a grid of bins that pool linear samples of its image.

    A bin has `sampling_ratio` samples each way, or if that is 0, as many as it is cells long.
    "max" takes the largest of the samples' weighted corners, as ONNX's tests and ONNX Runtime do."""

def rotary_embedding(x: ArrayLike, cos_cache: ArrayLike, sin_cache: ArrayLike, position_ids: ArrayLike | None = None, *, interleaved: bool = False, num_heads: int | None = None, rotary_embedding_dim: int = 0, backend: str | None = None) -> _Result:
    """Rotate pairs among the first `rotary_embedding_dim` elements of each head, by default all of them.

    A pair is two neighbours if `interleaved`, and otherwise has an element in each half. The caches are
    `[batch, length, pairs]`, or `[positions, pairs]` with `position_ids`."""

def round(x: ArrayLike, *, backend: str | None = None) -> _Result:
    """Rounded to the nearest whole number, and on a tie to the even one."""

def scatter_elements(data: ArrayLike, indices: ArrayLike, updates: ArrayLike, *, axis: int = 0, reduction: Literal['none', 'add', 'mul', 'max', 'min', 'mean'] = 'none', backend: str | None = None) -> _Result:
    """`data`, with each element of `updates` in the place that `gather_elements` would read for its index.

    Of several for one place the last wins, unless `reduction` combines them and the element of `data`."""

def scatter_nd(data: ArrayLike, indices: ArrayLike, updates: ArrayLike, *, reduction: Literal['none', 'add', 'mul', 'max', 'min', 'mean'] = 'none', backend: str | None = None) -> _Result:
    """`data`, with the slices of `updates` where the tuples along the last axis of `indices` point.

    Of several for one place the last wins, unless `reduction` combines them and the slice of `data`."""

def selu(x: ArrayLike, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323, backend: str | None = None) -> _Result:
    """`gamma * elu(x, alpha)`."""

def shape(data: ArrayLike, *, start: int = 0, end: int | None = None, backend: str | None = None) -> _Result:
    """The sizes of the axes from `start` to before `end`, as int64."""

def shrink(input: ArrayLike, *, bias: float = 0.0, lambd: float = 0.5, backend: str | None = None) -> _Result:
    """`input + bias` below `-lambd`, `input - bias` above `lambd`, and 0 elsewhere. Integers truncate."""

def sigmoid(x: ArrayLike, *, backend: str | None = None) -> _Result:
    """`1 / (1 + exp(-x))`."""

def sign(input: ArrayLike, *, backend: str | None = None) -> _Result:
    """1 above zero and -1 below it. Zero and NaN stay as they are."""

def sin(input: ArrayLike, *, backend: str | None = None) -> _Result:
    """The sine, accurate for every finite angle."""

def sinh(input: ArrayLike, *, backend: str | None = None) -> _Result:
    """The hyperbolic sine."""

def size(data: ArrayLike, *, backend: str | None = None) -> _Result:
    """The number of elements, as an int64 scalar."""

def slice(data: ArrayLike, starts: _Integers, ends: _Integers, axes: _Integers | None = None, steps: _Integers | None = None, *, backend: str | None = None) -> _Result:
    """`data[start:end:step]` along each of `axes`, by default the first ones.

    Negative bounds count from the end, and all are then clamped to the axis."""

def softmax(input: ArrayLike, *, axis: int = -1, backend: str | None = None) -> _Result:
    """`exp(input)`, scaled to sum to 1 along `axis`. It never overflows on finite input."""

def softplus(x: ArrayLike, *, backend: str | None = None) -> _Result:
    """`log(1 + exp(x))`."""

def softsign(input: ArrayLike, *, backend: str | None = None) -> _Result:
    """`input / (1 + abs(input))`."""

def space_to_depth(input: ArrayLike, *, blocksize: int, mode: Literal['DCR', 'CRD'] = 'DCR', layout: Literal['NCHW', 'NHWC'] = 'NCHW', backend: str | None = None) -> _Result:
    """Make each square of `blocksize` pixels a side into one pixel. It undoes `depth_to_space`."""

def split(input: ArrayLike, split: _Integers | None = None, *, axis: int = 0, num_outputs: int | None = None, backend: str | None = None) -> tuple[_Result, ...]:
    """Cut along `axis` into parts of the sizes `split`, or `num_outputs` equal ones, the last smaller."""

def sqrt(x: ArrayLike, *, backend: str | None = None) -> _Result:
    """The square root; NaN below zero."""

def squeeze(data: ArrayLike, axes: _Integers | None = None, *, backend: str | None = None) -> _Result:
    """Without `axes`, which must have size 1. By default, without every axis of size 1."""

def stft(signal: ArrayLike, frame_step: int | ArrayLike, window: ArrayLike | None = None, frame_length: int | ArrayLike | None = None, *, onesided: bool = True, backend: str | None = None) -> _Result:
    """`[batch, frame, bin, 2]`: the `dft` of each frame of `[batch, sample, 1 or 2]`, times `window`.

    A frame has `frame_length` samples, by default as many as `window`, or else as the signal."""

def sub(a: ArrayLike, b: ArrayLike, *, backend: str | None = None) -> _Result:
    """`a - b`."""

def sum(*data: ArrayLike, backend: str | None = None) -> _Result:
    """The sum of any number of operands, element by element."""

def swish(x: ArrayLike, *, alpha: float = 1.0, backend: str | None = None) -> _Result:
    """`x * sigmoid(alpha * x)`."""

def tan(input: ArrayLike, *, backend: str | None = None) -> _Result:
    """The tangent, accurate for every finite angle."""

def tanh(input: ArrayLike, *, backend: str | None = None) -> _Result:
    """The hyperbolic tangent."""

def tensor_scatter(past_cache: ArrayLike, update: ArrayLike, write_indices: ArrayLike | None = None, *, axis: int = -2, mode: Literal['linear', 'circular'] = 'linear', backend: str | None = None) -> _Result:
    """`past_cache`, with each item of the batch `update` written along `axis` from its index, by default 0.

    It must fit there, unless `mode` lets it wrap around."""

def thresholded_relu(x: ArrayLike, *, alpha: float = 1.0, backend: str | None = None) -> _Result:
    """`x` above `alpha`, and 0 elsewhere."""

def tile(input: ArrayLike, repeats: _Integers, *, backend: str | None = None) -> _Result:
    """`input` laid end to end along each axis, as many times as `repeats` says."""

def topk(x: ArrayLike, k: int | ArrayLike, *, axis: int = -1, largest: bool = True, sorted: bool = True, backend: str | None = None) -> tuple[_Result, ...]:
    """The `k` largest or smallest elements along `axis`, and their int64 indices. They are always sorted.

    Of equal elements the first comes first. NaN is larger than any number."""

def transpose(data: ArrayLike, *, perm: _Integers | None = None, backend: str | None = None) -> _Result:
    """With its axes in the order `perm`, by default reversed."""

def trilu(input: ArrayLike, k: ArrayLike | None = None, *, upper: bool = True, backend: str | None = None) -> _Result:
    """Each matrix with zeros below diagonal `k`, or above it unless `upper`. Diagonal 0 is the main one."""

def unique(x: ArrayLike, *, axis: int | None = None, sorted: bool = True, return_indices: bool = False, return_inverse_indices: bool = False, return_counts: bool = False, backend: str | None = None) -> _Result:
    """The first of each kind of slice along `axis`, or else of element: ascending, or in the order of `x`.

    All NaNs are of one kind, which is the largest, and -0 is of the kind of 0. The other results are int64:
    where in `x` each result is, which result each slice of `x` equals, and how many equal each result."""

def unsqueeze(data: ArrayLike, axes: _Integers, *, backend: str | None = None) -> _Result:
    """With a new axis of size 1 at each of `axes`, which number the axes of the result."""

def where(condition: ArrayLike, x: ArrayLike, y: ArrayLike, *, backend: str | None = None) -> _Result:
    """`x` where `condition` holds, and `y` elsewhere."""
