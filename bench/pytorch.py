"""PyTorch as a peer, with TF32 off. It is imported on first use, as the benchmark runs without it."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from bench.arrays import Array, Feeds
from bench.outcomes import Absent

Tensor = Any
Network = Callable[[dict[str, Tensor]], Tensor]

WARM_UP_RUNS = 3  # cuDNN tries its algorithms in the first, which it can't do during a capture


@cache
def module() -> Any:
    try:
        torch: Any = importlib.import_module("torch")
    except ImportError:
        raise Absent("it is not installed: pip install torch") from None
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    return torch


@dataclass(frozen=True)
class Placement:
    """Where tensors live. The CPU only serves to try this code on a machine without CUDA."""

    device: str = "cuda"
    channels_last: bool = False
    is_half: bool = False

    def upload(self, array: Array) -> Tensor:
        torch = module()
        if self.device == "cuda" and not torch.cuda.is_available():
            raise Absent("it finds no CUDA device")
        tensor = torch.tensor(np.ascontiguousarray(array), device=self.device)
        tensor = tensor.half() if self.is_half and tensor.is_floating_point() else tensor
        if self.channels_last and array.ndim == 4:
            return tensor.to(memory_format=torch.channels_last)
        return tensor

    def network(self, made: Any) -> Network:
        """Of a module, whose inputs come in the order of the feeds."""
        self.upload(np.zeros(1))  # which says so if the device is absent
        torch = module()
        made = made.to(self.device, torch.float16 if self.is_half else torch.float32)
        made = made.to(memory_format=torch.channels_last) if self.channels_last else made
        return lambda inputs: made(*inputs.values())

    def wait(self) -> None:
        if self.device == "cuda":
            module().cuda.synchronize()


def download(tensor: Tensor) -> Array:
    return np.array(tensor.cpu().numpy())


class Replay:
    """A network as a CUDA graph, on inputs that stay on the device."""

    def __init__(self, network: Network, feeds: Feeds, placement: Placement) -> None:
        self._network = network  # keeps the weights alive: a graph only holds their addresses
        self._placement = placement
        self._inputs = {name: placement.upload(array) for name, array in feeds.items()}
        self._launch = self._capture() if placement.device == "cuda" else self._forward

    def run(self) -> None:
        self._launch()
        self._placement.wait()

    def answer(self, feeds: Feeds) -> Array:
        for name, array in feeds.items():
            self._inputs[name].copy_(self._placement.upload(array))
        self.run()
        return download(self._output)

    def _forward(self) -> None:
        self._output = self._network(self._inputs)

    def _capture(self) -> Any:
        cuda = module().cuda
        stream, graph = cuda.Stream(), cuda.CUDAGraph()
        cuda.synchronize()
        with cuda.stream(stream):
            for _ in range(WARM_UP_RUNS):
                self._network(self._inputs)
        cuda.synchronize()
        with cuda.graph(graph, stream=stream):
            self._forward()
        return graph.replay
