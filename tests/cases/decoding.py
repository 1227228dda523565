"""Attention over a cache."""

import numpy as np

from tests.arrays import values
from tests.calls import call


def step(ends, count, past, *, heads=4, groups=2, size=16, packed=False, dtype="float32", **attributes):
    """The inputs of `group_query_attention` up to its rotary tables, by name, and its attributes."""
    batch, used = len(ends), max(*ends, count)
    inputs = dict(query=values(batch, count, (heads + 2 * groups * packed) * size, dtype=dtype))
    for seed, name in enumerate(["key", "value"], 1):
        inputs[name] = None if packed else values(batch, count, groups * size, dtype=dtype, seed=seed)
    for seed, name in enumerate(["past_key", "past_value"], 3):
        inputs[name] = None if past is None else values(batch, groups, past, size, dtype=dtype, seed=seed)
    inputs |= dict(seqlens_k=np.int32(ends) - 1, total_sequence_length=np.array(used, "int32"))
    if pairs := attributes.pop("pairs", 0):
        tables = (values(used + 9, pairs, dtype=dtype, seed=seed) / 2 for seed in (5, 6))
        inputs |= dict(zip(["cos_cache", "sin_cache"], tables, strict=True))
        attributes["do_rotary"] = 1
    return inputs, dict(num_heads=heads, kv_num_heads=groups, **attributes)


def attend(*arguments, **form):
    inputs, attributes = step(*arguments, **form)
    return call("group_query_attention", *inputs.values(), scale=1 / 16, **attributes)


CASES = [
    attend([301], 1, 300, heads=9, groups=3, size=64, packed=True, pairs=32).with_constants(),
    attend([7, 4], 1, 6, dtype="float16", local_window_size=3),
    attend([19, 2], 1, 5, local_window_size=3, sliding_window_cache=1),
]
