"""Eager calls on large tensors that stay on the GPU. Many are queued before one wait, to hide their cost."""

import math
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

import crosskern as ck
from bench import machine, peers, pytorch
from bench.arrays import Array, relative_error
from bench.cases import operator_model
from bench.compare import Engines, Entry
from bench.networks.layers import TO_NCHW, TO_NHWC, Layout
from bench.pytorch import Placement, Tensor
from bench.streaming import Operator

IMAGES = (256, 64, 112, 112)  # 822 MB, so that an operator takes longer than Python takes to queue it
MATRIX_SIDE = 4096
QUEUED = 20
FLOAT_BYTES = 4


def fitting_images() -> tuple[int, ...]:
    """`IMAGES`, with fewer of them if a buffer of the device can't hold the concatenation of two batches."""
    batch, *image = IMAGES
    return min(batch, machine.gpu().most_bytes // (2 * FLOAT_BYTES * math.prod(image))), *image


class Operands:
    """Two batches, each uploaded when an engine first needs it."""

    def __init__(self, shape: tuple[int, ...], torch_device: str) -> None:
        images = np.random.default_rng(0).random((shape[0] + 1, *shape[1:]), np.float32)
        images -= 0.5
        self.arrays = images[:-1], images[1:]
        self.placement = Placement(torch_device)

    @cached_property
    def on_webgpu(self) -> list[ck.Tensor]:
        return [ck.tensor(array, backend="webgpu") for array in self.arrays]

    @cached_property
    def in_pytorch(self) -> Tensor:
        return self.placement.upload(self.arrays[0])


_operands = lru_cache(maxsize=1)(Operands)  # a layout's operators follow each other


def bandwidth(
    operator: Operator, layout: Layout, nchw: tuple[int, ...], torch_device: str = "cuda"
) -> Engines:
    """The operator, beside the copies that it is measured against."""
    channels_last = layout == "NHWC"
    operands = _operands(tuple(nchw[axis] for axis in TO_NHWC) if channels_last else nchw, torch_device)
    placement, arrays = operands.placement, operands.arrays[: operator.operands]
    ends = slice(None, None, nchw[0] - 1)
    expected = _answer(operator, [array[ends] for array in arrays])
    written = nchw[0] * expected[0].nbytes
    moved = written + (written if operator.op_type == "Slice" else sum(array.nbytes for array in arrays))
    copied = 2 * arrays[0].nbytes

    def on_webgpu() -> ck.Tensor:
        tensors = operands.on_webgpu[: operator.operands]
        result: ck.Tensor = operator.function(*tensors, *operator.constants, **operator.attributes)
        return result

    def in_pytorch() -> Tensor:
        x, function = operands.in_pytorch, operator.in_pytorch
        assert function
        return function(x.permute(TO_NCHW)).permute(TO_NHWC) if channels_last else function(x)

    def pytorch_copy() -> Entry:
        source = operands.in_pytorch
        target = source.new_zeros(source.shape)
        return _pytorch_entry(lambda: target.copy_(source), ends, arrays[0][ends], copied, placement)

    engines = {
        "webgpu": lambda: _entry(on_webgpu, ends, expected, moved),
        "webgpu copy": lambda: _entry(
            lambda: ck.ops.identity(operands.on_webgpu[0]), ends, arrays[0][ends], copied
        ),
        "PyTorch copy": pytorch_copy,
    }
    if operator.in_pytorch:
        engines["PyTorch"] = lambda: _pytorch_entry(in_pytorch, ends, expected, moved, placement)
    return engines


def matmul(backend: str, dtype: str, side: int = MATRIX_SIDE, torch_device: str = "cuda") -> Engines:
    a, b = np.random.default_rng(0).standard_normal((2, side, side), np.float32).astype(dtype)
    rows = slice(None, None, 63)  # an odd step meets every row of a tile
    expected = (a[rows].astype(np.float64) @ b.astype(np.float64)).astype(dtype)
    operations = 2 * side**3

    def ours() -> Entry:
        left, right = (ck.tensor(matrix, backend=backend) for matrix in (a, b))
        return _entry(lambda: ck.ops.matmul(left, right), rows, expected, operations)

    def in_pytorch() -> Entry:
        placement = Placement(torch_device)
        left, right = map(placement.upload, (a, b))
        return _pytorch_entry(lambda: left @ right, rows, expected, operations, placement)

    return {backend: ours, "PyTorch": in_pytorch}


def _answer(operator: Operator, arrays: list[Array]) -> Array:
    feeds = {f"x{index}": np.ascontiguousarray(array) for index, array in enumerate(arrays)}
    shapes = {name: array.shape for name, array in feeds.items()}
    return peers.cpu(operator_model(operator.op_type, shapes, operator.constants, **operator.attributes))(
        feeds
    )


def _entry(launch: Callable[[], Any], checked: slice, expected: Array, work: int) -> Entry:
    def call() -> None:
        for _ in range(QUEUED - 1):
            launch()
        launch().wait()

    return Entry(relative_error(launch()[checked].numpy(), expected), call, QUEUED, work)


def _pytorch_entry(
    launch: Callable[[], Tensor], checked: slice, expected: Array, work: int, placement: Placement
) -> Entry:
    def call() -> None:
        for _ in range(QUEUED):
            launch()
        placement.wait()

    return Entry(relative_error(pytorch.download(launch()[checked]), expected), call, QUEUED, work)
