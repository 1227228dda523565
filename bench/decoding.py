"""Tokens a second, where each step's cache has a length that no earlier run had."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

import crosskern as ck
from bench import peers
from bench.arrays import TOLERANCE, Array, relative_error
from bench.decoders import Decoder, Step, in_crosskern, in_onnx_runtime
from bench.networks import exported
from bench.outcomes import Outcome, Row, Timing, Untimed
from crosskern.tools.benchmark.timing import milliseconds, wait_until_idle

TRIAL_PROMPT, TRIAL_STEPS = 5, 4  # these compile the kernels, and end before the timed prompt does
PROMPT, STEPS = 16, 128
STEPS_A_TURN = 16
CASE = f"distilgpt2, {STEPS} tokens after a prompt of {PROMPT}"


def tokens_a_second(backend: str, threads: int) -> Row:
    path = exported.distilgpt2_with_cache()

    def ours(backend: str) -> Decoder:
        return Decoder(partial(in_crosskern, ck.load(path, backend=backend, threads=threads)))

    referee = Decoder(partial(in_onnx_runtime, peers.cpu_session(path, threads, {"batch": 1}), "cpu"))
    rivals: dict[str, dict[str, Callable[[], Decoder]]] = {
        "cpu": {"ORT CPU": lambda: referee},
        "webgpu": {"ORT WebGPU": partial(_ort_webgpu, path)},
        "opencl": {name: partial(ours, name) for name in ("webgpu", "cpu")},
    }
    trial, text = _text(TRIAL_PROMPT, TRIAL_STEPS), _text(PROMPT, STEPS)
    return race({backend: partial(ours, backend), **rivals[backend]}, referee, trial, text)


def race(
    engines: Mapping[str, Callable[[], Decoder]],
    referee: Decoder,
    trial: list[Array],
    text: list[Array],
    untimed: int = 0,
    tolerance: float = TOLERANCE,
) -> Row:
    """Times those that pass a trial, on the text's pieces after the first `untimed`.

    Every step counts, as a median would hide the cost of a new plan.
    """
    expected_in_trial, expected = (list(map(referee.start(), pieces)) for pieces in (trial, text))

    row: Row = {}
    runs: dict[str, _Run] = {}
    for name, prepare in engines.items():
        try:
            decoder = prepare()
            error = max(map(_error, map(decoder.start(), trial), expected_in_trial))
            if error <= tolerance:
                runs[name] = _Run(decoder, text[:untimed])
            else:
                row[name] = Untimed.wrong(error, tolerance)
        except Exception as failure:  # the peers' errors have no narrower base class
            row[name] = Untimed.failed(failure)

    for first in range(untimed, len(text), STEPS_A_TURN):
        for name in [name for name in runs if name not in row]:
            try:
                runs[name].take_turn(text[first : first + STEPS_A_TURN])
            except Exception as failure:
                row[name] = Untimed.failed(failure)
    return {name: row[name] if name in row else runs[name].outcome(expected, tolerance) for name in engines}


def _error(logits: Array, expected: Array) -> float:
    return relative_error(logits.astype(np.float32), expected)


class _Run:
    """One engine's way through the text."""

    def __init__(self, decoder: Decoder, start: list[Array]) -> None:
        self._step: Step = decoder.start()
        self._with_cpu = decoder.with_cpu
        self._logits = list(map(self._step, start))
        self._times: list[float] = []

    def take_turn(self, pieces: list[Array]) -> None:
        wait_until_idle()
        self._times += [milliseconds(partial(self._feed, piece)) for piece in pieces]

    def outcome(self, expected: list[Array], tolerance: float) -> Outcome:
        # Checked afterwards, as a check beforehand would itself be the first run at each length.
        error = max(map(_error, self._logits, expected))
        if error > tolerance:
            return Untimed.wrong(error, tolerance)
        mean = sum(self._times) / len(self._times)
        return replace(Timing.of(self._times, error), median_ms=mean, with_cpu=self._with_cpu)

    def _feed(self, piece: Array) -> None:
        self._logits.append(self._step(piece))


def _text(prompt: int, steps: int) -> list[Array]:
    """A prompt, then single tokens. They are random, as a near tie could part the engines' own choices."""
    tokens = exported.prompt_feeds(1, prompt + steps - 1)["input_ids"]
    return np.split(tokens, range(prompt, tokens.shape[1]), axis=1)


def _ort_webgpu(path: Path) -> Decoder:
    session, with_cpu = peers.webgpu_session(path, {"batch": 1})  # capture needs shapes that never change
    return Decoder(partial(in_onnx_runtime, session, "webgpu"), with_cpu)
