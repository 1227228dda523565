"""Python's side of threads.py: the words that the two share, its entry points, and the helpers' threads."""

import ctypes
import os
import queue
import sys
import threading
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from crosskern.ir.dtypes import INT64, aligned_empty

from . import jit

# A plan's head: counts, then offsets in words.
ARRAYS, SLOTS, CONSTANTS, STEPS, PARTS, TEAMS, TEAM_SIZE, FIRST_STEP, COUNTERS, NEXT_ARENA, HEAD_WORDS = (
    range(11)
)
LINE = 8  # words in a cache line. A step has one for its finished tasks, and one for each range's next.
STEP_WORDS = 4  # the kernel's address, where its arguments start, its tasks, and the tasks in a chunk

# The mailbox. A run is open to helpers while its number is odd.
RUN, CALL, OPEN_TEAMS, WANTED, TAKEN, INSIDE, MAILBOX_WORDS = 0, 1, 2, 3, 4, LINE, 2 * LINE

CALL_ARRAYS = 3  # a call's words are the plan, the arena, the mailbox or 0, and then its arrays
LOOP_WORDS = 3  # for each array of a loop's body
ARRAY_DATA = object.__basicsize__  # where a NumPy array keeps its address, as PyArray_DATA has it


class Runtime(NamedTuple):
    """None of these holds the GIL."""

    run: Callable[[bytes], None]
    repeat: Callable[[int, int, int, bool], None]
    help: Callable[[int, int], None]
    cancel: Callable[[int], None]

    @staticmethod
    @cache
    def of(key: str) -> "Runtime":
        word = ctypes.c_int64
        signatures: dict[str, list[Any]] = {
            "": [ctypes.c_char_p],
            "_repeat": [word] * 4,
            "_help": [word] * 2,
            "_cancel": [word],
        }
        return Runtime(
            *(ctypes.CFUNCTYPE(None, *words)(jit.address_at(key, name)) for name, words in signatures.items())
        )


class _Pool:
    """Helpers for one run at a time. After a run they look out for the next for a moment, and then sleep."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._mailbox = aligned_empty(MAILBOX_WORDS, INT64)
        self._mailbox[:] = 0
        self._address = self._mailbox.ctypes.data
        self._alarms: list[queue.SimpleQueue[None]] = []
        self._asleep: set[int] = set()
        self._summons = 0
        self._growing = threading.Lock()

    def summon(self, helpers: int, runtime: Runtime) -> int:
        """Wake so many helpers, and return the mailbox."""
        self._mailbox[WANTED] = helpers
        self._summons += 1
        if len(self._alarms) < helpers:
            self._grow(helpers, runtime.help)
        for number in self._asleep.intersection(range(helpers)):
            if self._alarms[number].empty():
                self._alarms[number].put(None)
        return self._address

    def _grow(self, helpers: int, help_with: Callable[[int, int], None]) -> None:
        with self._growing:
            for number in range(len(self._alarms), helpers):
                self._alarms.append(queue.SimpleQueue())
                threading.Thread(
                    target=self._help, args=(help_with, number), name="crosskern", daemon=True
                ).start()

    def _help(self, help_with: Callable[[int, int], None], number: int) -> None:
        while True:
            summons = self._summons
            help_with(self._address, number)
            self._asleep.add(number)
            # A summons that came as this helper gave up has not woken it.
            if self._summons == summons or number >= self._mailbox[WANTED]:
                self._alarms[number].get()
            self._asleep.discard(number)


pool = _Pool()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=pool.reset)
