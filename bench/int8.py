"""Convolutional networks that ONNX Runtime's static quantizer has written, beside their float32 originals."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import onnx

from bench import networks, openvino, peers
from bench.arrays import QUANTIZED_TOLERANCE, cosine_error
from bench.cases import load
from bench.compare import Engines, Entry
from bench.engines import Exam, from_host
from bench.networks import quantized

NETWORKS = {"ResNet-50": networks.resnet50, "MobileNetV2": networks.mobilenet_v2}
FORMS: dict[str, dict[str, Any]] = {
    "QDQ": {"activations": "QInt8", "reduce_range": False},  # the quantizer's defaults
    "QOperator": {"per_channel": True},
}
_CALIBRATION = 4  # images


def on_cpu(network: Callable[[], onnx.ModelProto], form: str, threads: int) -> Engines:
    original, feeds = network(), lambda seed: networks.image_feeds(1, seed=seed)
    folded = quantized.optimised(original, "BASIC")  # without its batch norms, as the quantizer advises
    model = quantized.static(folded, map(feeds, range(_CALIBRATION)), form, **FORMS[form])
    peer = partial(peers.cpu, threads=threads, sizes={"batch": 1})
    exam = replace(Exam.of(feeds, peer(model)), distance=cosine_error, tolerance=QUANTIZED_TOLERANCE)

    def in_float32() -> Entry:
        return from_host(load(original, "cpu", threads=threads), Exam.of(feeds, peer(original)))

    engines = {
        "cpu": lambda: from_host(load(model, "cpu", threads=threads), exam),
        "cpu float32": in_float32,
        "ORT CPU": lambda: from_host(peer(model), exam),
    }
    if form == "QDQ":  # it cannot read all the operators of the other form
        engines["OpenVINO"] = lambda: from_host(openvino.cpu(model, exam.inputs[0], threads=threads), exam)
    return engines
