"""Uses an application from PyPI as its own docs say, and prints its answers as JSON.

`python -m tests.exported.applications NAME ENGINE`, where the engine is crosskern or onnxruntime.
"""

import json
import sys
from importlib.machinery import PathFinder
from pathlib import Path

import numpy as np


def picture(text, size, height):
    from PIL import Image, ImageDraw, ImageFont

    image = Image.new("RGB", size, "white")
    ImageDraw.Draw(image).multiline_text(
        (12, 8), text, "black", ImageFont.load_default(height), spacing=height
    )
    return image


def speech(text):
    """At 22,050 Hz."""
    from piper import PiperVoice, SynthesisConfig

    voice = PiperVoice.load(sys.argv[3], sys.argv[4])
    chunks = voice.synthesize(text, SynthesisConfig(noise_scale=0, noise_w_scale=0))
    return np.concatenate([chunk.audio_float_array for chunk in chunks])


def magika():
    from magika import Magika

    contents = Path(__file__).read_bytes(), json.dumps(dict.fromkeys(range(300), "a"), indent=2).encode()
    results = map(Magika().identify_bytes, contents)
    return zip(*((str(result.output.label), result.score) for result in results), strict=True)


def rapidocr():
    from rapidocr import RapidOCR

    result = RapidOCR()(np.asarray(picture("Invoice 20417\nTotal due: 318.50", (520, 200), 44)))
    return result.txts, result.scores


def ddddocr():
    from ddddocr import DdddOcr

    readers = DdddOcr(show_ad=False), DdddOcr(show_ad=False, beta=True)
    return [reader.classification(picture("3k7m", (120, 56), 36)) for reader in readers], []


def silero_vad():
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    spoken = speech("The cat sat on the mat.")
    spoken = np.interp(np.arange(0, len(spoken), 22050 / 16000), np.arange(len(spoken)), spoken)
    sound = np.pad(spoken, 16000).astype("float32")
    model = load_silero_vad(onnx=True)
    spans = get_speech_timestamps(torch.from_numpy(sound), model)
    chances = load_silero_vad(sequence=True).audio_forward(sound)
    return [[span["start"], span["end"]] for span in spans], chances.tolist()


def piper():
    from piper.hebrew import NakdimonDiacritizer
    from piper.tashkeel import TashkeelDiacritizer

    texts = NakdimonDiacritizer()("שלום לכולם"), TashkeelDiacritizer()("مرحبا بالعالم")
    return texts, speech("Good morning. The cat sat on the mat.").tolist()


class WithoutOnnxRuntime(PathFinder):
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        return None if name == "onnxruntime" else super().find_spec(name, path, target)


if __name__ == "__main__":
    if sys.argv[2] == "crosskern":
        sys.meta_path[sys.meta_path.index(PathFinder)] = WithoutOnnxRuntime
        import crosskern.onnxruntime

        crosskern.onnxruntime.install()
    exact, close = globals()[sys.argv[1]]()
    print(json.dumps([sys.modules["onnxruntime"].__name__, exact, close]))
