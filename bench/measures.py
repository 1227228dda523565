"""The comparisons that are drawn from the times. Above 1, a ratio favours the first engine."""

import statistics
from collections.abc import Mapping
from dataclasses import dataclass

from bench.outcomes import Row, Timing, Untimed

ORT_CPU = ("ORT CPU", "ORT fused")
ON_CPU = (*ORT_CPU, "OpenVINO")
ORT_WEBGPU = ("ORT WebGPU", "ORT captured", "ORT fused")
PYTORCH = ("PyTorch", "PyTorch channels last")
NETWORKS = {"models": "Models", "wider": "The wider set", "untuned": "Untuned networks"}  # by topic
COPIES = ("webgpu copy", "PyTorch copy")

UNITS_OF_TIME = {"s": 1e3, "ms": 1, "µs": 1e-3}
UNITS_OF_WORK = {"GB/s": 1e9, "TFLOP/s": 1e12, "tokens/s": 1}


@dataclass(frozen=True)
class Measure:
    """One engine's speed over that of the fastest of its rivals."""

    title: str
    section: str
    engine: str
    rivals: tuple[str, ...]
    unit: str = "ms"

    def ratios(self, rows: Mapping[str, Row]) -> dict[str, float | None]:
        """By case, for those that it applies to. None where either side has no time."""
        return {case: self._ratio(row) for case, row in rows.items() if self._applies(row)}

    def _applies(self, row: Row) -> bool:
        # A case that could not be made has only the reason, under its backend's name.
        unmade = [*row] == [self.engine] and isinstance(row[self.engine], Untimed)
        return unmade or (any(rival in row for rival in self.rivals) and self.engine in row)

    def _ratio(self, row: Row) -> float | None:
        speeds = {name: speed(outcome) for name, outcome in row.items() if isinstance(outcome, Timing)}
        rivals = [speeds[rival] for rival in self.rivals if rival in speeds]
        return speeds[self.engine] / max(rivals) if rivals and self.engine in speeds else None


