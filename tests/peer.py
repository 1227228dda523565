"""Holding a model to ONNX Runtime's results."""

import onnxruntime

import crosskern as ck
from tests.arrays import assert_close


def session_of(proto):
    """Without its optimisations, which have faults of their own."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return onnxruntime.InferenceSession(proto.SerializeToString(), options)


def assert_alike(actual, expected, scale=10):
    """Arrays, lists of them, or None."""
    if expected is None:
        assert actual is None
    elif isinstance(expected, list):
        assert isinstance(actual, list)
        assert_close(tuple(actual), tuple(expected), scale=scale)
    else:
        assert_close(actual, expected, scale=scale)


def assert_as_in_onnx_runtime(proto, backend, *runs, **options):
    """Each run is a dict of feeds. Returns the model."""
    model, session = ck.load(proto, backend=backend, **options), session_of(proto)
    for feeds in runs:
        results = model.run(feeds)
        for info, expected in zip(session.get_outputs(), session.run(None, feeds), strict=True):
            assert_alike(results[info.name], expected)
    return model
