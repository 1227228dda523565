"""Non-maximum suppression, against ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest

import crosskern as ck
from crosskern import Spec, ops
from crosskern.runtime import selection
from tests.arrays import INT64_MAX, assert_equal, floats
from tests.cases.detection import detections
from tests.models import model, node


def detector(most, overlap, least_score=None, **attributes):
    settings = {"most": np.array([most]), "overlap": floats([overlap])}
    if least_score is not None:
        settings["least_score"] = floats([least_score])
    inputs = {
        "boxes": Spec(("batch", "box", 4), "float32"),
        "scores": Spec(("batch", "class", "box"), "float32"),
    }
    return model(
        [node("NonMaxSuppression", [*inputs, *settings], "y", **attributes)], inputs, constants=settings
    )


def check(proto, loaded, *sizes):
    feeds = dict(zip(("boxes", "scores"), detections(*sizes), strict=True))
    [expected] = onnxruntime.InferenceSession(proto.SerializeToString()).run(None, feeds)
    assert_equal(loaded.run(feeds)["y"], expected)


@pytest.mark.parametrize("centred", [0, 1])
@pytest.mark.parametrize("settings", [(7, 0.25), (INT64_MAX, 0.0), (INT64_MAX, 0.5, 0.5), (0, 0.5), (9, 1.0)])
def test_onnx_runtime_agrees(settings, centred):
    proto = detector(*settings, center_point_box=centred)
    check(proto, ck.load(proto, backend="reference"), 2, 3, 150)


@pytest.mark.exhaustive
def test_one_plan_serves_any_number_of_boxes(backend, monkeypatch):
    proto = detector(INT64_MAX, 0.31, -1.5)
    loaded = ck.load(proto, backend=backend)
    for sizes in (2, 3, 100), (2, 2, 300), (1, 1, 8400):
        check(proto, loaded, *sizes)
        monkeypatch.setattr(selection.named(backend), "compile", None)


def test_a_nan_score_is_the_best_but_passes_no_threshold():
    boxes, scores = floats([[[0, 0, 1, 1]] * 2]), floats([[[1, np.nan]]])
    assert ops.non_max_suppression(boxes, scores, 2, backend="reference").tolist() == [[0, 0, 1]]
    assert ops.non_max_suppression(boxes, scores, 2, 0.5, 0.0, backend="reference").tolist() == [[0, 0, 0]]


def test_bad_shapes_are_named():
    boxes, scores = detections(1, 2, 5)
    for inputs, message in (
        ((boxes[..., :3], scores), r"boxes has shape \(1, 5, 3\)"),
        ((boxes, scores[..., :4]), r"scores has shape \(1, 2, 4\); expected \(1, class, 5\)"),
        ((boxes, scores, np.array([1, 2])), "max_output_boxes_per_class has shape"),
    ):
        with pytest.raises(ck.InvalidArgument, match=message):
            ops.non_max_suppression(*inputs, backend="reference")
