"""Networks of many kinds, as PyTorch modules with seeded weights and as the files that PyTorch exports.

torch, torchvision and transformers are imported on first use, as the benchmark runs without them.
"""

import importlib
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bench.arrays import Feeds
from bench.networks.exported import OPSET
from bench.networks.store import stored, version


def _module(name: str) -> Any:
    version(name)  # which says so if it is absent
    return importlib.import_module(name)


def _calling(forward: Callable[..., Any], **parts: Any) -> Any:
    """A module of these parts. `forward` gets it and the inputs."""
    made = type("Network", (_module("torch").nn.Module,), {"forward": forward})()
    for name, part in parts.items():
        made.add_module(name, part)
    return made


def _from_torchvision(name: str) -> Callable[[], Any]:
    return lambda: _module("torchvision").models.get_model(name)


def _from_transformers(family: str, pick: Callable[[Any], Any] = lambda model: model, **sizes: int) -> Any:
    model_class = getattr(_module("transformers"), family)
    model = pick(model_class(model_class.config_class(**sizes)))
    return _calling(lambda self, *inputs: self.model(*inputs).last_hidden_state, model=model)


def _u_net(widths: tuple[int, ...] = (32, 64, 128, 256)) -> Any:
    torch = _module("torch")
    nn = torch.nn

    def block(before: int, after: int) -> Any:
        convolutions = (nn.Conv2d(width, after, 3, padding=1) for width in (before, after))
        return nn.Sequential(*(part for c in convolutions for part in (c, nn.GroupNorm(8, after), nn.SiLU())))

    def forward(self: Any, x: Any) -> Any:
        skips = []
        for down in self.downs[:-1]:
            skips.append(x := down(x))
            x = nn.functional.max_pool2d(x, 2)
        x = self.downs[-1](x)
        for up in self.ups:
            x = up(torch.cat([nn.functional.interpolate(x, scale_factor=2, mode="bilinear"), skips.pop()], 1))
        return self.last(x)

    downs = nn.ModuleList(map(block, (3, *widths), widths))
    ups = nn.ModuleList(
        block(wide + narrow, narrow) for wide, narrow in zip(widths[::-1], widths[-2::-1], strict=False)
    )
    return _calling(forward, downs=downs, ups=ups, last=nn.Conv2d(widths[0], 3, 1))


def _lstm() -> Any:
    layers = _module("torch").nn.LSTM(128, 128, num_layers=2, bidirectional=True)
    return _calling(lambda self, x: self.layers(x)[0], layers=layers)


def _floats(*shape: int) -> Callable[[int], Feeds]:
    return lambda seed: {"x": np.random.default_rng(seed).standard_normal(shape, np.float32)}


def _tokens(length: int) -> Callable[[int], Feeds]:
    def feeds(seed: int) -> Feeds:
        tokens = np.random.default_rng(seed).integers(0, 30000, (1, length))
        return {"tokens": tokens, "mask": (np.arange(length) < length - 9)[None].astype(np.int64)}

    return feeds


@dataclass(frozen=True)
class Network:
    make: Callable[[], Any]
    feeds: Callable[[int], Feeds]  # by seed, at a batch of 1

    def module(self) -> Any:
        torch = _module("torch")
        torch.manual_seed(0)
        made = self.make().eval().requires_grad_(False)
        # Some parameters start as zeros or ones, which an exporter would merge and an engine could drop.
        for parameter in made.parameters():
            if parameter.min() == parameter.max():
                parameter += 0.02 * torch.randn_like(parameter)
        return made


_PICTURE = _floats(1, 3, 224, 224)

TUNED = {
    "ViT-B/16": Network(_from_torchvision("vit_b_16"), _PICTURE),
    "BERT-base, 384 tokens": Network(lambda: _from_transformers("BertModel"), _tokens(384)),
    "ConvNeXt-T": Network(_from_torchvision("convnext_tiny"), _PICTURE),
    "Whisper-tiny's encoder": Network(
        lambda: _from_transformers("WhisperModel", lambda model: model.encoder), _floats(1, 80, 3000)
    ),
    "U-Net with group norms": Network(_u_net, _floats(1, 3, 256, 256)),
    "LSTM, 300 steps": Network(_lstm, _floats(300, 1, 128)),
}
# No kernel is tuned on these, so that they show what a user's own network may get.
UNTUNED = {
    "EfficientNet-B0": Network(_from_torchvision("efficientnet_b0"), _PICTURE),
    "RegNetY-800MF": Network(_from_torchvision("regnet_y_800mf"), _PICTURE),
    "MnasNet": Network(_from_torchvision("mnasnet1_0"), _PICTURE),
    "Swin-T": Network(_from_torchvision("swin_t"), _PICTURE),
}
NETWORKS = TUNED | UNTUNED


def onnx_file(name: str) -> Path:
    def write(path: Path) -> None:
        torch, feeds = _module("torch"), NETWORKS[name].feeds(0)
        torch.backends.mha.set_fastpath_enabled(False)  # which has no ONNX form
        with warnings.catch_warnings(action="ignore"):  # of deprecations, and of tracing
            example = tuple(map(torch.tensor, feeds.values()))
            options = {"input_names": [*feeds], "opset_version": OPSET, "dynamo": False}
            torch.onnx.export(NETWORKS[name].module(), example, path, **options)
        torch.backends.mha.set_fastpath_enabled(True)

    return stored("wider", write, name, version("torch"), version("transformers"))
