"""Text-to-speech models, and inputs for them."""

import os
from pathlib import Path

import numpy as np

from bench.arrays import Feeds
from bench.outcomes import Absent

PATH_VARIABLE = "CROSSKERN_BENCH_PIPER"
SAMPLE_RATE = 22050
# The noise in the sound, the slowness of the speech, and the noise in the phonemes' durations.
REPEATABLE = (0, 1, 0)
NOISY = (0.667, 1, 0.333)

# Each text's phonemes in the International Phonetic Alphabet, as the ids in the voice's .json file.
PHONEMES = {
    "Hello.": (20, 59, 24, 120, 59, 100, 10),
    "Good morning.": (66, 120, 100, 17, 3, 25, 120, 54, 122, 26, 74, 44, 10),
    "The cat sat on the mat.": (
        41,
        59,
        3,
        23,
        120,
        14,
        32,
        3,
        31,
        120,
        14,
        32,
        3,
        52,
        26,
        41,
        59,
        3,
        25,
        120,
        14,
        32,
        10,
    ),
}
GAP, BEGINNING, END = 0, 1, 2


def piper() -> Path:
    """The trained voice's file: the one that `PATH_VARIABLE` names, or else downloaded on first use."""
    if path := os.environ.get(PATH_VARIABLE):
        return Path(path)
    try:
        return _downloaded("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    except Absent as error:
        raise Absent(f"{error}; {PATH_VARIABLE} may name its file") from error


def kokoro(*, quantized: bool = False) -> Path:
    file = "onnx/model_quantized.onnx" if quantized else "onnx/model.onnx"
    return _downloaded("onnx-community/Kokoro-82M-v1.0-ONNX", file)


def _downloaded(repository: str, name: str) -> Path:
    try:
        from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache

        if isinstance(cached := try_to_load_from_cache(repository, name), str):
            return Path(cached)
        get_hf_file_metadata(
            hf_hub_url(repository, name), timeout=10
        )  # fails at once; a download would retry
        return Path(hf_hub_download(repository, name))
    except Exception as error:  # which ones depends on the HTTP client of the installed version
        raise Absent(f"{repository} can't be downloaded ({error})") from error


def phoneme_feeds(text: str, scales: tuple[float, float, float] = REPEATABLE) -> Feeds:
    """For one of the texts in `PHONEMES`."""
    ids = [each for phoneme in (BEGINNING, *PHONEMES[text]) for each in (phoneme, GAP)] + [END]
    return {
        "input": np.array([ids], np.int64),
        "input_lengths": np.array([len(ids)], np.int64),
        "scales": np.array(scales, np.float32),
    }


def kokoro_feeds(seed: int) -> Feeds:
    """An utterance of random phonemes, in a random style."""
    random = np.random.default_rng(seed)
    ids = [0, *random.integers(1, 170, random.integers(6, 16)), 0]
    return {
        "input_ids": np.array([ids], np.int64),
        "style": random.normal(0, 0.01, (1, 256)).astype(np.float32),
        "speed": np.ones(1, np.float32),
    }
