"""Keeps a model's large tensors out of protobuf, which would copy each of them twice and hold on to it."""

import os
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple, TypeAlias

import onnx

from ..ir import pages
from ..ir.dtypes import UINT8, Array

# The bytes of tensors, each by the ticket that stands for it in `raw_data`.
Weights: TypeAlias = dict[bytes, Array]

_RAW_DATA = f"{onnx.TensorProto.DESCRIPTOR.full_name}.raw_data"
_MOST_NESTED = 100  # messages: protobuf's own limit
_VARINT, _DELIMITED = 0, 2  # wire types
_FIXED_BYTES = {1: 8, 5: 4}  # of the other ones


class Extent(NamedTuple):
    """Where a tensor's bytes lie in a file."""

    ticket: bytes
    offset: int
    length: int

    @staticmethod
    def at(offset: int, length: int) -> "Extent":
        return Extent(os.urandom(16), offset, length)


def read_weights(file: Any, extents: list[Extent]) -> Weights:
    # All are allocated first, so that neighbours can share a huge page.
    weights = {extent.ticket: pages.empty([extent.length], UINT8) for extent in extents}
    for ticket, offset, length in extents:
        file.seek(offset)
        if file.readinto(weights[ticket].data) != length:
            raise ValueError("a file of it has been cut short while it was being read")
    return weights


def without_weights(file: BinaryIO) -> tuple[bytes, list[Extent]]:
    """A serialized model with a ticket for each large `raw_data`, and where those lie."""
    extents: list[Extent] = []
    end = file.seek(0, os.SEEK_END)
    return _rewritten(file, onnx.ModelProto.DESCRIPTOR, 0, end, extents), extents


def _rewritten(
    file: BinaryIO, kind: Any, start: int, end: int, extents: list[Extent], depth: int = 0
) -> bytes:
    parts = []
    for number, head, content, after in _large_fields(file, start, end) if depth < _MOST_NESTED else ():
        field = kind.fields_by_number.get(number)
        if field and field.full_name == _RAW_DATA:
            extents.append(Extent.at(content, after - content))
            inner = extents[-1].ticket
        elif field and field.message_type:
            inner = _rewritten(file, field.message_type, content, after, extents, depth + 1)
        else:
            continue
        parts += [_between(file, start, head), _encoded(len(inner)), inner]
        start = after
    return b"".join([*parts, _between(file, start, end)])


def _large_fields(file: BinaryIO, at: int, end: int) -> Iterator[tuple[int, int, int, int]]:
    """Each one's number, and where its length, its content and the next field start.

    It stops at whatever is malformed, which protobuf then gets to see.
    """
    while at < end:
        window = _between(file, at, min(at + 20, end))
        tag, head = _decoded(window, 0)
        value, content = _decoded(window, head)
        kind = tag & 7
        if kind in _FIXED_BYTES and head:
            at += head + _FIXED_BYTES[kind]
        elif kind == _VARINT and head and content:
            at += content
        elif kind == _DELIMITED and head and content and at + content + value <= end:
            if value >= pages.LEAST_MAPPED:
                yield tag >> 3, at + head, at + content, at + content + value
            at += content + value
        else:
            return


def _between(file: BinaryIO, start: int, end: int) -> bytes:
    file.seek(start)
    return file.read(end - start)


def _decoded(data: bytes, start: int) -> tuple[int, int]:
    """A varint and its end, which is 0 if it has none."""
    value = 0
    for count, byte in enumerate(data[start : start + 10]):
        value |= (byte & 127) << 7 * count
        if byte < 128:
            return value, start + count + 1
    return 0, 0


def _encoded(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _encoded(value >> 7)
