"""Translations of other formats onto the operator definitions."""

import os
import warnings
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from ..api.model import Math, Model
from ..ir.errors import DeviceError, blamed_on, printable
from .cached import opened

if TYPE_CHECKING:
    from onnx import ModelProto


def load(
    source: "str | os.PathLike[str] | bytes | ModelProto",
    *,
    backend: str | None = None,
    threads: int | None = None,
    math: Math = "fast",
    custom_ops: Mapping[str, Callable[..., Any]] | None = None,
) -> Model:
    """A model of an ONNX file, given as a path, as bytes or as a `ModelProto`.

    If any node is unsupported it raises `Unsupported`, which sums them up. `threads` and `math` are as
    for `compile`. `custom_ops` maps "domain::Name" to a function of `crosskern.ops` calls, which gets such a
    node's inputs in order and its attributes as keywords, in snake case.
    """
    return loaded(source, backend, threads, math, custom_ops)


def loaded(
    source: object,
    backend: str | None,
    threads: int | None,
    math: Math,
    custom_ops: object = None,
    *,
    heeds_breaks: bool = False,
) -> Model:
    with blamed_on("load"):
        try:
            network, doubts = opened(source, backend, math == "fast", custom_ops, heeds_breaks)
            model = Model(network, backend, threads, math)
        except MemoryError as error:  # what depends only on constants is computed here
            raise DeviceError.out_of_memory("load", error) from None
    for doubt in doubts:
        warnings.warn(printable(doubt), RuntimeWarning, stacklevel=3)
    return model