MEASURES = (
    *(
        measure
        for topic, title in NETWORKS.items()
        for measure in (
            Measure(
                f"{title} on webgpu against ONNX Runtime, host to host",
                f"webgpu {topic}",
                "webgpu",
                ORT_WEBGPU,
            ),
            Measure(
                f"{title} on webgpu against PyTorch, resident", f"webgpu {topic}", "webgpu resident", PYTORCH
            ),
            *(
                Measure(
                    f"{title} in float16 on {b} against PyTorch, resident",
                    f"opencl float16 {topic}",
                    f"{b} resident",
                    PYTORCH,
                )
                for b in ("opencl", "webgpu")
            ),
            Measure(f"{title} on cpu against ONNX Runtime", f"cpu {topic}", "cpu", ORT_CPU),
            Measure(
                f"{title} on cpu against the faster of ONNX Runtime and OpenVINO",
                f"cpu {topic}",
                "cpu",
                ON_CPU,
            ),
        )
    ),
    Measure(
        "float16 matmul on opencl against PyTorch", "opencl float16 matmul", "opencl", PYTORCH, "TFLOP/s"
    ),
    Measure(
        "More models on webgpu against ONNX Runtime, host to host", "webgpu more models", "webgpu", ORT_WEBGPU
    ),
    Measure("Decoding on webgpu against ONNX Runtime", "webgpu decoding", "webgpu", ORT_WEBGPU, "tokens/s"),
    Measure("Operators on webgpu against a copy, resident", "webgpu bandwidth", "webgpu", COPIES, "GB/s"),
    Measure("Pooling on webgpu against PyTorch, resident", "webgpu bandwidth", "webgpu", PYTORCH),
    Measure("Matmul on webgpu against PyTorch, resident", "webgpu matmul", "webgpu", PYTORCH, "TFLOP/s"),
    Measure("Operators on webgpu against ONNX Runtime, host to host", "webgpu eager", "webgpu", ORT_WEBGPU),
    *(
        Measure(
            f"{topic.capitalize()} on opencl against {rival}", f"opencl {topic}", "opencl", (rival,), unit
        )
        for topic, unit in (("models", "ms"), ("more models", "ms"), ("decoding", "tokens/s"))
        for rival in ("webgpu", "cpu")
    ),
    Measure(
        "Models on opencl against webgpu, resident", "opencl models", "opencl resident", ("webgpu resident",)
    ),
    Measure("webgpu against cpu, host to host", "both backends", "webgpu", ("cpu",)),
    Measure("More models on cpu against ONNX Runtime", "cpu more models", "cpu", ORT_CPU),
    Measure("Applications' models on cpu against ONNX Runtime", "cpu applications", "cpu", ORT_CPU),
    Measure(
        "Applications' models on cpu against the faster of ONNX Runtime and OpenVINO",
        "cpu applications",
        "cpu",
        ON_CPU,
    ),
    Measure("int8 on cpu against ONNX Runtime", "cpu int8", "cpu", ORT_CPU),
    Measure("int8 on cpu against OpenVINO", "cpu int8", "cpu", ("OpenVINO",)),
    Measure("int8 on cpu against its own float32", "cpu int8", "cpu", ("cpu float32",)),
    Measure("Loops on cpu against ONNX Runtime", "cpu loops", "cpu", ORT_CPU),
    Measure("Decoding on cpu against ONNX Runtime", "cpu decoding", "cpu", ORT_CPU, "tokens/s"),
    *(
        Measure(
            f"{title} with 4-bit weights on {backend}",
            f"{backend} 4-bit {topic}",
            backend,
            rivals,
            "tokens/s",
        )
        for backend, rivals in (
            ("cpu", ("ORT CPU", "llama.cpp")),
            ("webgpu", ORT_WEBGPU),
            ("opencl", ("webgpu",)),
        )
        for topic, title in (("prompt", "A prompt"), ("decoding", "Decoding"))
    ),
    *(
        Measure(f"The WebNN builder on {b} against ONNX", f"{b} WebNN", "WebNN", ("ONNX",))
        for b in ("webgpu", "cpu")
    ),
    Measure("Pooling on cpu against ONNX Runtime", "cpu eager pooling", "cpu", ORT_CPU),
    Measure("Pooling on cpu against a copy of the same bytes", "cpu eager pooling", "cpu", ("NumPy copy",)),
    Measure("Moving data on cpu against NumPy", "cpu eager movement", "cpu", ("NumPy",)),
    Measure("Operators on cpu against ONNX Runtime", "cpu eager", "cpu", ORT_CPU),
    Measure("Tiny calls on cpu against ONNX Runtime", "cpu eager tiny", "cpu", ORT_CPU, "µs"),
    Measure("Process start to first result, empty cache", "cpu cold start", "cpu empty cache", ORT_CPU, "s"),
    Measure("Process start to first result, warm cache", "cpu cold start", "cpu warm cache", ORT_CPU, "s"),
    *(
        Measure(
            f"Process start to first result on webgpu, {cache}",
            "webgpu start",
            f"webgpu {cache}",
            ORT_WEBGPU,
            "s",
        )
        for cache in ("empty cache", "warm cache")
    ),
    *(
        Measure(f"An application's first result, {cache}", "cpu start", f"cpu {cache}", ORT_CPU, "s")
        for cache in ("empty cache", "warm cache")
    ),
)


def speed(timing: Timing) -> float:
    """Work a second; where the work has no size, calls a second."""
    return 1e3 * (timing.work or 1) / timing.median_ms


def summary(ratios: Mapping[str, float | None]) -> dict[str, float]:
    known = [ratio for ratio in ratios.values() if ratio is not None]
    return {"geometric mean": statistics.geometric_mean(known), "worst": min(known)} if known else {}
