"""Builds the Dask graph of one call: a task for each block of the batch."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from operator import getitem
from typing import Any
from uuid import uuid4
from weakref import WeakKeyDictionary

import dask.array as da
import numpy as np
from dask.delayed import delayed

from ..api.function import Function
from ..api.model import Recipe
from ..api.source import Source
from ..api.tensor import runnable
from ..ir.backend import Backend
from ..ir.dtypes import Array, DType
from ..ir.errors import Error, InvalidArgument, Unsupported
from ..ir.spec import Spec
from ..runtime.values import as_array, on_host
from .itemwise import BATCH, item_specs
from .workers import Job, Parcel

_ANY_LENGTHS = 1, 2, 3, 2**30  # block lengths that are tried in place of unknown ones

# What the workers get of each model that is alive, by its inputs' types.
_parcels: WeakKeyDictionary[Recipe, dict[tuple[DType, ...], Any]] = WeakKeyDictionary()


def map_blocks(recipe: Recipe, backend: Backend, feeds: Mapping[str, Any]) -> dict[str, da.Array]:
    """`feeds` are in the order of the model's inputs."""
    source = recipe.source
    if containers := [name for name in feeds if name in (*source.sequences, *source.optionals)]:
        raise Unsupported(
            f"the inputs {containers} are sequences or optionals, which cannot go with Dask arrays"
        )
    arrays = {n: v if isinstance(v, da.Array) else on_host(runnable(n, v)).copy() for n, v in feeds.items()}
    blocked = {name: array for name, array in arrays.items() if isinstance(array, da.Array) and array.ndim}
    if not blocked:
        raise InvalidArgument("its Dask arrays are scalars; expected one with a batch axis, or compute them")
    # A function's specs only tell how it was last called.
    specs = {} if isinstance(source, Function) else source.inputs
    declared = {name: spec.shape[0] for name, spec in specs.items() if spec and spec.shape}
    batches = {declared.get(name) for name in blocked} - {None}
    for name, array in arrays.items():
        if name not in blocked and array.ndim and declared.get(name) in batches - {len(array)}:
            blocked[name] = da.from_array(array, chunks=-1, name=False)
    step = next((size for size in batches if isinstance(size, int)), None)
    blocked = _aligned(blocked, step)
    outputs, dtypes = _examined(source, backend, arrays | blocked, blocked, step)
    job = Job({name: name in blocked for name in arrays}, outputs, step)
    return _mapped(job, _parcel(recipe, dtypes), arrays | blocked)


def _aligned(arrays: Mapping[str, da.Array], step: int | None) -> dict[str, da.Array]:
    """Rechunked to the blocks of the most finely chunked one along axis 0, and to one along the others."""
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
    source: Source,
    backend: Backend,
    arrays: Mapping[str, Any],
    blocked: Mapping[str, da.Array],
    step: int | None,
) -> tuple[dict[str, Spec], tuple[DType, ...]]:
    """The outputs for one item, and the types that the model takes the inputs in."""
    chunks = next(iter(blocked.values())).chunks[0]
    block, lengths = (2, _ANY_LENGTHS) if math.isnan(sum(chunks)) else (max(chunks), (*chunks, sum(chunks)))

    def like_a_block(name: str, array: da.Array) -> Array:
        shape = (step or block, *array.shape[1:]) if array.ndim else ()
        return np.broadcast_to(as_array(name, np.zeros((), array.dtype)), shape)

    values = source.admit([like_a_block(n, a) if isinstance(a, da.Array) else a for n, a in arrays.items()])
    inputs = [
        Spec((BATCH, *value.shape[1:])[: array.ndim], value.dtype)
        if isinstance(array, da.Array)
        else on_host(value)
        for array, value in zip(arrays.values(), values, strict=True)
    ]
    trace = partial(source.trace, backend)
    try:
        outputs = item_specs(trace, inputs, {step} if step else set(lengths) - {0} or {2}, is_free=not step)
    except Error as error:
        if whole := [name for name, array in arrays.items() if name not in blocked and array.ndim]:
            error.args += (
                f"Each block gets all of {whole}. Make a Dask array of what has a row for each item.",
            )
        if isinstance(error, Unsupported):
            error.args += (
                "To run the model on each block regardless, use dask.array.map_blocks(model, ...).",
            )
        raise
    return outputs, tuple(value.dtype for value in values)


def _parcel(recipe: Recipe, dtypes: tuple[DType, ...]) -> Any:
    """One key of the graph, however often the model is called."""
    parcels = _parcels.setdefault(recipe, {})
    if dtypes not in parcels:
        source = recipe.source.for_types(dtypes) if isinstance(recipe.source, Function) else recipe.source
        parcel = Parcel(f"crosskern-model-{uuid4().hex}", replace(recipe, source=source))
        parcels.setdefault(dtypes, delayed(parcel, name=parcel.key, traverse=False))
    return parcels[dtypes]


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
