"""Translations of other formats onto the operator definitions."""

import os
from typing import TYPE_CHECKING

from ..api.model import Math, Model
from ..ir.errors import blamed_on

if TYPE_CHECKING:
    from onnx import ModelProto


def load(
    source: "str | os.PathLike[str] | bytes | ModelProto",
    *,
    backend: str | None = None,
    threads: int | None = None,
    math: Math = "fast",
) -> Model:
    """A model of an ONNX file, given as a path, as bytes or as a `ModelProto`.

    If any node is unsupported it raises `Unsupported`, which lists them all. `threads` and `math` are as
    for `compile`.
    """
    from .onnx_file import read_network  # importing onnx is slow

    with blamed_on("load"):
        return Model(read_network(source), backend, threads, math)
