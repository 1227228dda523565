"""Models that applications on PyPI ship in their packages, with seeded inputs of the usual sizes."""

from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bench.arrays import Feeds
from bench.outcomes import Absent

Random = np.random.Generator


class Shipped(NamedTuple):
    package: str
    pattern: str
    draw: Callable[[Random], Feeds]

    def path(self) -> Path:
        spec = find_spec(self.package)  # which does not import it
        if not (found := spec and spec.origin and sorted(Path(spec.origin).parent.glob(self.pattern))):
            raise Absent('its application is not installed: pip install ".[applications]"')
        return Path(found[-1])

    def feeds(self, seed: int) -> Feeds:
        return self.draw(np.random.default_rng(seed))


def _pixels(name: str, *shape: int) -> Callable[[Random], Feeds]:
    """Blocks of grey, which are more like print than noise is."""

    def draw(random: Random) -> Feeds:
        blocks = random.uniform(-1, 1, (shape[0], 1, shape[2] // 4, shape[3] // 4)).astype(np.float32)
        return {name: blocks.repeat(shape[1], 1).repeat(4, 2).repeat(4, 3)}

    return draw


def _bytes(random: Random) -> Feeds:
    return {"bytes": random.integers(32, 127, (1, 2048), np.int32)}


def _sound(random: Random) -> Feeds:
    samples, state = (random.normal(0, 0.1, shape).astype(np.float32) for shape in ((1, 576), (2, 1, 128)))
    return {"input": samples, "state": state, "sr": np.array(16000)}


def _frames(random: Random) -> Feeds:
    state = np.zeros((1, 1, 128), np.float32)
    return {"input": random.normal(0, 0.1, (300, 576)).astype(np.float32), "h": state, "c": state}


def _hebrew(random: Random) -> Feeds:
    return {"input_1": random.integers(1, 40, (1, 60)).astype(np.float32)}


def _arabic(random: Random) -> Feeds:
    letters = random.integers(1, 40, (1, 60))
    return {"char_inputs": letters, "diac_inputs": np.zeros_like(letters), "input_lengths": np.array([60])}


MODELS = {
    "magika": Shipped("magika", "models/*/model.onnx", _bytes),
    "rapidocr's detector": Shipped("rapidocr", "models/*_det_*.onnx", _pixels("x", 1, 3, 736, 736)),
    "rapidocr's classifier": Shipped("rapidocr", "models/*_cls_*.onnx", _pixels("x", 6, 3, 48, 192)),
    "rapidocr's reader": Shipped("rapidocr", "models/*_rec_*.onnx", _pixels("x", 6, 3, 48, 320)),
    "ddddocr": Shipped("ddddocr", "common.onnx", _pixels("input1", 1, 1, 64, 160)),
    "silero-vad": Shipped("silero_vad", "data/silero_vad.onnx", _sound),
    "silero-vad, 300 frames": Shipped("silero_vad", "data/*_sequence.onnx", _frames),
    "piper's nakdimon": Shipped("piper", "hebrew/nakdimon.onnx", _hebrew),
    "piper's tashkeel": Shipped("piper", "tashkeel/model.onnx", _arabic),
}
