"""All that the benchmark can measure on a backend, case by case."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from bench import (
    builder_models,
    decoding,
    eager,
    engines,
    int8,
    language_models,
    latency,
    more_models,
    own_kernels,
    planning,
    resident,
    streaming,
    whole_process,
)
from bench.cases import Case, model_cases, operator_cases, wider_case
from bench.cold_start import cold_start
from bench.compare import Engines, compare
from bench.lengths import RANDOM_INPUTS, first_run_cost, random_lengths
from bench.memory import footprint
from bench.networks import wider
from bench.outcomes import Outcome, Row, Untimed
from crosskern.tools.benchmark.timing import Pace, cores

# Many rounds, since a shared machine keeps changing speed, and a few could catch each engine at another.
CPU_PACE = Pace(rounds=15, warm_up_seconds=0.02, turn_seconds=0.05, shares_cores=True)
SLOW_CPU_PACE = replace(CPU_PACE, rounds=7)  # for calls that outlast a turn
GPU_PACE = Pace(rounds=5, warm_up_seconds=0.01, turn_seconds=0.03)
QUEUED_PACE = Pace(rounds=3, warm_up_seconds=0, turn_seconds=0)  # each call already holds many

Measured = TypeVar("Measured")


@dataclass(frozen=True)
class Job:
    backend: str
    topic: str
    case: str
    measure: Callable[[], Engines] | Callable[[], Outcome] | Callable[[], Row]
    pace: Pace | None = None  # for engines, which are yet to be timed

    @property
    def section(self) -> str:
        return f"{self.backend} {self.topic}"

    @property
    def name(self) -> str:
        return f"{self.section}: {self.case}"

    def run(self, skipped: Sequence[str] = ()) -> Row:
        try:
            found = self.measure()
        except Exception as error:  # the other jobs may still work
            return {self.backend: Untimed.failed(error)}
        if isinstance(found, Outcome):
            return {self.backend: found}
        kept: dict[str, Any] = {name: found[name] for name in found if not matches(name, skipped)}
        return compare(kept, self.pace) if self.pace else kept


def matches(name: str, parts: Sequence[str]) -> bool:
    return any(part.lower() in name.lower() for part in parts)


def cpu_jobs(batches: Sequence[int], thread_counts: Sequence[int]) -> Iterator[Job]:
    job = partial(Job, "cpu")
    for count in thread_counts:
        topic = "models" if count == cores() else f"models, {count} thread{'s' * (count > 1)}"
        for name, case in _models(batches, count):
            yield job(topic, name, _on(case, engines.model_on_cpu), CPU_PACE)

    # An eager call takes no thread count and uses every core, so its peer does too.
    others = {
        name: _on(case, engines.on_cpu)
        for name, case in operator_cases(cores()).items()
        if "pool" not in name
    }
    for topic, comparisons in (
        ("eager pooling", eager.pooling()),
        ("eager movement", eager.movement()),
        ("eager", others),
        ("eager tiny", eager.tiny_calls()),
    ):
        for name, comparison in comparisons.items():
            yield job(topic, name, comparison, CPU_PACE)

    for name, subject in own_kernels.SUBJECTS.items():
        yield job("own kernels", name, partial(own_kernels.on_cpu, subject), CPU_PACE)

    threads = max(thread_counts)
    for topic, name, case in _wider(threads):
        yield job(topic, name, _on(case, engines.model_on_cpu), SLOW_CPU_PACE)
    for name, model in more_models.MODELS.items():
        yield job("more models", name, partial(more_models.on_cpu, model, threads), SLOW_CPU_PACE)
    for (name, network), form in itertools.product(int8.NETWORKS.items(), int8.FORMS):
        yield job("int8", f"{name}, {form}", partial(int8.on_cpu, network, form, threads), CPU_PACE)
    for name, model in more_models.APPLICATIONS.items():
        yield job(
            "applications", name, partial(more_models.on_cpu, model, threads, with_openvino=True), CPU_PACE
        )
    for name, model in more_models.LOOPS.items():
        yield job("loops", name, partial(more_models.on_cpu, model, threads), SLOW_CPU_PACE)
    for name, model in more_models.APPLICATIONS.items():
        yield job("start", name, partial(whole_process.switched, model, threads))
    yield job("decoding", decoding.CASE, partial(decoding.tokens_a_second, "cpu", threads))
    yield from _language_jobs("cpu", threads)
    for name in language_models.SHAPES:
        yield job("4-bit start", name, partial(language_models.first_token, name, threads))
    yield from _builder_jobs("cpu", batches, threads, CPU_PACE)
    one, eight, eighty = (model_cases(batch, threads)["ResNet-50"] for batch in (1, 8, 80))
    yield job("cold start", "ResNet-50, batch 1", _on(one, whole_process.start_up))
    yield job("new lengths", "MiniLM", partial(first_run_cost, "cpu", threads))
    yield job("random lengths", f"MiniLM, {RANDOM_INPUTS} inputs", partial(random_lengths, threads))
    yield job("memory", "ResNet-50, batch 8", _on(eight, whole_process.peak_memory))
    yield job("growth", "ResNet-50, batch 80 over 8", lambda: whole_process.growth(eight(), eighty()))
    yield from _planning_jobs("cpu")


def webgpu_jobs(batches: Sequence[int], threads: int, *, with_eager: bool) -> Iterator[Job]:
    job = partial(Job, "webgpu")
    # First, since PyTorch keeps the GPU's clock high once it has started.
    yield _latency_job("webgpu", threads)
    for name, case in _models(batches, threads):
        yield job("models", name, _on(case, engines.model_on_webgpu), GPU_PACE)
    for topic, name, case in _wider(threads):
        yield job(topic, name, _on(case, engines.model_on_webgpu), GPU_PACE)
    for name, model in more_models.MODELS.items():
        yield job("more models", name, partial(more_models.on_webgpu, model, threads), GPU_PACE)
    yield job("decoding", decoding.CASE, partial(decoding.tokens_a_second, "webgpu", threads))
    yield from _language_jobs("webgpu", threads)
    yield from _builder_jobs("webgpu", batches, threads, replace(GPU_PACE, rounds=15))
    images = resident.fitting_images()
    for layout in "NCHW", "NHWC":
        for name, operator in streaming.operators(layout).items():
            measure = partial(resident.bandwidth, operator, layout, images)
            yield job("bandwidth", f"{name} {layout}", measure, QUEUED_PACE)
    yield job(
        "matmul", f"{resident.MATRIX_SIDE} cubed", partial(resident.matmul, "webgpu", "float32"), QUEUED_PACE
    )
    yield job("cold start", "ResNet-50, batch 1", _on(model_cases(1, threads)["ResNet-50"], cold_start))
    resnet = model_cases(1, threads)["ResNet-50"]
    yield job("start", "ResNet-50, batch 1", _on(resnet, partial(whole_process.start_up, backend="webgpu")))
    for batch in batches:
        yield job(
            "memory", f"ResNet-50, batch {batch}", _on(model_cases(batch, threads)["ResNet-50"], footprint)
        )
    yield job("new lengths", "MiniLM", partial(first_run_cost, "webgpu", threads))
    yield from _kernel_jobs("webgpu")
    yield from _planning_jobs("webgpu")
    if with_eager:
        for name, case in operator_cases(cores()).items():
            yield job("eager", name, _on(case, engines.on_webgpu), GPU_PACE)


def opencl_jobs(batches: Sequence[int], threads: int) -> Iterator[Job]:
    """Its rivals are the other backends."""
    job = partial(Job, "opencl")
    yield _latency_job("opencl", threads)
    for name, case in _models(batches, threads):
        yield job("models", name, _on(case, engines.model_on_every_backend), GPU_PACE)
    in_half = partial(engines.half_model_on_gpu, backends=("opencl", "webgpu"))
    for topic, name, case in [*(("models", *each) for each in _models(batches, threads)), *_wider(threads)]:
        yield job(f"float16 {topic}", name, _on(case, in_half), GPU_PACE)
    yield job(
        "float16 matmul",
        f"{resident.MATRIX_SIDE} cubed",
        partial(resident.matmul, "opencl", "float16"),
        QUEUED_PACE,
    )
    for name, model in more_models.MODELS.items():
        yield job("more models", name, partial(more_models.on_every_backend, model, threads), GPU_PACE)
    yield job("decoding", decoding.CASE, partial(decoding.tokens_a_second, "opencl", threads))
    yield from _language_jobs("opencl", threads)
    yield from _kernel_jobs("opencl")


def _latency_job(backend: str, threads: int) -> Job:
    name = next(name for name in model_cases(1, threads) if "MiniLM" in name)
    return Job(backend, "latency", name, partial(latency.steadiness, backend, threads, name))


def _language_jobs(backend: str, threads: int) -> Iterator[Job]:
    for name in language_models.SHAPES:
        race = language_models.Race(name, backend, threads)
        yield Job(backend, "4-bit prompt", f"{name}, {language_models.PROMPT} tokens", race.prompt)
        for length in language_models.PROMPT, language_models.LONG:
            yield Job(backend, "4-bit decoding", f"{name}, after {length}", partial(race.decoding, length))


def _kernel_jobs(backend: str) -> Iterator[Job]:
    for name, subject in own_kernels.SUBJECTS.items():
        if subject.in_cuda:
            yield Job(backend, "own kernels", name, partial(own_kernels.on_gpu, name, backend), GPU_PACE)


def _builder_jobs(backend: str, batches: Sequence[int], threads: int, pace: Pace) -> Iterator[Job]:
    for name, layout, batch in itertools.product(builder_models.NETWORKS, eager.LAYOUTS, batches):
        engines = partial(builder_models.beside_onnx, name, layout, batch, backend, threads)
        yield Job(backend, "WebNN", f"{name} {layout}, batch {batch}", engines, pace)


def _planning_jobs(backend: str) -> Iterator[Job]:
    for name, graph in planning.GRAPHS.items():
        yield Job(backend, "planning", name, partial(planning.growth, graph, backend))


def _models(batches: Sequence[int], threads: int) -> Iterator[tuple[str, Callable[[], Case]]]:
    for name in model_cases(1, threads):
        for batch in batches:
            yield f"{name}, batch {batch}", model_cases(batch, threads)[name]


def _wider(threads: int) -> Iterator[tuple[str, str, Callable[[], Case]]]:
    for topic, networks in ("wider", wider.TUNED), ("untuned", wider.UNTUNED):
        for name in networks:
            yield topic, name, partial(wider_case, name, threads)


def _on(case: Callable[[], Case], measure: Callable[[Case], Measured]) -> Callable[[], Measured]:
    return lambda: measure(case())
