"""Language models with 4-bit weights: a prompt, decoding, and the wait and the memory for a first token."""

import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

import crosskern as ck
from bench import decoding, peers
from bench.arrays import Array, relative_error
from bench.decoders import Decoder, Step
from bench.networks import llama
from bench.networks.llama import POSITIONS, Llama
from bench.outcomes import Absent, Figures, Outcome, Row, Timing, Untimed
from bench.processes import run_module
from crosskern.tools.benchmark.timing import Pace, time_in_turns

SHAPES = {
    "135M": Llama(30, 576, 1536, 9, 3, 49152),
    "1B": Llama(16, 2048, 8192, 32, 8, 128256),
    "1.5B, heads of 128": Llama(28, 1536, 8960, 12, 2, 151936),
}
PROMPT, LONG, STEPS = 256, 4000, 96
TOLERANCE = 0.1  # each engine rounds its activations in its own way, in every layer
PACE = Pace(rounds=5, warm_up_seconds=0, turn_seconds=0, shares_cores=True, enough_seconds=60)
STARTS = 3


@dataclass(frozen=True)
class Race:
    name: str
    backend: str
    threads: int

    def prompt(self) -> Row:
        referee, [tokens] = self._referee(), self._text(PROMPT, 0)
        expected = referee.start()(tokens)
        row: Row = {}
        calls, errors = {}, {}
        for name, prepare in self._engines(referee).items():
            if name == "ORT captured":  # whose prompt is that of the other
                continue
            try:
                call = partial(_prompted, prepare(), tokens)
                errors[name] = relative_error(call().astype(np.float32), expected)
            except Exception as failure:  # the peers' errors have no narrower base class
                row[name] = Untimed.failed(failure)
                continue
            if errors[name] <= TOLERANCE:
                calls[name] = call
            else:
                row[name] = Untimed.wrong(errors[name], TOLERANCE)
        for name, times in time_in_turns(calls, PACE).items():
            failed = isinstance(times, Exception)
            row[name] = Untimed.failed(times) if failed else Timing.of(times, errors[name], work=PROMPT)  # type: ignore[arg-type]
        return row

    def decoding(self, length: int) -> Row:
        referee, text = self._referee(), self._text(length, STEPS)
        return decoding.race(
            self._engines(referee), referee, self._text(8, 2), text, len(text) - STEPS, TOLERANCE
        )

    def _text(self, length: int, steps: int) -> list[Array]:
        """Prompts, and then single tokens. They are random, as a near tie could part the engines' choices."""
        tokens = np.random.default_rng(0).integers(0, SHAPES[self.name].words, (1, length + steps))
        return np.split(tokens, [*range(PROMPT, length, PROMPT), *range(length, length + steps)], axis=1)

    def _referee(self) -> Decoder:
        shape = SHAPES[self.name]
        session = peers.cpu_session(llama.onnx_file(shape, "float32"), self.threads, {"batch": 1})
        return _in_onnx_runtime(shape, session, "cpu", "float32")

    def _engines(self, referee: Decoder) -> dict[str, Callable[[], Decoder]]:
        shape, dtype = SHAPES[self.name], "float32" if self.backend == "cpu" else "float16"
        path = llama.onnx_file(shape, dtype)

        def ours(backend: str) -> Decoder:
            return Decoder(
                partial(in_crosskern, shape, ck.load(path, backend=backend, threads=self.threads), dtype)
            )

        def on_webgpu() -> Decoder:
            session, with_cpu = peers.webgpu_session(path, {"batch": 1})
            return replace(_in_onnx_runtime(shape, session, "webgpu", dtype), with_cpu=with_cpu)

        rivals: dict[str, dict[str, Callable[[], Decoder]]] = {
            "cpu": {"ORT CPU": lambda: referee, "llama.cpp": partial(_in_llama_cpp, shape, self.threads)},
            "webgpu": {"ORT WebGPU": on_webgpu, "ORT captured": partial(_captured, shape, path)},
            "opencl": {"webgpu": partial(ours, "webgpu")},
        }
        return {self.backend: partial(ours, self.backend), **rivals[self.backend]}


def _prompted(decoder: Decoder, tokens: Array) -> Array:
    return decoder.start()(tokens)


def _empty_cache(shape: Llama, dtype: str) -> dict[str, Array]:
    return dict.fromkeys(shape.pasts, np.zeros((1, shape.key_heads, 0, shape.head_size), dtype))


def _feeds(tokens: Array, past_length: int) -> dict[str, Array]:
    return {"input_ids": tokens, "attention_mask": np.ones((1, past_length + tokens.shape[1]), np.int64)}


def in_crosskern(shape: Llama, model: ck.Model, dtype: str) -> Step:
    cache = {
        name: ck.tensor(empty, backend=model.backend) for name, empty in _empty_cache(shape, dtype).items()
    }
    pasts, presents = shape.pasts, shape.presents

    def step(tokens: Array) -> Array:
        outputs = model.run({**_feeds(tokens, cache[pasts[0]].shape[2]), **cache})
        cache.update(zip(pasts, map(outputs.__getitem__, presents), strict=True))
        return np.asarray(outputs["logits"].numpy()[0, -1])

    return step


