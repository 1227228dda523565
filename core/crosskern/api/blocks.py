"""Maps a model lazily over the blocks of Dask arrays."""

import math
from collections.abc import Mapping
from functools import partial
from operator import getitem
from typing import Any
from uuid import uuid4

import dask.array as da
import numpy as np
from dask.delayed import delayed

from ..ir.dtypes import Array, DType
from ..ir.errors import Error, InvalidArgument, Unsupported
from ..ir.spec import Spec
from ..runtime.values import as_array, on_host
from .function import Function
from .itemwise import BATCH, item_specs
from .model import Model
from .tensor import runnable
from .workers import Job, Parcel

_ANY_LENGTHS = 1, 2, 3, 2**30  # which stand for those that are unknown


def map_blocks(model: Model, feeds: Mapping[str, Any]) -> dict[str, da.Array]:
    """`feeds` are in the order of the model's inputs."""
    if containers := [name for name in feeds if name in (*model._source.sequences, *model._source.optionals)]:
        raise Unsupported(
            f"the inputs {containers} are sequences or optionals, which cannot go with Dask arrays"
        )
    arrays = {n: v if isinstance(v, da.Array) else on_host(runnable(n, v)).copy() for n, v in feeds.items()}
    cut = {name: array for name, array in arrays.items() if isinstance(array, da.Array) and array.ndim}
    if not cut:
        raise InvalidArgument("its Dask arrays are scalars; expected one with a batch axis, or compute them")
    # A function's specs only tell how it was last called.
    specs = {} if isinstance(model._source, Function) else model.inputs
    declared = {name: spec.shape[0] for name, spec in specs.items() if spec and spec.shape}
    batches = {declared.get(name) for name in cut} - {None}
    for name, array in arrays.items():
        if name not in cut and array.ndim and declared.get(name) in batches - {len(array)}:
            cut[name] = da.from_array(array, chunks=-1, name=False)
    step = next((size for size in batches if isinstance(size, int)), None)
    cut = _aligned(cut, step)
    outputs, dtypes = _examined(model, arrays | cut, cut, step)
    job = Job({name: name in cut for name in arrays}, outputs, step)
    return _mapped(job, _parcel(model, dtypes), arrays | cut)


def _aligned(arrays: Mapping[str, da.Array], step: int | None) -> dict[str, da.Array]:
    """With the same blocks along axis 0, which are those of the most finely cut, and one along the others."""
    for name, array in arrays.items():
        if math.isnan(sum(array.shape[1:])):
            raise InvalidArgument(
                f"the input {name!r} has shape {array.shape}; expected known sizes after the first. "
                "Call compute_chunk_sizes() first"
            )
    lengths = {name: array.shape[0] for name, array in arrays.items()}
    chunks = max((array.chunks[0] for array in arrays.values()), key=len)
    along: dict[int, Any] = {}
    if math.isnan(sum(lengths.values())):  # then each task checks that its blocks match
        if any(array.numblocks[0] != len(chunks) for array in arrays.values()):
            raise InvalidArgument(
                f"the inputs' lengths are {lengths}, in unlike blocks; call compute_chunk_sizes() first"
            )
    elif len(set(lengths.values())) > 1:
        raise InvalidArgument(
            f"the inputs' lengths are {lengths}; expected one batch. "
            "Pass what all items share as a NumPy array"
        )
    elif step and sum(chunks) % step:
        raise InvalidArgument(
            f"the batch has {sum(chunks)} items; expected a multiple of the model's fixed batch size, {step}"
        )
    else:
        along[0] = math.ceil(max(chunks) / step) * step if step and any(n % step for n in chunks) else chunks
    return {name: a.rechunk(along | dict.fromkeys(range(1, a.ndim), -1)) for name, a in arrays.items()}


def _examined(
    model: Model, arrays: Mapping[str, Any], cut: Mapping[str, da.Array], step: int | None
) -> tuple[dict[str, Spec], tuple[DType, ...]]:
    """The outputs for one item, and the types that the model takes the inputs in."""
    chunks = next(iter(cut.values())).chunks[0]
    block, lengths = (2, _ANY_LENGTHS) if math.isnan(sum(chunks)) else (max(chunks), (*chunks, sum(chunks)))

    def like_a_block(name: str, array: da.Array) -> Array:
        shape = (step or block, *array.shape[1:]) if array.ndim else ()
        return np.broadcast_to(as_array(name, np.zeros((), array.dtype)), shape)

    values = model._source.admit(
        [like_a_block(n, a) if isinstance(a, da.Array) else a for n, a in arrays.items()]
    )
    inputs = [
        Spec((BATCH, *value.shape[1:])[: array.ndim], value.dtype)
        if isinstance(array, da.Array)
        else on_host(value)
        for array, value in zip(arrays.values(), values, strict=True)
    ]
    trace = partial(model._source.trace, model._executors[0].target.backend)
    try:
        outputs = item_specs(trace, inputs, {step} if step else set(lengths) - {0} or {2}, is_free=not step)
    except Error as error:
        if whole := [name for name, array in arrays.items() if name not in cut and array.ndim]:
            error.args += (
                f"Each block gets all of {whole}. Make a Dask array of what has a row for each item.",
            )
        if isinstance(error, Unsupported):
            error.args += (
                "To run the model on each block regardless, use dask.array.map_blocks(model, ...).",
            )
        raise
    return outputs, tuple(value.dtype for value in values)


def _parcel(model: Model, dtypes: tuple[DType, ...]) -> Any:
    """One key of the graph, however often the model is called."""
    if dtypes not in model._parcels:
        source = model._source.for_types(dtypes) if isinstance(model._source, Function) else model._source
        parcel = Parcel(f"crosskern-model-{uuid4().hex}", source, model._request)
        model._parcels.setdefault(dtypes, delayed(parcel, name=parcel.key, traverse=False))
    return model._parcels[dtypes]


def _mapped(job: Job, parcel: Any, arrays: Mapping[str, Any]) -> dict[str, da.Array]:
    """A task for each block runs the model, and one more for each output picks that."""
    operands = [parcel, None]
    for name, array in arrays.items():
        if isinstance(array, da.Array):
            operands += [array, (BATCH, *(f"{name} {axis}" for axis in range(1, array.ndim)))[: array.ndim]]
        else:
            operands += [delayed(array, traverse=False), None]
    results = da.blockwise(
        job,
        (BATCH,),
        *operands,
        name=f"crosskern-run-{uuid4().hex}",  # never shared with another call, since a model may be random
        align_arrays=False,
        concatenate=True,
        meta=np.empty(0, object),
    )
    outputs = {}
    for number, (name, spec) in enumerate(job.outputs.items()):
        axes = {f"axis {axis}": size for axis, size in enumerate(spec.shape, 1)}
        meta = np.empty((0,) * (len(axes) + 1), spec.dtype)
        outputs[name] = da.blockwise(
            getitem, (BATCH, *axes), results, (BATCH,), number, None, new_axes=axes, meta=meta
        )
    return outputs
