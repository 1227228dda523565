"""Which kernel runs each primitive."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

from crosskern.ir import backend
from crosskern.ir.code import Custom
from crosskern.ir.graph import Graph, Node
from crosskern.ir.lowering import operations, with_channels_innermost
from crosskern.ir.primitives import (
    Accumulate,
    Attention,
    Blend,
    Conv,
    Gather,
    Iota,
    Map,
    Matmul,
    QuantizedMatmul,
    Reduce,
    Scan,
    Scatter,
    Sort,
    Suppress,
    Window,
)
from crosskern.ir.sizes import Bound

from . import jit
from .kernels.accumulate import accumulate_step
from .kernels.attention import attention_step, can_attend, lower_attention
from .kernels.codes import Stage, stage_step
from .kernels.custom import custom_step
from .kernels.depthwise import Depthwise, depthwise_step, lower_depthwise, suits_depthwise
from .kernels.elementwise import iota_step, lower_map, map_step
from .kernels.indexed import gather_step, scatter_step
from .kernels.planar import is_planar, planar_step
from .kernels.product import Packed, lower_product, product_step
from .kernels.quantized import Staged, lower_quantized, quantized_step
from .kernels.reduce import reduce_step
from .kernels.scan import scan_step
from .kernels.sort import ByDigit, digit_step, lower_sort, sort_step
from .kernels.suppress import suppress_step
from .kernels.unrolled_window import can_unroll, unrolled_window_step
from .kernels.window import window_step
from .kernels.winograd import FromTiles, ToTiles, filtering_for, lower_winograd, transform_step
from .program import CpuProgram
from .quick import with_quick_functions
from .steps import MOST_KERNELS, Step
from .subnormals import would_be_slowed
from .threads import runtime_key

CALLS_BEFORE_SPECIALIZING = 16


def fuses_attention(cpu: backend.Backend, node: Node) -> bool:
    return cpu.tunes(node.output.size * (1 + node.operands[1].shape[-1] // 16)) and can_attend(node)


def lower(cpu: backend.Backend, node: Node, fast: bool) -> Iterator[Node]:
    node = with_quick_functions(node) if fast else node
    is_slowed = cache(partial(would_be_slowed, node))  # asked for each of Winograd's bands
    for part in _lowered(node, cpu.tunes(operations(node)), fast):
        if fast and isinstance(part.primitive, Packed | Depthwise) and is_slowed():
            part = replace(part, primitive=replace(part.primitive, flushes=True))
        yield part


def _lowered(node: Node, tuned: bool, fast: bool) -> Iterator[Node]:
    match node.primitive:
        case Window() if tuned and is_planar(node):
            yield node
        case Window(weighted=True) | Conv() as window if tuned and suits_depthwise(node):
            yield from lower_depthwise(node, window)
        case Conv() as conv if tuned and (filtering := filtering_for(node, conv, fast)):
            yield from lower_winograd(node, conv, filtering)
        case Matmul() | Conv() as product:
            yield from lower_product(node, product, tuned)
        case QuantizedMatmul() as quantized:
            yield from lower_quantized(node, quantized)
        case Window(weighted=True):
            yield from with_channels_innermost(node)
        case Attention():
            yield from lower_attention(node)
        case Map() if tuned:
            yield from lower_map(node)
        case Sort():
            yield from lower_sort(node)
        case _:
            yield node


def program(cpu: backend.Backend, graph: Graph, threads: int) -> backend.Program:
    steps = [step_for(cpu, node, threads) for node in graph.nodes]
    if graph.is_eager and any(step.specializes for step in steps):
        general, specialized = (cache(partial(_linked, graph, steps, threads, may)) for may in (False, True))
        return partial(_specializing, general, specialized)
    return _linked(graph, steps, threads, True)


def loop_body(cpu: backend.Backend, graph: Graph, threads: int) -> CpuProgram:
    if cpu.tuning == "auto":  # a small step adds up over the turns
        cpu = replace(cpu, tuning="tuned")
    return _linked(graph, [step_for(cpu, node, threads) for node in graph.nodes], threads, True)


def _linked(graph: Graph, steps: Sequence[Step], threads: int, may_specialize: bool) -> CpuProgram:
    with jit.at_once():
        keys = [runtime_key(), *(step.kernel_key(may_specialize) for step in steps)]
    return CpuProgram.of(graph, steps, keys, threads)


def _specializing(
    general: Callable[[], CpuProgram], specialized: Callable[[], CpuProgram], bound: Bound
) -> backend.Run:
    """Compiles for these very sizes only once they have kept coming. The arithmetic stays the same."""
    latest, calls = general()(bound), itertools.count()

    def run(inputs: Sequence[Any], resident: bool) -> list[Any]:
        nonlocal latest
        if next(calls) == CALLS_BEFORE_SPECIALIZING:
            latest = specialized()(bound)
        return latest(inputs, resident)

    return run


def step_for(cpu: backend.Backend, node: Node, threads: int) -> Step:
    tuned = cpu.tunes(operations(node))
    match node.primitive:
        case Map() as primitive:
            return map_step(node, primitive, tuned)
        case Packed() as primitive:
            return replace(product_step(node, primitive, threads), flushes=primitive.flushes)
        case Depthwise() as primitive:
            return replace(depthwise_step(node, primitive), flushes=primitive.flushes)
        case Stage() as primitive:
            return stage_step(node, primitive)
        case Staged() as primitive:
            return quantized_step(node, primitive, threads)
        case ToTiles() | FromTiles() as primitive:
            return transform_step(node, primitive)
        case Window() as primitive if tuned and is_planar(node) and jit.compiled_count() < MOST_KERNELS:
            return planar_step(node, primitive)
        case Window() as primitive if tuned and can_unroll(node, primitive):
            return unrolled_window_step(node, primitive)
        case Window() as primitive:
            return window_step(node, primitive, tuned)
        case Reduce() as primitive:
            return reduce_step(node, primitive, tuned)
        case Attention() as primitive:
            return attention_step(node, primitive, threads)
        case Scan() as primitive:
            return scan_step(node, primitive, tuned)
        case Sort():
            return sort_step(node)
        case ByDigit() as primitive:
            return digit_step(node, primitive)
        case Suppress() as primitive:
            return suppress_step(node, primitive, tuned)
        case Custom() as primitive:
            return custom_step(node, primitive)
        case Gather() | Blend():
            return gather_step(node, tuned)
        case Scatter():
            return scatter_step(node)
        case Accumulate() as primitive:
            return accumulate_step(node, primitive, threads)
        case Iota():
            return iota_step(node)
    raise TypeError(f"{node.primitive} has no kernel")
