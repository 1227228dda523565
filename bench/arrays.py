"""What goes into a model, and when what comes out of it counts as right."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from crosskern.tools.benchmark import accuracy

Array = NDArray[Any]
Feeds = dict[str, Array]
Runner = Callable[[Feeds], Array]

TOLERANCE = 1e-4
# Two models magnify rounding: ONNX Runtime differs from itself, with and without its optimisations, by up to
QUANTIZED_TOLERANCE = 5e-3  # 1e-3 in the cosine on the quantized MiniLM,
SPEECH_TOLERANCE = 3e-4  # and by 3e-5 on the Piper voice.


def relative_error(actual: Array, expected: Array) -> float:
    """The relative L2 error. Another shape or type, or a NaN, is infinitely wrong."""
    is_sound = actual.dtype == expected.dtype and np.isfinite(actual).all()
    return accuracy.relative_error(actual, expected) if is_sound else math.inf


def cosine_error(actual: Array, expected: Array) -> float:
    """One minus the cosine, for the worst sample of the batch. The types may differ."""
    if actual.shape != expected.shape or not np.isfinite(actual).all():
        return math.inf
    a, b = (array.astype(np.float64).reshape(len(array), -1) for array in (actual, expected))
    lengths = np.sqrt(np.square(a).sum(axis=1) * np.square(b).sum(axis=1))
    return float(1 - ((a * b).sum(axis=1) / lengths).min()) if lengths.all() else math.inf
