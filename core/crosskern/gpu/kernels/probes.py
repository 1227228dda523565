"""What `calibration` times. Each makes `rounds` rounds of one kind of work, and stores what came of them."""

from ...ir.code import quad
from ...ir.dtypes import FLOAT32, INT32, UINT32
from ...lang import barrier
from ..dispatch import THREADS
from ..extras import (
    Int,
    Place,
    Strided,
    as_quad,
    bits_of,
    byte_dot,
    constant,
    lanes_of,
    muladd,
    shared,
    thread,
    workgroup,
)

QUADS = 16  # that a thread works on in a round
SPAN = 2**20  # elements of the operand, which are zeros

_FOUR = quad(FLOAT32)


def multiply_adds(out: Strided, x: Strided, *, rounds: Int) -> None:
    factor = as_quad(x[Place((4 * thread(),), 4)])
    sums = [factor + n for n in range(QUADS)]
    for _ in range(rounds):
        sums = [muladd(total, factor, factor) for total in sums]
    out[Place((4 * thread(),), 4)] = lanes_of(sum(sums[1:], sums[0]))


def byte_dots(out: Strided, x: Strided, *, rounds: Int) -> None:
    word = bits_of(x[Place((4 * thread(),), 4)][0])
    sums = [word.cast(INT32) + n for n in range(4 * QUADS)]
    for _ in range(rounds):
        sums = [total + byte_dot(total.cast(UINT32), word) for total in sums]
    out[Place((4 * thread(),), 4)] = [sum(sums[1:], sums[0]).cast(FLOAT32)] * 4


def shared_loads(out: Strided, x: Strided, *, rounds: Int) -> None:
    quads, total = shared(2 * THREADS, _FOUR), constant(0, _FOUR)
    for start in 0, THREADS:
        quads[start + thread()] = as_quad(x[Place((4 * (start + thread()),), 4)])
    barrier()
    for turn in range(rounds):
        for n in tuple(range(QUADS)):
            total += quads[turn % 8 + thread() % 8 + 16 * n]
    out[Place((4 * thread(),), 4)] = lanes_of(total)


def loads(out: Strided, x: Strided, *, rounds: Int) -> None:
    total = constant(0, _FOUR)
    for turn in range(rounds):
        start = (workgroup() * 37 + turn) % (SPAN // (4 * QUADS * THREADS)) * (QUADS * THREADS) + thread()
        for n in tuple(range(QUADS)):
            total += as_quad(x[Place((4 * (start + n * THREADS),), 4)])
    out[Place((4 * thread(),), 4)] = lanes_of(total)


def round_trips(out: Strided, x: Strided, *, rounds: Int) -> None:
    """Each load waits for the one before, and for a barrier."""
    last = constant(0, FLOAT32)
    for turn in range(rounds):
        last = x[Place((4 * ((turn * THREADS + thread() + last.cast(INT32)) % (SPAN // 4)),), 4)][0]
        barrier()
    out[Place((4 * thread(),), 4)] = [last] * 4