def _bound_to(shape: Llama, session: Any, cache: Sequence[Any]) -> Any:
    """One buffer is bound as both the past and the present, so that nothing is copied."""
    binding = session.io_binding()
    for past, present, buffer in zip(shape.pasts, shape.presents, cache, strict=True):
        binding.bind_ortvalue_input(past, buffer)
        binding.bind_ortvalue_output(present, buffer)
    return binding


def _buffer(session: Any, device: str, sizes: Sequence[int], dtype: str) -> Any:
    if device == "cpu":
        return onnxruntime.OrtValue.ortvalue_from_numpy(np.zeros(sizes, dtype))
    return session.create_ortvalue_from_shape_and_type(sizes, np.dtype(dtype).type, device)


def _cache(shape: Llama, session: Any, device: str, dtype: str) -> list[Any]:
    return [
        _buffer(session, device, (1, shape.key_heads, POSITIONS, shape.head_size), dtype) for _ in shape.pasts
    ]


def _captured(shape: Llama, path: Path) -> Decoder:
    """Single tokens replay a captured graph. A prompt goes through a session without, into the same cache."""
    session = peers.capturing_session(llama.taking_lengths(path), {"batch": 1, "new": 1})
    cache, logits = (
        _cache(shape, session, "webgpu", "float16"),
        _buffer(session, "webgpu", (1, 1, shape.words), "float16"),
    )
    prompts, binding = peers.webgpu_session(path, {"batch": 1})[0], _bound_to(shape, session, cache)
    binding.bind_ortvalue_output("logits", logits)
    kinds = {"input_ids": ((1, 1), "int64"), "last": ((1,), "int32"), "count": ((1,), "int32")}
    inputs = {name: _buffer(session, "webgpu", *kind) for name, kind in kinds.items()}
    for name, buffer in inputs.items():
        binding.bind_ortvalue_input(name, buffer)

    def token(tokens: Array, length: int) -> Array:
        for name, value in zip(inputs, (tokens, length, length + 1), strict=True):
            inputs[name].update_inplace(np.full(kinds[name][0], value, kinds[name][1]))
        session.run_with_iobinding(binding)
        return np.array(logits.numpy()[0, -1])

    return _in_onnx_runtime(shape, prompts, "webgpu", "float16", cache, token)


def _in_onnx_runtime(
    shape: Llama,
    session: Any,
    device: str,
    dtype: str,
    cache: Sequence[Any] = (),
    token: Callable[[Array, int], Array] | None = None,
) -> Decoder:
    binding = _bound_to(shape, session, cache or _cache(shape, session, device, dtype))
    logits = onnxruntime.OrtValue.ortvalue_from_numpy(np.zeros((1, 1, shape.words), dtype))
    binding.bind_ortvalue_output("logits", logits)

    def start() -> Step:
        length = 0

        def step(tokens: Array) -> Array:
            nonlocal length
            past, length = length, length + tokens.shape[1]
            if token and tokens.size == 1:
                return token(tokens, past)
            for name, array in _feeds(tokens, past).items():
                binding.bind_cpu_input(name, array)
            session.run_with_iobinding(binding)
            return np.array(logits.numpy()[0, -1])

        return step

    return Decoder(start)


def _in_llama_cpp(shape: Llama, threads: int) -> Decoder:
    try:
        import llama_cpp
    except ImportError:
        raise Absent("it is not installed: pip install llama-cpp-python gguf") from None
    counts = {"n_threads": threads, "n_threads_batch": threads, "n_ctx": POSITIONS}
    model = llama_cpp.Llama(str(llama.gguf_file(shape)), flash_attn=True, verbose=False, **counts)

    def step(tokens: Array) -> Array:
        model.eval(tokens[0].tolist())
        return np.array(np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(model.ctx, -1), (shape.words,)))

    def start() -> Step:
        model.reset()
        return step

    return Decoder(start)


def first_token(name: str, threads: int) -> Outcome:
    """From a process's start to the end of a prompt of 16 tokens. The first one fills the kernel cache."""
    shape = SHAPES[name]
    path, feeds = (
        llama.onnx_file(shape, "float32"),
        _feeds(np.arange(16)[None], 0) | _empty_cache(shape, "float32"),
    )
    found: dict[str, list[tuple[float, float]]] = {"crosskern": [], "onnxruntime": []}
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "feeds.npz"), allow_pickle=False, **feeds)
        for _ in range(1 + STARTS):
            outputs = []
            for engine, starts in found.items():
                began = time.time()
                result = run_module(
                    "bench.user_script",
                    Path(folder),
                    engine,
                    threads,
                    1,
                    path,
                    env={"CROSSKERN_BACKEND": "cpu"},
                )
                starts.append((result["result_times"][0] - began, result["peak_bytes"] / 1e6))
                outputs.append(result["output"])
            if (error := relative_error(*outputs)) > TOLERANCE:
                return Untimed.wrong(error, TOLERANCE)
    (seconds, peak), (their_seconds, their_peak) = (
        np.median(starts[1:], 0).tolist() for starts in found.values()
    )
    return Figures({"seconds": seconds, "ORT's": their_seconds, "peak MB": peak, "ORT's MB": their_peak})
