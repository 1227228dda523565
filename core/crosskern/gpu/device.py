"""What a GPU backend must be able to do with its device, and what is built on that."""

import os
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, ClassVar

from ..ir import pages
from ..ir.dtypes import UINT8, Array
from ..ir.errors import BackendUnavailable, DeviceError
from .arena import Arena, Held
from .buffers import Copy, GpuBuffer, Read, padded
from .dispatch import Kernel
from .faults import Ledger
from .spares import Spares, size_class
from .tiles import Speeds

MOST_KERNELS = 1024
_MOST_BYTES = 2**31 - 2**24  # kernels count in int32, and their loops may step past the end
_MOST_IN_TRANSIT = 2**23  # bytes of constants, of which a driver keeps a copy until they have arrived


class CannotOpen(BackendUnavailable, DeviceError):
    """A driver lists the device, but does not let it be used."""


class Device(ABC):
    """One queue, which takes work in turn. All use of it happens inside `opened`."""

    family: ClassVar[str]
    suffix: ClassVar[str]  # of its language's files
    errors: ClassVar[type[Exception]]  # what the driver raises
    alignment: ClassVar[int] = 1  # of each step's parameters, in words
    passes_bounds: ClassVar[bool] = False  # whether its kernels are told which workgroups are to run

    is_software: bool
    driver: str  # its version
    calibrate: Callable[[], Speeds]
    most_threads: int  # in a workgroup
    shared_bytes: int  # of a workgroup's memory
    most_bindings: int  # of buffers, in one kernel
    matrix_units: type | None = None  # the class of `kernels.matrix_units` that drives them, if it has any
    has_clock = True  # that times its kernels
    most_rounds = 2**62  # of all the loops in one thread
    most_parameters = 2**62
    compact = False  # whether kernels loop instead of unrolling, for a compiler that is slow on long code
    speedup: float | None = None  # over the slowest device, once `watchdog` has had to know

    def __init__(self, description: str, most_bytes: int) -> None:
        self.description = description
        self.most_bytes = min(most_bytes, _MOST_BYTES) // 16 * 16  # in one buffer
        self.lock = threading.RLock()  # held to queue work, and to use `arena`, `spares` or `ledger`
        self.printed = lru_cache(MOST_KERNELS)(self.source)
        self.compiled = lru_cache(MOST_KERNELS)(self._compile)
        self.arena, self.spares = Arena(self.buffer, self.most_bytes), Spares()
        self._constants: dict[int, GpuBuffer] = {}
        self._in_transit = 0
        self._speeds: Speeds | None = None
        self.process, self._is_open = os.getpid(), False

    @property
    def speeds(self) -> Speeds:
        if self._speeds is None:
            with self.opened(), self.lock:
                self._speeds = self._speeds or self.calibrate()
        return self._speeds

    @property
    def traits(self) -> tuple[object, ...]:
        """All that its programs and their sources depend on."""
        speeds = self.speeds  # first, as that opens it, and it may then know more of its limits
        limits = (
            self.most_bytes,
            self.shared_bytes,
            self.most_bindings,
            self.most_parameters,
            self.most_threads,
        )
        return self.description, speeds, self.compact, self.matrix_units, *limits

    @abstractmethod
    def _open(self) -> None:
        """Called before the first use, so that listing devices stays cheap."""

    @abstractmethod
    def source(self, kernel: Kernel) -> str:
        """What its driver compiles."""

    @abstractmethod
    def _compile(self, kernel: Kernel, source: str) -> Any:
        """On any thread, without the lock."""

    @abstractmethod
    def buffer(self, size: int) -> GpuBuffer:
        """A new one of `padded(size)` bytes."""

    @abstractmethod
    def write(self, buffer: GpuBuffer, flat: Array) -> None:
        """Send an array to the start of a buffer. The caller may then change the array."""

    @abstractmethod
    def copy(self, copies: Sequence[Copy]) -> None:
        """Queue copies between buffers."""

    @abstractmethod
    def fetch(self, reads: Sequence[Read]) -> list[Array]:
        """Wait for all work so far, and then read these."""

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Translates the driver's errors."""
        if os.getpid() != self.process:  # touching it would hang
            raise DeviceError(
                f"{self.family}: a forked process cannot use its parent's GPU; start it with 'spawn'"
            )
        try:
            if not self._is_open:
                self._open_once()
            yield
        except self.errors as error:
            with self.lock:  # it may be memory that ran out, and some drivers only find that out at first use
                self.arena.clear()
                self.spares = Spares()
            raise DeviceError(f"{self.family}: {self.description} failed: {error}") from error

    def _open_once(self) -> None:
        with self.lock:
            if not self._is_open:
                try:
                    self._open()
                    self.ledger, self._is_open = Ledger(self), True
                except Exception as error:
                    raise CannotOpen(f"{self.description} cannot be opened: {error}") from error

    def hold(self, size: int) -> Held:
        """A tensor's buffer, which goes back to the spares when the tensor dies."""
        room = min(size_class(padded(size)), self.most_bytes)
        with self.lock:
            held = Held(self.spares.take(room) or self.buffer(room), padded(size))
            weakref.finalize(held, self.spares.give_back, held.buffer).atexit = False
        return held

    def constant(self, flat: Array) -> GpuBuffer:
        """An array that never changes, uploaded once for as long as it lives."""
        with self.lock:
            if id(flat) not in self._constants:
                self.write(buffer := self.buffer(flat.nbytes), flat)
                pages.note_upload(flat)
                self._in_transit += flat.nbytes
                if self._in_transit >= _MOST_IN_TRANSIT:
                    self.fetch([Read(buffer, 1, UINT8)])
                    self._in_transit = 0
                self._constants[id(flat)] = buffer
                weakref.finalize(flat, self._constants.pop, id(flat)).atexit = False
            return self._constants[id(flat)]
