"""How far a result is from the expected one."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ...ir.dtypes import Array


def relative_error(actual: Array, expected: Array) -> float:
    """The relative L2 error. It is infinite for another shape, or unless all NaNs and infinities agree."""
    if actual.shape != expected.shape or not _agree_where_not_finite(actual, expected):
        return math.inf
    finite = np.isfinite(expected)
    actual, expected = (array[finite].astype(np.float64) for array in (actual, expected))
    with np.errstate(over="ignore"):
        difference, size = _norm(actual - expected), _norm(expected)
    return difference and (difference / size if size else math.inf)


def _agree_where_not_finite(actual: Array, expected: Array) -> bool:
    odd = ~(np.isfinite(actual) & np.isfinite(expected))
    return np.array_equal(actual[odd], expected[odd], equal_nan=True)


def _norm(flat: Array) -> float:
    """np.linalg.norm would wake the BLAS threads, which then spin beside whatever is timed next."""
    largest = float(np.abs(flat).max(initial=0))  # the squares of float64 may be out of its range
    return largest * math.sqrt(np.square(flat / largest).sum()) if 0 < largest < math.inf else largest


def on_host(result: Any) -> Any:
    """With NumPy's arrays for any other kind, which waits for those that are lazy or on a device."""
    if result is None or type(result) is np.ndarray:
        return result
    if isinstance(result, Mapping):
        return {name: on_host(value) for name, value in result.items()}
    return list(map(on_host, result)) if isinstance(result, list | tuple) else np.asarray(result)


def _arrays_in(value: Any) -> Iterator[Array]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _arrays_in(item)
    elif value is not None:
        yield value


def are_identical(first: Any, second: Any) -> bool:
    def contents(value: Any) -> list[object]:
        return [(array.shape, array.dtype, array.tobytes()) for array in _arrays_in(value)]

    return contents(first) == contents(second)


def judged(result: Any, expected: dict[str, Any]) -> tuple[float, list[str]]:
    """The worst output's error, and what else differs. Outputs pair up by name if they can, else in order."""
    if isinstance(result, dict) and result.keys() >= expected.keys():
        result = [result[name] for name in expected]
    arrays = list(_arrays_in(result))
    wanted = [(name, array) for name, value in expected.items() for array in _arrays_in(value)]
    if len(arrays) != len(wanted):
        return math.inf, [f"it returns {len(arrays)} arrays, not {len(wanted)}"]
    errors, notes = [0.0], []
    for actual, (name, array) in zip(arrays, wanted, strict=True):
        errors.append(relative_error(actual, array) if np.can_cast(actual.dtype, float) else math.inf)
        if actual.shape != array.shape:
            notes.append(f"{name!r} has the shape {actual.shape}, not {array.shape}")
        elif actual.dtype != array.dtype:
            notes.append(f"{name!r} is {actual.dtype}, not {array.dtype}")
        elif not _agree_where_not_finite(actual, array):
            notes.append(f"{name!r} differs in a NaN or an infinity")
        elif errors[-1] and not array.any():
            notes.append(f"{name!r} should be all zeros")
    return max(errors), notes
