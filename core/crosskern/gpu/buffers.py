"""Device buffers, and the ways that their contents move."""

from typing import Any, NamedTuple, TypeAlias

from ..ir.dtypes import DType

GpuBuffer: TypeAlias = Any  # the driver's own; it has a `size` in bytes


class Copy(NamedTuple):
    source: GpuBuffer
    source_offset: int
    target: GpuBuffer
    target_offset: int
    size: int


class Read(NamedTuple):
    buffer: GpuBuffer
    size: int
    dtype: DType

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


def padded(size: int) -> int:
    """A buffer holds whole vectors, and at least one: wgpu aborts the process on a binding of size 0."""
    return max(-(-size // 16) * 16, 16)
