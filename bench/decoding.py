"""distilgpt2's tokens a second, where each step's cache has a length that no earlier run had."""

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
    return race({backend: partial(ours, backend), **rivals[backend]}, referee)


def race(engines: Mapping[str, Callable[[], Decoder]], referee: Decoder) -> Row:
    """Times those that pass a trial. Every step counts, as a median would hide the cost of a new plan."""
    trial, text = _text(TRIAL_PROMPT, TRIAL_STEPS), _text(PROMPT, STEPS)
    expected_in_trial, expected = (list(map(referee.start(), pieces)) for pieces in (trial, text))

    row: Row = {}
    runs: dict[str, _Run] = {}
    for name, prepare in engines.items():
        try:
            decoder = prepare()
            error = max(map(relative_error, map(decoder.start(), trial), expected_in_trial))
            if error <= TOLERANCE:
                runs[name] = _Run(decoder)
            else:
                row[name] = Untimed.wrong(error)
        except Exception as failure:  # the peers' errors have no narrower base class
            row[name] = Untimed.failed(failure)

    for first in range(0, STEPS, STEPS_A_TURN):
        for name in [name for name in runs if name not in row]:
            try:
                runs[name].take_turn(text[first : first + STEPS_A_TURN])
            except Exception as failure:
                row[name] = Untimed.failed(failure)
    return {name: row[name] if name in row else runs[name].outcome(expected) for name in engines}


class _Run:
    """One engine's way through the text."""

    def __init__(self, decoder: Decoder) -> None:
        self._step: Step = decoder.start()
        self._with_cpu = decoder.with_cpu
        self._logits: list[Array] = []
        self._times: list[float] = []

    def take_turn(self, pieces: list[Array]) -> None:
        wait_until_idle()
        self._times += [milliseconds(partial(self._feed, piece)) for piece in pieces]

    def outcome(self, expected: list[Array]) -> Outcome:
        # Checked afterwards, as a check beforehand would itself be the first run at each length.
        error = max(map(relative_error, self._logits, expected))
        if error > TOLERANCE:
            return Untimed.wrong(error)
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
