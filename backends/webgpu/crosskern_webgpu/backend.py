"""Which kernel runs each primitive."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from crosskern.ir import backend
from crosskern.ir.dtypes import ALL, FLOAT64, Array, DType
from crosskern.ir.graph import Graph, Node
from crosskern.ir.lowering import operations, with_channels_innermost
from crosskern.ir.primitives import Conv, Gather, Iota, Map, Matmul, Reduce, Scatter, Window

from . import kernels
from .gpu import BASELINE, Gpu
from .products import lower_product, product_dispatch
from .program import Arena, Held, Program
from .shader import Dispatch


@dataclass(eq=False)
class WebGpu(backend.Backend):
    gpu: Gpu = field(kw_only=True)
    dtypes = tuple(dtype for dtype in ALL if dtype != FLOAT64)

    def __post_init__(self) -> None:
        self._arena = Arena(self.gpu)

    def at_baseline(self) -> "WebGpu":
        """The same adapter, held to the limits that every device meets."""
        return replace(self, gpu=Gpu(self.gpu.adapter, BASELINE))

    def _tunes(self, node: Node) -> bool:
        is_product = isinstance(node.primitive, Matmul | Conv)
        return self.tunes(operations(node)) and not (is_product and node.operands[0].dtype.kind != "f")

    def lower(self, node: Node) -> Iterator[Node]:
        match node.primitive:
            case Matmul() | Conv():
                yield from lower_product(node, self._tunes(node))
            case Window(weighted=True):
                yield from with_channels_innermost(node)
            case _:
                yield node

    def compile(self, graph: Graph, threads: int | None) -> backend.Program:
        with self.gpu.opened():
            return Program(self.gpu, self._arena, graph, [self._dispatch(node) for node in graph.nodes])

    def _dispatch(self, node: Node) -> Dispatch:
        tuned = self._tunes(node)
        match node.primitive:
            case Map() as primitive:
                return kernels.map_dispatch(node, primitive, tuned)
            case Matmul() | Conv() as primitive:
                return product_dispatch(node, primitive, tuned, self.gpu)
            case Window() as primitive:
                return kernels.window_dispatch(node, primitive, tuned)
            case Reduce() as primitive:
                return kernels.reduce_dispatch(node, primitive, tuned)
            case Gather():
                return kernels.gather_dispatch(node, tuned)
            case Scatter():
                return kernels.scatter_dispatch(node)
            case Iota():
                return kernels.iota_dispatch(node)
        raise TypeError(f"{node.primitive} has no kernel")

    def upload(self, flat: Array) -> Held:
        with self.gpu.opened():
            return Held(self.gpu, self.gpu.upload(flat, "tensor"))

    def download(self, storage: Held, size: int, dtype: DType) -> Array:
        with self.gpu.opened() as device:
            encoder = device.create_command_encoder()
            staging = self.gpu.stage(encoder, storage.buffer, size * dtype.itemsize)
            device.queue.submit([encoder.finish()])
            return self.gpu.read([(staging, size, dtype)])[0]

    def wait(self) -> None:
        with self.gpu.opened() as device:
            device.queue.on_submitted_work_done_sync()
