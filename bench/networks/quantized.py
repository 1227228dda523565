"""Networks as ONNX Runtime's own tools rewrite them."""

import logging
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import onnx

from bench.arrays import Feeds


def _rewritten(model: onnx.ModelProto, write: Callable[[Path, Path], object]) -> onnx.ModelProto:
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "source.onnx"), Path(folder, "target.onnx")
        onnx.save(model, source)
        logging.disable(logging.WARNING)  # the quantizers advise steps that many users leave out
        try:
            write(source, target)
        finally:
            logging.disable(logging.NOTSET)
        return onnx.load(target)


def dynamic(model: onnx.ModelProto, **options: Any) -> onnx.ModelProto:
    """With weights of 7 bits, since its own products saturate on an x86 processor without VNNI."""
    from onnxruntime import quantization  # slow to import

    return _rewritten(
        model, lambda *paths: quantization.quantize_dynamic(*paths, reduce_range=True, **options)
    )


def static(
    model: onnx.ModelProto, samples: Iterable[Feeds], form: str, activations: str = "QUInt8", **options: Any
) -> onnx.ModelProto:
    """`form` is QDQ or QOperator. The weights are as in `dynamic`, unless `reduce_range` is false."""
    from onnxruntime import quantization

    remaining = iter(samples)
    reader = SimpleNamespace(get_next=lambda: next(remaining, None))
    options = {
        "quant_format": quantization.QuantFormat[form],
        "activation_type": quantization.QuantType[activations],
        "reduce_range": True,
    } | options
    return _rewritten(model, lambda *paths: quantization.quantize_static(*paths, reader, **options))


def optimised(model: onnx.ModelProto, level: str) -> onnx.ModelProto:
    """`level` is BASIC, EXTENDED or ALL. Without the blocked layout, which only some processors get."""
    import onnxruntime  # which the other networks do without

    def write(source: Path, target: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, f"ORT_ENABLE_{level}")
        options.optimized_model_filepath, options.log_severity_level = str(target), 3
        onnxruntime.InferenceSession(source, options, disabled_optimizers=["NchwcTransformer"])

    return _rewritten(model, write)
