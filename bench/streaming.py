"""The operators whose speed is bound by memory, for one layout."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

import crosskern as ck
from bench import pytorch
from bench.arrays import Array
from bench.networks.layers import TO_NCHW, TO_NHWC, Layout
from bench.pytorch import Tensor


@dataclass(frozen=True)
class Operator:
    """None mixes the images of a batch, so that a few of them can be checked alone."""

    function: Callable[..., Any]
    op_type: str
    attributes: dict[str, Any] = field(default_factory=dict)
    constants: tuple[Array, ...] = ()
    operands: int = 1
    in_pytorch: Callable[[Tensor], Tensor] | None = None  # on axes in the order NCHW, whatever the strides
    in_numpy: Callable[..., Array] | None = None  # makes a new array in C order


def operators(layout: Layout) -> dict[str, Operator]:
    ops = ck.ops
    channel, rows, columns = (1, 2, 3) if layout == "NCHW" else (3, 1, 2)
    border = [int(axis in (rows, columns)) for axis in range(4)]
    to_other_layout = TO_NHWC if layout == "NCHW" else TO_NCHW
    return {
        **_pools(layout),
        "slice off a border": _trim(1, [rows, columns]),
        "slice of channels": _trim(8, [channel]),
        "pad": Operator(
            ops.pad,
            "Pad",
            {},
            _integers(border * 2),
            in_numpy=lambda x: np.pad(x, [(width, width) for width in border]),
        ),
        "concat": Operator(
            ops.concat,
            "Concat",
            {"axis": channel},
            operands=2,
            in_numpy=lambda *xs: np.concatenate(xs, channel),
        ),
        "transpose": Operator(
            ops.transpose,
            "Transpose",
            {"perm": to_other_layout},
            in_numpy=lambda x: x.transpose(to_other_layout).copy(),
        ),
        "add": Operator(ops.add, "Add", operands=2),
        "relu": Operator(ops.relu, "Relu"),
    }


def _trim(margin: int, axes: list[int]) -> Operator:
    bounds = _integers([margin] * len(axes), [-margin] * len(axes), axes)
    kept = tuple(slice(margin, -margin) if axis in axes else slice(None) for axis in range(4))
    return Operator(ck.ops.slice, "Slice", {}, bounds, in_numpy=lambda x: x[kept].copy())


def _pools(layout: Layout) -> dict[str, Operator]:
    def pool(
        function: Callable[..., Any], op_type: str, peer: Callable[..., Tensor], **window: Any
    ) -> Operator:
        return Operator(function, op_type, {"layout": layout, **window}, in_pytorch=peer)

    ops = ck.ops
    pools = {}
    for kind, function, op_type, peer in (
        ("max", ops.max_pool, "MaxPool", _max_pool),
        ("average", ops.average_pool, "AveragePool", _average_pool),
    ):
        for size, stride, pad in (2, 1, 0), (2, 2, 0), (3, 1, 1), (3, 2, 1):
            window = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [pad] * 4}
            name = f"{kind} pool {size}x{size}/{stride}"
            pools[name] = pool(function, op_type, partial(peer, size, stride, pad), **window)
    return pools | {
        "global max pool": pool(ops.global_max_pool, "GlobalMaxPool", lambda x: x.amax((2, 3), keepdim=True)),
        "global average pool": pool(
            ops.global_average_pool, "GlobalAveragePool", lambda x: x.mean((2, 3), keepdim=True)
        ),
    }


def _max_pool(size: int, stride: int, pad: int, x: Tensor) -> Tensor:
    return pytorch.module().nn.functional.max_pool2d(x, size, stride, pad)


def _average_pool(size: int, stride: int, pad: int, x: Tensor) -> Tensor:
    return pytorch.module().nn.functional.avg_pool2d(x, size, stride, pad, count_include_pad=False)


def _integers(*lists: list[int]) -> tuple[Array, ...]:
    return tuple(np.array(values, np.int64) for values in lists)
