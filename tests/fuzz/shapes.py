"""A graph of shape arithmetic for each seed, run through a series of shapes beside ONNX Runtime.

`reference` shares the definitions and the guards with the other backends, so it cannot judge those.
"""

from contextlib import suppress
from random import Random

import numpy as np

import crosskern as ck
from tests.arrays import values
from tests.fuzz import exported
from tests.fuzz.workers import FAULT, next_turn
from tests.peer import session_of

SIZES = 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 9, 12
RUNS = 8
TOLERANCE = 1e-5  # of the largest element, or of 1


def series(inputs, random):
    """Feeds in which some dimensions change from each run to the next."""
    sizes = dict(zip("abc", random.choices(SIZES, k=3), strict=True))
    for run in range(RUNS):
        sizes |= {name: random.choice(SIZES) for name in random.choices("abc", k=3)}
        yield {
            name: values(*(sizes.get(d, d) for d in spec.shape), seed=run) for name, spec in inputs.items()
        }


def answers(session, feeds):
    """None where ONNX Runtime refuses these shapes."""
    try:
        return session.run(None, feeds)
    except Exception:
        return None


def difference(found, expected):
    for actual, wanted in zip(found, expected, strict=True):
        if (actual.shape, actual.dtype) != (wanted.shape, wanted.dtype):
            return f"{actual.dtype} {actual.shape} for {wanted.dtype} {wanted.shape}"
        limit = TOLERANCE * np.abs(wanted).max(initial=1) if wanted.dtype.kind == "f" else None
        if not (
            np.array_equal(actual, wanted) if limit is None else (np.abs(actual - wanted) <= limit).all()
        ):
            return f"{actual.ravel()[:8]} for {wanted.ravel()[:8]}"
    return None


def trial(seed, backends):
    """Returns "ran", "refused" if ONNX Runtime takes none of the shapes, or what is wrong."""
    random = Random(seed)
    proto, inputs, steps = exported.graph(random)
    runs = list(series(inputs, random))
    try:
        session = session_of(proto)
    except Exception as error:
        return f"refused: {error}"
    expected = [answers(session, feeds) for feeds in runs]
    for backend in "reference", *backends:
        next_turn()
        model = ck.load(proto, backend=backend)
        for feeds, wanted in zip(runs, expected, strict=True):
            if wanted is None:
                with suppress(ck.InvalidArgument):  # which must leave the model fit for the next shape
                    model.run(feeds)
            elif problem := difference(model.run(feeds).values(), wanted):
                shapes = [array.shape for array in feeds.values()]
                return f"{FAULT}{shapes} through {steps} on {backend}: {problem}"
    return "ran" if any(expected) else "refused"
