"""A model's inputs for the command line: from files, or seeded random data."""

import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..api.model import Model
from ..ir.dtypes import Array
from ..ir.errors import InvalidArgument
from ..ir.spec import Spec


def gather_feeds(model: Model, files: Sequence[str], dims: Sequence[str], seed: int) -> dict[str, Any]:
    """Each of `files` is `path` or `name=path`. With no files, all are random. A sequence gets one tensor."""
    arrays = _arrays(model, files, dims, seed)
    return {name: [array] if name in model._source.sequences else array for name, array in arrays.items()}


def _arrays(model: Model, files: Sequence[str], dims: Sequence[str], seed: int) -> dict[str, Array]:
    if files and dims:
        raise InvalidArgument("--dim sizes random inputs; expected either it or input files")
    if not files:
        return _random_feeds(model.inputs, dims, seed)
    feeds: dict[str, Array] = {}
    unnamed, names = [], [*model.inputs, *model._source.defaults]
    for argument in files:
        name = next((name for name in names if argument.startswith(f"{name}=")), None)
        arrays = _read(Path(argument if name is None else argument.removeprefix(f"{name}=")))
        for own, array in arrays:
            if name is None and len(arrays) == 1 and own not in names:
                unnamed.append(array)
            elif feeds.setdefault(name or own, array) is not array:
                raise InvalidArgument(f"the input {name or own!r} is given twice")
    remaining = [name for name in model.inputs if name not in feeds]
    if len(unnamed) > len(remaining):
        raise InvalidArgument(f"got {len(feeds) + len(unnamed)} inputs; expected {list(model.inputs)}")
    return feeds | dict(zip(remaining, unnamed, strict=False))


def _read(path: Path) -> list[tuple[str, Array]]:
    """The arrays in a file, with the names that it gives them."""
    import onnx
    from google.protobuf.message import DecodeError

    try:
        if path.suffix.lower() == ".pb":
            tensor = onnx.load_tensor(path)
            return [(tensor.name, onnx.numpy_helper.to_array(tensor))]
        loaded = np.load(path)
        if isinstance(loaded, np.ndarray):
            return [("", loaded)]
        with loaded:
            return list(loaded.items())
    except OSError as error:
        raise InvalidArgument(f"cannot read {str(path)!r}: {error.strerror}") from None
    except (ValueError, TypeError, EOFError, DecodeError, zipfile.BadZipFile):
        raise InvalidArgument(f"{str(path)!r} is not a whole .npy, .npz or .pb file of numbers") from None


def _random_feeds(inputs: dict[str, Spec | None], dims: Sequence[str], seed: int) -> dict[str, Array]:
    free = {d for spec in inputs.values() if spec for d in spec.shape if isinstance(d, str)}
    sizes: dict[str | None, int] = {}
    for dim in dims:
        name, _, size = dim.rpartition("=")
        if name not in free or not size.isdecimal():
            raise InvalidArgument(f"--dim is {dim!r}; expected NAME=SIZE, with a name among {sorted(free)}")
        sizes[name] = int(size)
    generator = np.random.default_rng(seed)
    feeds = {}
    for name, spec in inputs.items():
        if spec is None:
            raise InvalidArgument(f"the model gives no shape for the input {name!r}; expected a file for it")
        shape = [d if isinstance(d, int) else sizes.get(d, 1) for d in spec.shape]
        # 0 and 1 suit masks, and are in range for nearly every table that integers index.
        drawn = (
            generator.standard_normal(shape) if spec.dtype.kind == "f" else generator.integers(0, 2, shape)
        )
        feeds[name] = np.asarray(drawn, spec.dtype)
    return feeds
