"""A photograph, trained weights and class names for ImageNet classifiers."""

import json
from pathlib import Path

import numpy as np
import skimage.data
from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache
from numpy.typing import NDArray
from PIL import Image
from safetensors.numpy import load_file

Floats = NDArray[np.float32]

SHORT_SIDE = 235
CROP = 224
MEAN = np.array([0.485, 0.456, 0.406], np.float32)
DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)


class DownloadError(Exception):
    """A file is neither in the cache nor within reach."""


def chelsea() -> Floats:
    """scikit-image's photograph of a cat, prepared as timm's ResNets expect it: a batch of one, NCHW."""
    photograph = Image.fromarray(skimage.data.chelsea())  # type: ignore[no-untyped-call]
    width, height = (side * SHORT_SIDE // min(photograph.size) for side in photograph.size)
    left, top = (width - CROP) // 2, (height - CROP) // 2
    resized = photograph.resize((width, height), Image.Resampling.BICUBIC)
    pixels = np.asarray(resized, np.float32)[top : top + CROP, left : left + CROP] / 255
    return np.ascontiguousarray(((pixels - MEAN) / DEVIATION).transpose(2, 0, 1)[None], np.float32)


def trained_weights(network: str) -> dict[str, Floats]:
    """timm's weights for "resnet18" or "resnet50"."""
    return load_file(_fetch(f"timm/{network}.a1_in1k", "model.safetensors"))


def class_names() -> dict[int, str]:
    config = json.loads(_fetch("microsoft/resnet-50", "config.json").read_bytes())
    return {int(index): synonyms.split(",")[0] for index, synonyms in config["id2label"].items()}


def _fetch(repository: str, filename: str) -> Path:
    cached = try_to_load_from_cache(repository, filename)
    if isinstance(cached, str):
        return Path(cached)
    try:
        # Without a network the download would retry for a long time; this fails at once.
        get_hf_file_metadata(hf_hub_url(repository, filename), timeout=10)
        return Path(hf_hub_download(repository, filename))  # shows its own progress bar
    except Exception as error:  # which ones depends on the HTTP client of the installed version
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise DownloadError(f"could not download {repository} from huggingface.co ({cause})") from error
