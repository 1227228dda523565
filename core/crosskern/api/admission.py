"""Checks a run's inputs against the shapes and types that a graph declares."""

from collections.abc import Mapping, Sequence
from operator import itemgetter

import numpy as np

from ..ir.dtypes import OBJECT, DType, as_objects, is_coded
from ..ir.errors import InvalidArgument
from ..ir.spec import Spec
from ..runtime.values import Value


class Screen:
    """Lets through at a glance what `admitted` would return as it is."""

    def __init__(self, specs: Mapping[str, Spec | None], dtypes: Mapping[str, DType]) -> None:
        self._expected = []
        for name, spec in specs.items():
            shape = spec.shape if spec else ()
            fixed = itemgetter(slice(0), *(axis for axis, size in enumerate(shape) if isinstance(size, int)))
            self._expected.append((dtypes.get(name), len(shape), fixed, fixed(shape)))

    def passes(self, values: Sequence[Value]) -> bool:
        for value, (dtype, rank, fixed, sizes) in zip(values, self._expected, strict=True):
            if value.dtype is not dtype or len(shape := value.shape) != rank or fixed(shape) != sizes:
                return False
        return True


def admitted(
    specs: Mapping[str, Spec | None], dtypes: Mapping[str, DType], values: Sequence[Value]
) -> list[Value]:
    """The values, converted where they must be."""
    for (name, spec), value in zip(specs.items(), values, strict=True):
        if spec is None or value.dtype is OBJECT:
            continue
        pairs = zip(spec.shape, value.shape, strict=False)
        if len(spec.shape) != len(value.shape) or any(isinstance(d, int) and d != n for d, n in pairs):
            raise InvalidArgument(f"the input {name!r} has shape {value.shape}; expected {spec.shape}")
    return [_converted(n, value, dtypes[n]) for n, value in zip(specs, values, strict=True)]


def _converted(name: str, value: Value, dtype: DType) -> Value:
    """An input of the right kind but another width, converted."""
    if value.dtype == dtype:
        return value
    if isinstance(value, np.ndarray) and value.dtype is OBJECT:
        return as_objects([_converted(name, item, dtype) for item in value]) if value.ndim else value
    kinds = {value.dtype.kind, dtype.kind}
    are_alike = (kinds == {"f"} or kinds <= {"i", "u"}) and not (is_coded(dtype) or is_coded(value.dtype))
    if not isinstance(value, np.ndarray) or not are_alike:
        raise InvalidArgument(f"the input {name!r} is {value.dtype}; expected {dtype}")
    if dtype.kind != "f" and value.size:
        limits = np.iinfo(dtype)
        for extreme in int(value.min()), int(value.max()):
            if not limits.min <= extreme <= limits.max:
                raise InvalidArgument(f"the input {name!r} holds {extreme}; expected values that fit {dtype}")
    with np.errstate(over="ignore"):
        return value.astype(dtype)
