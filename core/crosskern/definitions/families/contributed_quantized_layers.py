"""The fused layers of a transformer, as ONNX Runtime's dynamic quantizer leaves them."""

from ...ir.errors import InvalidArgument, Unsupported
from ...ir.views import View
from ..operator import operator
from ..parameters import require_shape, single
from .contributed_attention import FILTER, Scoring, self_attention
from .contributed_integer_products import Left, matmul_integer_to_float
from .contributed_normalisation import EPSILON, Ids, looked_up, normalised_embeddings
from .contributed_qlinear import Grid, Scale
from .low_bits import Reals
from .quantized_products import Bytes, PairedBytes


@operator("com.microsoft::QAttention", public=False)
def quantized_attention(
    input: Left,
    weight: PairedBytes,
    bias: Reals,
    input_scale: Reals,
    weight_scale: Reals,
    mask_index: Ids | None = None,
    input_zero_point: Left | None = None,
    weight_zero_point: PairedBytes | None = None,
    past: Reals | None = None,
    *,
    num_heads: int,
    do_rotary: bool = False,
    mask_filter_value: float = FILTER,
    past_present_share_buffer: bool = False,
    scale: float = 0.0,
    unidirectional: bool = False,
) -> tuple[View, ...]:
    """`projected_attention`, of which only the projection is in integers."""
    if input.rank != 3 or weight.rank != 2:
        raise InvalidArgument(
            f"input has shape {input.shape} and weight {weight.shape}; "
            "expected [batch, length, size] and a matrix"
        )
    if past_present_share_buffer and past:
        raise Unsupported("past_present_share_buffer is not supported, as no input says how full past is")
    require_shape("bias", bias, weight.shape[1:], "one for each column of weight")
    projected = matmul_integer_to_float(
        input, weight, single("input_scale", input_scale), weight_scale,
        input_zero_point and single("input_zero_point", input_zero_point), weight_zero_point, bias,
    )  # fmt: skip
    rule = Scoring(mask_index, None, mask_filter_value, scale, unidirectional)
    return self_attention(projected, past, rule, num_heads, rotated=0 if do_rotary else None)


@operator("com.microsoft::QEmbedLayerNormalization", public=False)
def quantized_embed_layer_normalization(
    input_ids: Ids,
    segment_ids: Ids | None,
    word_embedding: Bytes,
    position_embedding: Bytes,
    segment_embedding: Bytes | None,
    gamma: Bytes,
    beta: Bytes,
    mask: Ids | None,
    word_scale: Scale,
    position_scale: Scale,
    segment_scale: Scale | None,
    gamma_scale: Scale,
    beta_scale: Scale,
    word_zero_point: Bytes,
    position_zero_point: Bytes,
    segment_zero_point: Bytes | None,
    gamma_zero_point: Bytes,
    beta_zero_point: Bytes,
    *,
    epsilon: float = EPSILON,
) -> tuple[View, ...]:
    """`embed_layer_normalization`. The tables stay in bytes: only the rows that are read become floats."""
    rows = looked_up(input_ids, segment_ids, None, word_embedding, position_embedding, segment_embedding)
    grids = [
        Grid("word", word_scale, word_zero_point, gamma.dtype),
        Grid("position", position_scale, position_zero_point, gamma.dtype),
    ]
    if segment_embedding and segment_scale and segment_zero_point:
        grids.append(Grid("segment", segment_scale, segment_zero_point, gamma.dtype))
    elif segment_embedding or segment_scale or segment_zero_point:
        raise InvalidArgument("some of the four inputs for segments are left out; expected all, or none")
    return normalised_embeddings(
        [grid.dequantized(part) for grid, part in zip(grids, rows, strict=True)],
        Grid("gamma", gamma_scale, gamma_zero_point, gamma.dtype).dequantized(gamma),
        Grid("beta", beta_scale, beta_zero_point, gamma.dtype).dequantized(beta),
        mask,
        epsilon,
    )[:2]
