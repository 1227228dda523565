"""Moving elements between lanes."""

from collections.abc import Callable, Sequence

from ..code import Value, joined


def _halves(vectors: Sequence[Value], parity: int) -> list[Value]:
    """Of the vectors' elements end to end, the even or the odd ones."""
    pairs = (joined(vectors[first : first + 2]) for first in range(0, len(vectors), 2))
    return [pair.shuffle(range(parity, pair.lanes, 2)) for pair in pairs]


def dealt(vectors: Sequence[Value]) -> list[Value]:
    """Their elements dealt in turn to as many vectors, a power of two. A square is thus transposed."""
    for _ in range(len(vectors).bit_length() - 1):
        vectors = [*_halves(vectors, 0), *_halves(vectors, 1)]
    return list(vectors)


def transposed(vectors: Sequence[Value]) -> list[Value]:
    """A square. Each round swaps one bit of the lane's number with that bit of the vector's."""
    square, count = list(vectors), len(vectors)
    for bit in (1 << power for power in range(count.bit_length() - 1)):
        for low in (number for number in range(count) if not number & bit):
            pair = joined([square[low], square[low + bit]])
            for half in 0, bit:
                square[low + half] = pair.shuffle(
                    [lane & ~bit | half | count * bool(lane & bit) for lane in range(count)]
                )
    return square


def sums_of(vectors: Sequence[Value]) -> Value:
    """Lane `i` is the sum of the lanes of vector `i`. There are as many vectors as lanes."""
    while len(vectors) > 1:
        vectors = [even + odd for even, odd in zip(_halves(vectors, 0), _halves(vectors, 1), strict=True)]
    return vectors[0]


def across(combine: Callable[[Value, Value], Value], vector: Value, count: int) -> Value:
    """Each lane gets the fold of the `count` neighbours that it is one of."""
    for bit in range(count.bit_length() - 1):
        vector = combine(vector, vector.shuffle([lane ^ 1 << bit for lane in range(vector.lanes)]))
    return vector
