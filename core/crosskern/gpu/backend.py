"""Which kernel runs each primitive."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from ..ir import backend
from ..ir.code import Custom
from ..ir.dtypes import ALL, FLOAT64, Array, DType
from ..ir.errors import DeviceError
from ..ir.graph import Graph, Node
from ..ir.lowering import operations, with_channels_innermost
from ..ir.primitives import (
    Attention,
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
from ..ir.sizes import Bound, Scope, is_fixed, larger, typical
from . import calibration, pieces
from .custom import custom_dispatch
from .device import Device
from .dispatch import Dispatch
from .loops import GpuLoop
from .planning import basics
from .planning.attention import attention_dispatch, has_attention_kernel, lower_attention
from .planning.bundles import Bundle, bundle_dispatch
from .planning.loops import Carry, carry_dispatch
from .planning.low_bits import ToBytes, lower_quantized, quantized_dispatch, to_bytes_dispatch
from .planning.products import can_tile, lower_product, product_dispatch
from .planning.scans import Chunks, chunks_dispatch, lower_scan
from .planning.sorts import Merge, lower_sort, merge_dispatch
from .planning.suppression import Stage, lower_suppress, stage_dispatch
from .planning.windows import window_dispatch

_LARGE_WORK = 2**22  # operations, from which on a kernel is made for the very sizes


@dataclass(eq=False)
class GpuBackend(backend.Backend):
    gpu: Device = field(kw_only=True)
    program: pieces.ProgramKind = field(kw_only=True)
    dtypes = tuple(dtype for dtype in ALL if dtype != FLOAT64)
    runs_loops = True

    def __post_init__(self) -> None:
        self.gpu.calibrate = lambda: calibration.calibrated(self)

    @property
    def most_bytes(self) -> int:
        return self.gpu.most_bytes

    def obstacle(self) -> str | None:
        try:
            with self.gpu.opened():
                return None
        except DeviceError as error:
            return str(error)

    def fingerprint(self) -> backend.Fingerprint:
        return backend.Fingerprint(type(self.gpu).__module__.partition(".")[0], (), repr(self.gpu.traits))

    def _tunes(self, node: Node) -> bool:
        is_product = isinstance(node.primitive, Matmul | Conv)
        return self.tunes(operations(node)) and not (is_product and not can_tile(node))

    def fuses_attention(self, node: Node) -> bool:
        return self.tuning != "general" and node.operands[0].dtype.kind == "f" and has_attention_kernel(node)

    def lower(self, node: Node, fast: bool) -> Iterator[Node]:
        match node.primitive:
            case Matmul() | Conv():
                yield from lower_product(node, self._tunes(node), self.gpu)
            case QuantizedMatmul() as quantized if self._tunes(node):
                yield from lower_quantized(node, quantized, fast, self.gpu)
            case Window(weighted=True):
                yield from with_channels_innermost(node)
            case Attention() as attention:
                yield from lower_attention(node, attention, self.gpu)
            case Scan() as scan:
                yield from lower_scan(node, scan)
            case Sort():
                yield from lower_sort(node)
            case Suppress() as suppress:
                yield from lower_suppress(node, suppress)
            case _:
                yield node

    def compile(self, graph: Graph, threads: int | None) -> backend.Program:
        return pieces.SplittingProgram(self, graph, self._specialised)

    def compile_loop(
        self, body: Graph, threads: int | None, states: int, is_conditional: bool, scope: Scope
    ) -> backend.LoopProgram | None:
        if larger(*(buffer.nbytes for buffer in body.places)) > self.most_bytes:
            return None
        return GpuLoop.of(self, body, states, is_conditional, scope, self._specialised)

    def kernel_name(self, node: Node, bound: Bound) -> str:
        dispatch = self._dispatch(node)
        return f"{dispatch.launches[bound(dispatch.choice)].name}.{self.gpu.suffix}"

    def kernel_source(self, node: Node, bound: Bound) -> str:
        dispatch = self._specialised(node)
        _, kernels = dispatch.kernels(0, self.gpu.most_parameters)
        return self.gpu.source(kernels[bound(dispatch.choice)])

    def _specialised(self, node: Node) -> Dispatch:
        """A product's kernels take too long to compile, and hardly divide."""
        work = operations(node)
        repays = self.tuning == "tuned" or not is_fixed(work) or typical(work) >= _LARGE_WORK
        is_product = isinstance(node.primitive, Matmul | QuantizedMatmul | Conv | Attention)
        is_worthy = repays and self._tunes(node) and not is_product
        return replace(self._dispatch(node), specialised=is_worthy)

    def _dispatch(self, node: Node) -> Dispatch:
        tuned = self._tunes(node)
        match node.primitive:
            case Map() as primitive:
                return basics.map_dispatch(node, primitive, tuned, self.gpu.compact)
            case Matmul() | Conv() as primitive:
                return product_dispatch(node, primitive, tuned, self.gpu)
            case QuantizedMatmul() as primitive:
                return quantized_dispatch(node, primitive, tuned, self.gpu)
            case ToBytes() as primitive:
                return to_bytes_dispatch(node, primitive)
            case Window() as primitive:
                return window_dispatch(node, primitive, tuned, self.gpu)
            case Reduce() as primitive:
                return basics.reduce_dispatch(node, primitive, tuned, self.gpu)
            case Attention() as primitive:
                return attention_dispatch(node, primitive, tuned, self.gpu)
            case Bundle() as primitive:
                return bundle_dispatch(node, primitive)
            case Carry() as primitive:
                return carry_dispatch(node, primitive)
            case Chunks() as primitive:
                return chunks_dispatch(node, primitive)
            case Merge() as primitive:
                return merge_dispatch(node, primitive)
            case Stage() as primitive:
                return stage_dispatch(node, primitive)
            case Custom() as primitive:
                return custom_dispatch(node, primitive, self.gpu.most_rounds < 2**31)
            case Gather():
                return basics.gather_dispatch(node, tuned)
            case Scatter():
                return basics.scatter_dispatch(node)
            case Iota():
                return basics.iota_dispatch(node)
        raise TypeError(f"{node.primitive} has no kernel")

    def upload(self, flat: Array) -> pieces.Stored:
        return pieces.upload(self.gpu, flat)

    def download(self, storage: pieces.Stored, size: int, dtype: DType) -> Array:
        return pieces.download(self.gpu, storage, size, dtype)

    def wait(self, storage: pieces.Stored) -> None:
        pieces.wait(self.gpu, storage)

    def timeline(self, program: backend.Program, bound: Bound, inputs: Sequence[Array]) -> list[float] | None:
        whole = program.whole(bound) if isinstance(program, pieces.SplittingProgram) else None
        return whole.timeline(bound, inputs) if whole and self.gpu.has_clock else None


def backends(devices: Sequence[Device], program: pieces.ProgramKind) -> list[GpuBackend]:
    return [
        GpuBackend(
            f"{gpu.family}:{number}" if number else gpu.family,
            gpu.description,
            gpu.is_software,
            gpu=gpu,
            program=program,
        )
        for number, gpu in enumerate(devices)
    ]
