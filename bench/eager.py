"""Eager calls on the CPU that have a yardstick of their own: a copy, NumPy, or the cost of a call."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from bench import engines, streaming
from bench.arrays import Array, relative_error
from bench.cases import Case, operator_case
from bench.compare import Engines, Entry
from bench.networks.layers import TO_NHWC, Layout
from bench.streaming import Operator
from crosskern.tools.benchmark.timing import cores

POOLED = (1, 64, 112, 112)
LARGE = (8, 64, 112, 112)  # 26 MB
TINY = (1, 4, 8, 8)
TINY_CALLS = 200  # in a sample, as one is too short to time
LAYOUTS: tuple[Layout, ...] = ("NCHW", "NHWC")

Comparisons = dict[str, Callable[[], Engines]]


def pooling() -> Comparisons:
    return {
        f"{name} {layout}": partial(_beside_a_copy, operator, layout)
        for layout in LAYOUTS
        for name, operator in streaming.operators(layout).items()
        if "pool 3x3" in name
    }


def movement() -> Comparisons:
    return {
        f"{name} {layout}": partial(beside_numpy, operator, layout)
        for layout in LAYOUTS
        for name, operator in streaming.operators(layout).items()
        if operator.in_numpy
    }


def tiny_calls() -> Comparisons:
    operators = streaming.operators("NCHW")
    return {name: partial(_many_calls, operators[name]) for name in ("relu", "add", "max pool 3x3/2")}


def beside_numpy(operator: Operator, layout: Layout, nchw: tuple[int, ...] = LARGE) -> Engines:
    case, in_numpy = _case(operator, layout, nchw), operator.in_numpy
    assert in_numpy
    exam = replace(engines.exam_for(case), distance=_error_unless_a_view)
    return {
        "cpu": lambda: engines.from_host(case.on_backend("cpu"), exam),
        "NumPy": lambda: engines.from_host(lambda feeds: in_numpy(*feeds.values()), exam),
    }


def _beside_a_copy(operator: Operator, layout: Layout) -> Engines:
    case = _case(operator, layout, POOLED)

    def copy() -> Entry:
        output = [dimension.dim_value for dimension in case.model.graph.output[0].type.tensor_type.shape.dim]
        # A copy both reads and writes each of its elements.
        source = np.arange((math.prod(POOLED) + math.prod(output)) // 2, dtype=np.float32)
        return Entry(relative_error(source.copy(), source), source.copy)

    return {**engines.on_cpu(case), "NumPy copy": copy}


def _many_calls(operator: Operator) -> Engines:
    def repeated(prepare: Callable[[], Entry]) -> Entry:
        once = prepare()

        def call() -> None:
            for _ in range(TINY_CALLS):
                once.call()

        return Entry(once.error, call, TINY_CALLS)

    singly = engines.on_cpu(_case(operator, "NCHW", TINY))
    return {name: partial(repeated, prepare) for name, prepare in singly.items()}


def _case(operator: Operator, layout: Layout, nchw: tuple[int, ...]) -> Case:
    shape = tuple(nchw[axis] for axis in TO_NHWC) if layout == "NHWC" else nchw
    return operator_case(
        operator.function,
        operator.op_type,
        [shape] * operator.operands,
        operator.constants,
        threads=cores(),
        **operator.attributes,
    )


def _error_unless_a_view(actual: Array, expected: Array) -> float:
    """A strided view has the right values without having moved any."""
    return relative_error(actual, expected) if actual.flags.c_contiguous else math.inf
