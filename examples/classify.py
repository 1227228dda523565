"""Cross-checks a pooling call, then classifies a photograph with ResNet-18, on every available backend.

Exits with 1 if the backends disagree. A missing driver or network is reported, and is no failure.
"""

import os
import statistics
import sys
import time

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # read when huggingface_hub is imported

import numpy as np
from imagenet import DownloadError, Floats, chelsea, class_names, trained_weights
from resnet import resnet18

import crosskern as ck

TOLERANCE = 1e-4  # on a probability


def available_backends() -> list[str]:
    print("Backends")
    names = []
    for backend in ck.backends():
        if not backend.available:
            print(f"  {backend.name:<10} unavailable: {backend.reason}")
        elif backend.name != "reference":
            note = " (a CPU emulating a GPU: right, but slow)" if backend.software else ""
            print(f"  {backend.name:<10} {backend.device}{note}")
            names.append(backend.name)
    return names


def pooling_agrees(backends: list[str]) -> bool:
    print("\nMax pooling (3x3, stride 2, ceil_mode, NHWC) against the NumPy reference")
    x = np.random.default_rng(0).standard_normal((2, 30, 30, 16), np.float32)

    def pool(backend: str) -> Floats:
        y = ck.ops.max_pool(
            x, kernel_shape=3, strides=2, pads=1, ceil_mode=True, layout="NHWC", backend=backend
        )
        return np.asarray(y)

    expected = pool("reference")
    verdicts = []
    for backend in backends:
        verdicts.append(np.array_equal(pool(backend), expected))  # a maximum involves no rounding
        print(f"  {backend:<10} {'identical' if verdicts[-1] else 'DIFFERENT'}")
    return all(verdicts)


def classification_agrees(backends: list[str]) -> bool:
    print("\nResNet-18 on a photograph of a cat")
    try:
        weights, names = trained_weights("resnet18"), class_names()
    except DownloadError as error:
        print(f"  Skipped: {error}.\n  The first run needs a network connection, to fetch 47 MB of weights.")
        return True

    image = chelsea()
    results = np.stack([classify_timed(resnet18(weights, backend), image, backend) for backend in backends])

    print(f"\n  {'class':<24}" + "".join(f"{backend:>10}" for backend in backends))
    for index in np.argsort(-results[0])[:5]:
        print(f"  {index:>3} {names[index]:<20}" + "".join(f"{value:>10.4f}" for value in results[:, index]))

    if len(backends) == 1:
        print("\n  There is no second backend to compare with.")
        return True
    difference = float(np.ptp(results, axis=0).max())
    print(f"\n  Largest difference between backends, over all classes: {difference:.1e}")
    return difference <= TOLERANCE


def classify_timed(model: ck.Model, image: Floats, backend: str) -> Floats:
    def seconds() -> float:
        start = time.perf_counter()
        model(image)
        return time.perf_counter() - start

    print(f"  {backend:<10} compiling and first run ", end="", flush=True)
    print(f"{seconds():.1f} s, ", end="")
    repeats = [seconds()]
    while len(repeats) < 20 and sum(repeats) < 1:
        repeats.append(seconds())
    print(f"then {1e3 * statistics.median(repeats):.1f} ms an image")
    return np.asarray(model(image)).ravel()


def main() -> int:
    backends = available_backends()
    if not backends:
        print("\nNo backend is available, so there is nothing to run.")
        return 1
    verdicts = [pooling_agrees(backends), classification_agrees(backends)]
    if not all(verdicts):
        print("\nThe backends disagree.")
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
