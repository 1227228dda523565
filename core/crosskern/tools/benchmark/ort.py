"""ONNX Runtime as a peer."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it is read on import

import onnxruntime

if TYPE_CHECKING:
    from onnx import ModelProto

Source: TypeAlias = "ModelProto | Path"


def peer(path: Path, inputs: Sequence[str], threads: int) -> Callable[..., dict[str, Any]]:
    """Its CPU provider. The first call loads the model, so that a refusal counts as this peer's failure."""

    @cache
    def loaded() -> tuple[Any, list[str]]:
        made = cpu_session(path, threads, {})
        return made, [output.name for output in made.get_outputs()]

    def run(*arrays: Any) -> dict[str, Any]:
        made, outputs = loaded()
        return dict(zip(outputs, made.run(outputs, dict(zip(inputs, arrays, strict=True))), strict=True))

    return run


def cpu_session(source: Source, threads: int, sizes: Mapping[str, int]) -> Any:
    chosen = options(sizes)
    chosen.intra_op_num_threads = threads
    return session(source, chosen, providers=["CPUExecutionProvider"])


def options(sizes: Mapping[str, int]) -> Any:
    """With all its optimisations. `sizes` fixes free dimensions, which lets it fold more."""
    chosen = onnxruntime.SessionOptions()
    chosen.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    chosen.log_severity_level = 4  # its errors also arrive as exceptions
    for name, size in sizes.items():
        chosen.add_free_dimension_override_by_name(name, size)
    return chosen


def session(source: Source, chosen: Any, providers: list[str] | None = None) -> Any:
    model = source if isinstance(source, Path) else source.SerializeToString()
    # With the fallback on, a provider that fails is replaced by the CPU's, which would be timed in its name.
    return onnxruntime.InferenceSession(model, chosen, providers, enable_fallback=False)
