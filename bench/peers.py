"""ONNX Runtime, as the referee and as the peer."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.version_converter
import onnxruntime

from bench.arrays import Array, Feeds, Runner
from bench.outcomes import Absent
from crosskern.tools.benchmark import ort
from crosskern.tools.benchmark.ort import Source as Source
from crosskern.tools.benchmark.ort import cpu_session as cpu_session

# Without int64 a text model's mask would need the CPU fallback, which is forbidden.
WEBGPU_DEFAULT_SETTING = {"enableInt64": "1"}
WEBGPU_BEST_SETTING = {"enableGraphCapture": "1", "enableInt64": "1", "validationMode": "disabled"}
WEBGPU_UNCAPTURED_SETTING = {"enableInt64": "1", "validationMode": "disabled"}
FUSING_OPSET = 20  # the first with both LayerNormalization and Gelu


def cpu(source: Source, *, threads: int = 1, sizes: Mapping[str, int] | None = None) -> Runner:
    """The CPU provider with all its optimisations. `sizes` fixes free dimensions, which lets it fold more."""
    return runner(cpu_session(source, threads, sizes or {}))


def webgpu(source: Source, sizes: Mapping[str, int]) -> Runner:
    """The WebGPU provider at its default setting."""
    return runner(ort.session(source, _webgpu_options(sizes, WEBGPU_DEFAULT_SETTING)))


def webgpu_session(source: Source, sizes: Mapping[str, int]) -> tuple[Any, bool]:
    """The WebGPU provider at its best short of capture, and whether it had to leave nodes to the CPU."""
    options = _webgpu_options(sizes, WEBGPU_UNCAPTURED_SETTING)
    try:
        return ort.session(source, options), False
    except Exception:  # if the cause was another, it fails again
        return ort.session(source, _webgpu_options(sizes, WEBGPU_UNCAPTURED_SETTING, with_cpu=True)), True


def capturing_session(source: Source, sizes: Mapping[str, int]) -> Any:
    options = _webgpu_options(sizes, WEBGPU_BEST_SETTING)
    options.enable_mem_pattern = False  # capture demands it
    return ort.session(source, options)


def webgpu_captured(source: Source, sizes: Mapping[str, int], feeds: Feeds, output: Array) -> Runner:
    """The WebGPU provider replaying a captured graph, on device buffers shaped like `feeds` and `output`."""
    session = capturing_session(source, sizes)

    def device_buffer(like: Array) -> Any:
        return session.create_ortvalue_from_shape_and_type(like.shape, like.dtype.type, "webgpu")

    binding = session.io_binding()
    inputs = {name: device_buffer(array) for name, array in feeds.items()}
    for name, buffer in inputs.items():
        binding.bind_ortvalue_input(name, buffer)
    binding.bind_ortvalue_output(session.get_outputs()[0].name, device_buffer(output))

    def run(feeds: Feeds) -> Array:
        for name, array in feeds.items():
            inputs[name].update_inplace(array)
        session.run_with_iobinding(binding)
        return np.asarray(binding.copy_outputs_to_cpu()[0])

    return run


def runner(session: Any) -> Runner:
    """Gives the first output."""
    return lambda feeds: np.asarray(session.run(None, feeds)[0])


def upgraded(source: Source) -> onnx.ModelProto:
    """The same nodes, at an opset where it fuses a spelled-out layer norm or GELU whatever the provider."""
    model = onnx.load(source) if isinstance(source, Path) else source
    return onnx.version_converter.convert_version(model, FUSING_OPSET)


@functools.cache
def _webgpu_devices() -> list[Any]:
    try:
        import onnxruntime_ep_webgpu as plugin
    except ImportError:
        raise Absent("its plug-in is not installed: pip install onnxruntime-ep-webgpu") from None
    onnxruntime.register_execution_provider_library("webgpu", plugin.get_library_path())
    return [device for device in onnxruntime.get_ep_devices() if device.ep_name == plugin.get_ep_name()]


def _webgpu_options(sizes: Mapping[str, int], setting: dict[str, str], *, with_cpu: bool = False) -> Any:
    devices = _webgpu_devices()
    if not devices:
        raise Absent("its plug-in finds no GPU")
    options = ort.options(sizes)
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "0" if with_cpu else "1")
    options.add_provider_for_devices(devices[:1], setting)  # it takes one, and picks the GPU by itself
    return options
