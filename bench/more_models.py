"""Models that need more than convolutions and attention in float32, at a batch of 1."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial

import onnx

from bench import networks, openvino, peers
from bench.arrays import (
    QUANTIZED_TOLERANCE,
    SPEECH_TOLERANCE,
    TOLERANCE,
    Array,
    Feeds,
    cosine_error,
    relative_error,
)
from bench.cases import TOKENS, load
from bench.compare import Engines, Entry
from bench.engines import BACKENDS, Exam, from_host
from bench.networks import exported, recurrent, shipped, speech
from bench.networks.text import FREE_DIMENSIONS
from bench.outcomes import Absent


@dataclass(frozen=True)
class Model:
    make: Callable[[], peers.Source]
    feeds: Callable[[int], Feeds]  # by seed; that of 0 is timed
    sizes: Mapping[str, int] = field(default_factory=dict)  # of its free dimensions
    distance: Callable[[Array, Array], float] = relative_error
    tolerance: float = TOLERANCE
    spelled_out: bool = False  # its opset is too old for ONNX Runtime to fuse layer norm and GELU everywhere


def _minilm(make: Callable[[], onnx.ModelProto], tolerance: float) -> Model:
    sizes = dict(zip(FREE_DIMENSIONS, (1, TOKENS), strict=True))
    return Model(
        make,
        lambda seed: networks.token_feeds(1, TOKENS, seed=seed),
        sizes,
        cosine_error,
        tolerance,
        spelled_out=True,
    )


MODELS = {
    "DINOv2-small": Model(exported.dinov2, lambda seed: exported.pixel_feeds(1, seed=seed), {"batch": 1}),
    f"distilgpt2 ({TOKENS} tokens)": Model(
        exported.distilgpt2,
        lambda seed: exported.prompt_feeds(1, TOKENS, seed=seed),
        {"batch": 1, "length": TOKENS},
    ),
    f"quantized MiniLM ({TOKENS} tokens)": _minilm(networks.seeded_quantized_minilm, QUANTIZED_TOLERANCE),
    f"float16 MiniLM ({TOKENS} tokens)": _minilm(
        lambda: networks.half_model(networks.seeded_minilm()), TOLERANCE
    ),
    "Piper voice (1.5 s of speech)": Model(
        speech.piper,
        lambda seed: speech.phoneme_feeds(sorted(speech.PHONEMES, key=len, reverse=True)[seed]),
        tolerance=SPEECH_TOLERANCE,
    ),
}

APPLICATIONS = {name: Model(each.path, each.feeds) for name, each in shipped.MODELS.items()} | {
    "piper's voice": MODELS["Piper voice (1.5 s of speech)"]
}


def _layers(kind: str, units: int, count: int, directions: int, steps: int, batch: int = 1) -> Model:
    make = partial(recurrent.layers, kind, units, count, directions)
    return Model(make, partial(recurrent.sequence_feeds, steps, batch, units))


LOOPS = {
    "LSTM, 2 bidirectional layers of 128, 300 steps": _layers("LSTM", 128, 2, 2, 300),
    "LSTM of 32, 1,000 steps": _layers("LSTM", 32, 1, 1, 1000),
    "LSTM of 1,024, 50 steps": _layers("LSTM", 1024, 1, 1, 50),
    "LSTM of 256, 100 steps, batch 32": _layers("LSTM", 256, 1, 1, 100, 32),
    "GRU, 2 bidirectional layers of 256, 100 steps": _layers("GRU", 256, 2, 2, 100),
    "GRU of 64, 10 steps": _layers("GRU", 64, 1, 1, 10),
    "RNN of 128, 200 steps, batch 4": _layers("RNN", 128, 1, 1, 200, 4),
    "Scan of 64, 500 steps": Model(
        partial(recurrent.scan, 64), partial(recurrent.sequence_feeds, 500, 1, 64)
    ),
    "Loop until it settles": Model(recurrent.square_roots, partial(recurrent.sequence_feeds, 1, 1, 256)),
}


def on_cpu(model: Model, threads: int, *, with_openvino: bool = False) -> Engines:
    source, exam = _made(model, threads)

    def peer(source: peers.Source) -> Entry:
        return from_host(peers.cpu(source, threads=threads, sizes=model.sizes), exam)

    engines = {"cpu": _on("cpu", source, threads, exam), "ORT CPU": lambda: peer(source)}
    if model.spelled_out:
        engines["ORT fused"] = lambda: peer(peers.upgraded(source))
    if with_openvino:
        engines["OpenVINO"] = lambda: from_host(openvino.cpu(source, exam.inputs[0], threads=threads), exam)
    return engines


def on_webgpu(model: Model, threads: int) -> Engines:
    source, exam = _made(model, threads)

    def uncaptured(source: peers.Source) -> Entry:
        session, with_cpu = peers.webgpu_session(source, model.sizes)
        return replace(from_host(peers.runner(session), exam), with_cpu=with_cpu)

    def captured(source: peers.Source) -> Entry:
        if plain().with_cpu:
            raise Absent("it can't capture a model that leaves nodes to the CPU")
        return from_host(peers.webgpu_captured(source, model.sizes, exam.inputs[0], exam.expected[0]), exam)

    plain = cache(partial(uncaptured, source))
    engines: dict[str, Callable[[], Entry]] = {
        "webgpu": _on("webgpu", source, threads, exam),
        "ORT WebGPU": plain,
        "ORT captured": lambda: captured(source),
    }
    if model.spelled_out:
        engines["ORT fused"] = lambda: (uncaptured if plain().with_cpu else captured)(peers.upgraded(source))
    return engines


def on_every_backend(model: Model, threads: int) -> Engines:
    source, exam = _made(model, threads)
    return {backend: _on(backend, source, threads, exam) for backend in BACKENDS}


def _made(model: Model, threads: int) -> tuple[peers.Source, Exam]:
    source = model.make()
    exam = Exam.of(model.feeds, peers.cpu(source, threads=threads))
    return source, replace(exam, distance=model.distance, tolerance=model.tolerance)


def _on(backend: str, source: peers.Source, threads: int, exam: Exam) -> Callable[[], Entry]:
    return lambda: from_host(load(source, backend, threads=threads), exam)
