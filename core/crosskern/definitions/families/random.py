"""Random operators.

An element is a function of the seed and of its position alone, so a seed gives the same numbers on every
backend and in every run. Without one, each run has a key of its own.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeAlias

import numpy as np

from ...ir.dtypes import BOOL, FLOAT32, FLOAT64, FLOATS, INT32, INT64, UINT32, UINT64, DType, working
from ...ir.errors import InvalidArgument, Unsupported
from ...ir.expressions import Expr, constant, minimum
from ...ir.sizes import Size, product
from ...ir.views import View
from ..builder import Undecided, elementwise, entropy, filled, iota, read, require_fits, reshaped
from ..operator import operator
from ..parameters import (
    Anything,
    Condition,
    Floats,
    OtherFloats,
    Sizes,
    Type,
    require_at_least,
    require_type,
    single,
)
from .conversions import converted
from .reductions import argmax, reduce_max

Words: TypeAlias = Sequence[Expr]  # of uint32


def _halves(wide: Expr) -> tuple[Expr, Expr]:
    return wide.cast(UINT32), (wide >> 32).cast(UINT32)


def philox(counter: Words, key: Words) -> Words:
    """Four random words from four and two: Philox4x32-10, by Salmon, Moraes, Dror and Shaw (2011)."""
    for _ in range(10):
        low0, high0 = _halves(counter[0].cast(UINT64) * 0xD2511F53)
        low2, high2 = _halves(counter[2].cast(UINT64) * 0xCD9E8D57)
        counter = high2 ^ counter[1] ^ key[0], low2, high0 ^ counter[3] ^ key[1], low0
        key = key[0] + 0x9E3779B9, key[1] + 0xBB67AE85
    return counter


def _drawn(shape: Sequence[Size], seed: float | None, draw: Callable[[Words], Expr]) -> View:
    """A tensor whose every element is `draw` of four random words."""
    require_at_least("shape", shape, 0)
    require_fits(View.new(shape, UINT32))
    key = (
        entropy() if seed is None else View.constant(np.array([seed + 0.0], "<f8").view("<u4").astype(UINT32))
    )
    rest = [constant(0, UINT32)] * 2
    return elementwise(
        lambda position, *key: draw(philox((*_halves(position), *rest), key)),
        reshaped(iota(product(shape)), shape),
        key.select(0, 0),
        key.select(0, 1),
    )


def _fraction(words: Words, dtype: DType, *, never_zero: bool = False) -> Expr:
    """Uniform from 0 to below 1, in the working type and with all its digits, from the first two words."""
    if dtype == FLOAT64:
        digits, whole = 53, (words[0].cast(INT64) << 21) | (words[1] >> 11).cast(INT64)
    else:
        digits, whole = 24, (words[0] >> 8).cast(INT32)
    return (whole | 1 if never_zero else whole).cast(working(dtype)) * 2.0**-digits


@operator("RandomUniform")
def random_uniform(
    *, shape: Sizes, dtype: Type = FLOAT32, high: float = 1.0, low: float = 0.0, seed: float | None = None
) -> View:
    """Uniform from `low` to below `high`."""
    require_type("dtype", dtype, FLOATS)
    with np.errstate(all="ignore"):
        first, end = dtype.type(low), dtype.type(high)
        span = working(dtype).type(end) - first
        last = np.nextafter(end, first)
    if not 0 <= span < math.inf:
        raise InvalidArgument(f"low is {low} and high is {high}; expected a finite, rising range of {dtype}")

    def draw(words: Words) -> Expr:
        # The inner minimum changes nothing, but a GPU cannot fuse across it, which would round differently.
        return minimum(minimum(_fraction(words, dtype) * span, span) + first, last).cast(dtype)

    return _drawn(shape, seed, draw)


@operator("RandomUniformLike")
def random_uniform_like(
    input: Anything,
    *,
    dtype: Type | None = None,
    high: float = 1.0,
    low: float = 0.0,
    seed: float | None = None,
) -> View:
    """`random_uniform` in the shape of `input`, and by default in its type."""
    dtype = input.dtype if dtype is None else dtype
    return random_uniform(shape=input.shape, dtype=dtype, high=high, low=low, seed=seed)


@operator("RandomNormal")
def random_normal(
    *, shape: Sizes, dtype: Type = FLOAT32, mean: float = 0.0, scale: float = 1.0, seed: float | None = None
) -> View:
    """Normal, with the standard deviation `scale`."""
    require_type("dtype", dtype, FLOATS)

    def draw(words: Words) -> Expr:  # as Box and Muller do
        radius = (_fraction(words, dtype, never_zero=True).apply("log") * -2).apply("sqrt")
        angle = _fraction(words[2:], dtype) * math.tau
        return (radius * angle.apply("cos") * scale + mean).cast(dtype)

    return _drawn(shape, seed, draw)


@operator("RandomNormalLike")
def random_normal_like(
    input: Anything,
    *,
    dtype: Type | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> View:
    """`random_normal` in the shape of `input`, and by default in its type."""
    dtype = input.dtype if dtype is None else dtype
    return random_normal(shape=input.shape, dtype=dtype, mean=mean, scale=scale, seed=seed)


@operator("Bernoulli")
def bernoulli(input: Floats, *, dtype: Type | None = None, seed: float | None = None) -> View:
    """1 with the probability in `input`, and otherwise 0. By default in the type of `input`."""
    to = input.dtype if dtype is None else dtype
    fractions = _drawn(input.shape, seed, lambda words: _fraction(words, input.dtype))
    return elementwise(lambda fraction, p: (fraction < p.cast(fraction.dtype)).cast(to), fractions, input)


@operator("Multinomial")
def multinomial(
    input: Floats, *, dtype: Type = INT32, sample_size: int = 1, seed: float | None = None
) -> View:
    """`sample_size` classes for each row of `[batch, classes]` log-probabilities, normalised or not."""
    require_type("dtype", dtype, (INT32, INT64))
    if input.rank != 2 or input.shape[1] == 0:
        raise InvalidArgument(f"input has shape {input.shape}; expected [batch, classes], with some class")
    if sample_size < 0:
        raise InvalidArgument(f"sample_size is {sample_size}; expected 0 or more")
    batch, classes = input.shape
    wide = working(input.dtype)

    def gumbel(words: Words) -> Expr:
        return -(-_fraction(words, wide, never_zero=True).apply("log")).apply("log")

    # With such noise added, each class is the largest with just its probability.
    noise = _drawn([batch, sample_size, classes], seed, gumbel)
    # Large logits would round the noise away.
    centred = elementwise(lambda x, top: x.cast(wide) - top.cast(wide), input, reduce_max(input, (1,)))
    scores = elementwise(Expr.__add__, noise, centred.insert(1))
    return converted(argmax(scores, axis=2, keepdims=False), dtype)


@operator("Dropout")
def dropout(
    data: Floats,
    ratio: OtherFloats | None = None,
    training_mode: Condition | None = None,
    *,
    seed: int | None = None,
    return_mask: bool = False,
) -> View | tuple[View, View]:
    """`data`, and a mask that keeps everything, as in inference. Training is refused unless `ratio` is 0."""
    with suppress(Undecided):  # the result does not depend on these, so a refusal can wait for them
        if training_mode is not None and read(single("training_mode", training_mode)).item():
            share = 0.5 if ratio is None else read(single("ratio", ratio)).item()
            if share != 0:
                raise Unsupported(
                    f"training_mode is true and ratio is {share}; expected inference, or a ratio of 0"
                )
    return (data, filled(constant(True, BOOL), data.shape)) if return_mask else data


@operator("Dropout", before=10)
def _dropout_with_float_mask(
    data: Floats, *, ratio: float = 0.5, return_mask: bool = False
) -> View | tuple[View, View]:
    return (data, filled(constant(1, data.dtype), data.shape)) if return_mask else data
