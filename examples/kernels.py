"""Three kernels, each written once for every backend: a median filter, a histogram and a tiled matmul."""

import math
from typing import Any

import numpy as np

import crosskern as ck
from crosskern import lang

TILE = 16


def ordered(a: Any, b: Any, c: Any) -> tuple[Any, Any, Any]:
    a, b = min(a, b), max(a, b)
    return min(a, c), max(a, min(b, c)), max(b, c)


@ck.kernel
def median_3x3(image: Any, filtered: Any) -> None:
    """The border repeats. With each row in order, three candidates are left, whose median is that of all."""
    i, j = lang.index()
    rows, columns = image.shape
    up, down, left, right = max(i - 1, 0), min(i + 1, rows - 1), max(j - 1, 0), min(j + 1, columns - 1)
    a = ordered(image[up, left], image[up, j], image[up, right])
    b = ordered(image[i, left], image[i, j], image[i, right])
    c = ordered(image[down, left], image[down, j], image[down, right])
    filtered[i, j] = ordered(max(a[0], b[0], c[0]), ordered(a[1], b[1], c[1])[1], min(a[2], b[2], c[2]))[1]


@ck.kernel
def count_in_bins(x: Any, counts: Any, *, low: float, width: float) -> None:
    (i,) = lang.index()
    at = math.floor((x[i] - low) / width)
    if 0 <= at < counts.shape[0]:  # which NaN is not
        lang.atomic_add(counts, int(at), 1)


@ck.kernel
def tiled_matmul(a: Any, b: Any, product: Any) -> None:
    """A workgroup brings a tile of each operand into shared memory, and all its threads read from there."""
    i, j = lang.index()
    y, x = lang.local_index()
    rows, columns = product.shape
    depth = a.shape[1]
    left, right = lang.shared((TILE, TILE), "float32"), lang.shared((TILE, TILE), "float32")
    total = 0.0
    for start in range(0, depth, TILE):
        left[y, x] = a[i, start + x] if i < rows and start + x < depth else 0
        right[y, x] = b[start + y, j] if start + y < depth and j < columns else 0
        lang.barrier()
        for k in lang.unroll(range(TILE)):
            total += left[y, k] * right[k, x]
        lang.barrier()
    if i < rows and j < columns:
        product[i, j] = total


@ck.operator
def median(image: Any) -> Any:
    return median_3x3(image, out=ck.Spec(image.shape, image.dtype))


@ck.operator
def histogram(x: Any, *, bins: int, low: float, high: float) -> Any:
    """Of the values from `low` to below `high`."""
    flat, width = x.reshape(-1), (high - low) / bins
    return count_in_bins(flat, out=ck.Spec((bins,), "int32"), grid=flat.shape, low=low, width=width)


@ck.operator
def matmul(a: Any, b: Any) -> Any:
    if a.shape[1] != b.shape[0]:
        raise ck.InvalidArgument(f"a has shape {a.shape} and b {b.shape}; expected one depth")
    shape = a.shape[0], b.shape[1]
    grid = [(size + TILE - 1) // TILE * TILE for size in shape]
    return tiled_matmul(a, b, out=ck.Spec(shape, a.dtype), grid=grid, workgroup=(TILE, TILE))


def main() -> None:
    x = np.random.default_rng(0).standard_normal((40, 40), np.float32)
    print(ck.compare(median, [x]))
    print(ck.compare(lambda x: histogram(x, bins=64, low=-4, high=4), [x]))
    print(ck.compare(matmul, [x, x], peers={"numpy": np.matmul}))


if __name__ == "__main__":
    main()
