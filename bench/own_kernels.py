"""Kernels as a user writes them, beside the same loops under `numba.njit`, in `numba.cuda` and in CUDA C."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numba
import numpy as np

import crosskern as ck
from bench.arrays import Array, relative_error
from bench.compare import Engines, Entry
from bench.outcomes import Absent
from crosskern import lang
from examples import kernels

BINS, LOW, HIGH = 256, -4.0, 4.0
WIDTH = np.float32((HIGH - LOW) / BINS)
TILE = kernels.TILE
QUEUED = 10  # launches on a GPU before one wait


@ck.kernel
def _laplacian(u: Any, out: Any) -> None:
    i, j = lang.index()
    if 0 < i < u.shape[0] - 1 and 0 < j < u.shape[1] - 1:
        out[i, j] = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] - 4 * u[i, j]


@ck.operator
def laplacian(u: Any) -> Any:
    return _laplacian(u, out=ck.Spec(u.shape, u.dtype))


_ordered = numba.njit(kernels.ordered, inline="always")


@numba.njit(inline="always")  # type: ignore[untyped-decorator]
def _median_at(image: Any, i: int, j: int) -> Any:
    rows, columns = image.shape
    up, down, left, right = max(i - 1, 0), min(i + 1, rows - 1), max(j - 1, 0), min(j + 1, columns - 1)
    a = _ordered(image[up, left], image[up, j], image[up, right])
    b = _ordered(image[i, left], image[i, j], image[i, right])
    c = _ordered(image[down, left], image[down, j], image[down, right])
    return _ordered(max(a[0], b[0], c[0]), _ordered(a[1], b[1], c[1])[1], min(a[2], b[2], c[2]))[1]


@numba.njit(inline="always")  # type: ignore[untyped-decorator]
def _laplacian_at(u: Any, i: int, j: int) -> Any:
    if 0 < i < u.shape[0] - 1 and 0 < j < u.shape[1] - 1:
        return u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] - np.float32(4) * u[i, j]
    return np.float32(0)


def _stencil(at: Any) -> Callable[..., Array]:
    def loops(image: Array) -> Array:
        out = np.empty_like(image)
        for i in numba.prange(image.shape[0]):
            for j in range(image.shape[1]):
                out[i, j] = at(image, np.int64(i), j)
        return out

    return loops


def _histogram(x: Array) -> Any:
    """Each thread counts its share apart, since numba has no atomics on the CPU."""
    shares = numba.get_num_threads()
    counts = np.zeros((shares, BINS), np.int32)
    for share in numba.prange(shares):
        for i in range(share * x.size // shares, (share + 1) * x.size // shares):
            at = np.floor((x[i] - np.float32(LOW)) / WIDTH)
            if 0 <= at < BINS:
                counts[share, int(at)] += 1
    return counts.sum(axis=0).astype(np.int32)


def _matmul(a: Array, b: Array) -> Array:
    """For whole tiles, which spares it the kernel's tests."""
    product = np.empty((a.shape[0], b.shape[1]), np.float32)
    for row in numba.prange(a.shape[0] // TILE):
        left, right, totals = np.empty((3, TILE, TILE), np.float32)
        for column in range(0, b.shape[1], TILE):
            totals[:] = 0
            for start in range(0, a.shape[1], TILE):
                for y in range(TILE):
                    for x in range(TILE):
                        left[y, x], right[y, x] = a[row * TILE + y, start + x], b[start + y, column + x]
                for y in range(TILE):
                    for x in range(TILE):
                        total = totals[y, x]
                        for k in range(TILE):
                            total += left[y, k] * right[k, x]
                        totals[y, x] = total
            product[row * TILE : (row + 1) * TILE, column : column + TILE] = totals
    return product


def _stencil_in_cuda(at: Any, cuda: Any, image: Array) -> tuple[Callable[[], None], Any]:
    @cuda.jit  # type: ignore[untyped-decorator]
    def kernel(image: Any, out: Any) -> None:
        j, i = cuda.grid(2)
        if i < image.shape[0] and j < image.shape[1]:
            out[i, j] = at(image, i, j)

    blocks = math.ceil(image.shape[1] / 32), math.ceil(image.shape[0] / 8)
    out = cuda.device_array_like(image)
    return partial(kernel[blocks, (32, 8)], cuda.to_device(image), out), out


def _histogram_in_cuda(cuda: Any, x: Array) -> tuple[Callable[[], None], Any]:
    @cuda.jit  # type: ignore[untyped-decorator]
    def kernel(x: Any, counts: Any) -> None:
        i = cuda.grid(1)
        if i < x.size:
            at = math.floor((x[i] - np.float32(LOW)) / WIDTH)
            if 0 <= at < BINS:
                cuda.atomic.add(counts, int(at), 1)

    counts = cuda.to_device(np.zeros(BINS, np.int32))
    return partial(kernel[math.ceil(x.size / 256), 256], cuda.to_device(x), counts), counts


_IN_CUDA_C = """
#define AT(i, j) x[(i) * columns + (j)]
#define STENCIL(name) extern "C" __global__ void name(const float *x, float *out, int rows, int columns)
#define PLACE int j = blockIdx.x * 32 + threadIdx.x, i = blockIdx.y * 8 + threadIdx.y

__device__ float3 ordered(float a, float b, float c) {
    float low = fminf(a, b), high = fmaxf(a, b);
    return make_float3(fminf(low, c), fmaxf(low, fminf(high, c)), fmaxf(high, c));
}

STENCIL(median) {
    PLACE;
    int up = max(i - 1, 0), down = min(i + 1, rows - 1);
    int left = max(j - 1, 0), right = min(j + 1, columns - 1);
    float3 a = ordered(AT(up, left), AT(up, j), AT(up, right));
    float3 b = ordered(AT(i, left), AT(i, j), AT(i, right));
    float3 c = ordered(AT(down, left), AT(down, j), AT(down, right));
    float low = fmaxf(fmaxf(a.x, b.x), c.x), high = fminf(fminf(a.z, b.z), c.z);
    out[i * columns + j] = ordered(low, ordered(a.y, b.y, c.y).y, high).y;
}

STENCIL(laplacian) {
    PLACE;
    float sum = 0;
    if (0 < i && i < rows - 1 && 0 < j && j < columns - 1)
        sum = AT(i - 1, j) + AT(i + 1, j) + AT(i, j - 1) + AT(i, j + 1) - 4 * AT(i, j);
    out[i * columns + j] = sum;
}

extern "C" __global__ void histogram(const float *x, int *counts, float low, float width, int bins) {
    float at = floorf((x[blockIdx.x * 256 + threadIdx.x] - low) / width);
    if (0 <= at && at < bins) atomicAdd(counts + (int)at, 1);
}
"""


def _in_cupy(name: str, array: Array, expected: Array) -> Entry:
    """For sizes that are whole blocks."""
    try:
        import cupy
    except ImportError:
        raise Absent("CuPy is not installed") from None
    x, out = cupy.asarray(array), cupy.zeros(expected.shape, expected.dtype)
    if name == "histogram":
        sizes: Any = (x.size // 256,), (256,), (x, out, np.float32(LOW), WIDTH, np.int32(BINS))
    else:
        sizes = (x.shape[1] // 32, x.shape[0] // 8), (32, 8), (x, out, *map(np.int32, x.shape))
    launch = partial(cupy.RawKernel(_IN_CUDA_C, name), *sizes)
    launch()
    return Entry(relative_error(out.get(), expected), _queued(launch, cupy.cuda.Device().synchronize), QUEUED)


def _queued(launch: Callable[[], Any], wait: Callable[[], Any] | None = None) -> Callable[[], None]:
    def call() -> None:
        for _ in range(QUEUED):
            result = launch()
        (wait or result.wait)()

    return call


class Subject(NamedTuple):
    operator: Callable[..., Any]
    loops: Callable[..., Array]
    cpu_shapes: list[tuple[int, ...]]
    in_cuda: Callable[..., tuple[Callable[[], None], Any]] | None = None  # gives a launch, and its output
    gpu_shape: tuple[int, ...] = ()


SUBJECTS = {
    "median": Subject(
        kernels.median,
        _stencil(_median_at),
        [(1024, 1024)],
        partial(_stencil_in_cuda, _median_at),
        (8192, 8192),
    ),
    "laplacian": Subject(
        laplacian,
        _stencil(_laplacian_at),
        [(1024, 1024)],
        partial(_stencil_in_cuda, _laplacian_at),
        (8192, 8192),
    ),
    "histogram": Subject(
        partial(kernels.histogram, bins=BINS, low=LOW, high=HIGH),
        _histogram,
        [(2**22,)],
        _histogram_in_cuda,
        (2**24,),
    ),
    "tiled matmul": Subject(kernels.matmul, _matmul, [(512, 512)] * 2),
}


def _arrays(shapes: list[tuple[int, ...]]) -> list[Array]:
    random = np.random.default_rng(0)
    return [random.standard_normal(shape, np.float32) for shape in shapes]


def on_cpu(subject: Subject) -> Engines:
    """Both use all cores, and make a new array for each result."""
    arrays, peer = _arrays(subject.cpu_shapes), numba.njit(subject.loops, parallel=True)
    expected = peer(*arrays)

    def entry(function: Callable[..., Array]) -> Entry:
        return Entry(relative_error(function(*arrays), expected), partial(function, *arrays))

    return {"cpu": partial(entry, partial(subject.operator, backend="cpu")), "numba": partial(entry, peer)}


def on_gpu(name: str, backend: str) -> Engines:
    """The arrays stay on the device."""
    subject = SUBJECTS[name]
    [array] = _arrays([subject.gpu_shape])
    expected = numba.njit(subject.loops, parallel=True)(array)

    def ours() -> Entry:
        launch = partial(subject.operator, ck.tensor(array, backend=backend))
        return Entry(relative_error(launch().numpy(), expected), _queued(launch), QUEUED)

    def in_numba() -> Entry:
        from numba import cuda

        if not (subject.in_cuda and cuda.is_available()):
            raise Absent("numba finds no CUDA")
        launch, out = subject.in_cuda(cuda, array)
        launch()
        return Entry(relative_error(out.copy_to_host(), expected), _queued(launch, cuda.synchronize), QUEUED)

    return {backend: ours, "numba.cuda": in_numba, "CuPy": partial(_in_cupy, name, array, expected)}
