"""Measures a device once, so that tiles and teams are chosen for it and not for the card that they came from.

The outcome is kept for the device and its driver. Later processes then choose alike, and repeat every bit.
"""

import hashlib
import json
import math
import time
from collections.abc import Callable
from functools import cache

import numpy as np

from ..ir import cache_files
from ..ir.dtypes import FLOAT32
from ..ir.graph import Graph, Node
from ..ir.primitives import Primitive
from ..ir.sizes import Bound, Scope
from ..ir.views import View
from .blueprint import Blueprint
from .dispatch import THREADS, Dispatch, Launch
from .kernels import probes
from .pieces import Host, Linked
from .tiles import Speeds

_METHOD = 1  # a change to the probes or to `Speeds` needs another number
_SAMPLE_SECONDS = 0.002
_SAMPLES = 3
_WARM_UP_SECONDS = 0.05  # in which an idle GPU raises its clock
_MOST_ROUNDS = 2**15
_MOST_CORES = 1024


def calibrated(host: Host) -> Speeds:
    name = hashlib.sha256(ascii((_METHOD, host.gpu.description, host.gpu.driver)).encode()).hexdigest()[:32]
    path = cache_files.root() / "devices" / (cache_files.PREFIX + name)
    if not (text := cache_files.read(path)):
        own = json.dumps(measured(host)).encode()
        if not (text := cache_files.read(path)):  # or else another process has been quicker
            cache_files.write(path, text := own)
    return Speeds(*json.loads(text))


def measured(host: Host) -> Speeds:
    zeros = View.constant(np.zeros(probes.SPAN, FLOAT32))
    arithmetic, *others = (
        _Probe(host, function, zeros)
        for function in (probes.multiply_adds, probes.shared_loads, probes.loads, probes.round_trips)
    )
    deadline = time.perf_counter() + _WARM_UP_SECONDS
    while time.perf_counter() < deadline:
        arithmetic.seconds(1, arithmetic.rounds_for(1))
    cores, quads = _cores(arithmetic), probes.QUADS * THREADS
    shared, loads, round_trips = others
    return Speeds(
        cores,
        _coarse(arithmetic.nanoseconds(1) / quads),
        _coarse(shared.nanoseconds(1) / quads),
        _coarse(loads.nanoseconds(cores) / quads),
        _coarse(round_trips.nanoseconds(1)),
    )


def _coarse(number: float) -> float:
    """To a quarter of an octave, so that a second measurement mostly gives the same."""
    return float(2 ** (round(4 * math.log2(number)) / 4))


def _cores(probe: "_Probe") -> int:
    """The most workgroups that take hardly longer than one does."""
    rounds = probe.rounds_for(1)

    @cache
    def fits(workgroups: int) -> bool:
        return probe.seconds(workgroups, rounds) < 1.4 * probe.seconds(1, rounds)

    enough = next((2**n for n in range(1, _MOST_CORES.bit_length()) if not fits(2**n)), 2 * _MOST_CORES)
    low, high = enough // 2, enough
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if fits(middle) else (low, middle)
    return low


class _Probe:
    def __init__(self, host: Host, function: Callable[..., None], zeros: View) -> None:
        scope, out = Scope(), View.new([4 * THREADS], FLOAT32)
        workgroups, rounds = (scope.dimension(name, 1) for name in ("workgroups", "rounds"))
        node = Node(Primitive(), (zeros,), out, ("calibration",))
        dispatch = Dispatch(node.views, [Launch(function, workgroups)], (), {"rounds": rounds}, lanes=4)
        self._linked = Linked(host, Blueprint.of(host.gpu, Graph((), (out,), (node,)), [dispatch]))
        self._keys = workgroups.key, rounds.key

    def seconds(self, workgroups: int, rounds: int) -> float:
        run = self._linked.program(Bound(dict(zip(self._keys, (workgroups, rounds), strict=True))))
        samples = []
        for _ in range(_SAMPLES):
            start = time.perf_counter()
            run([], False)
            samples.append(time.perf_counter() - start)
        return min(samples)

    def rounds_for(self, workgroups: int) -> int:
        """That take a sample's time."""
        rounds, idle = 4, self.seconds(workgroups, 0)
        while rounds < _MOST_ROUNDS and self.seconds(workgroups, rounds) < idle + _SAMPLE_SECONDS:
            rounds *= 2
        return rounds

    def nanoseconds(self, workgroups: int) -> float:
        """Of a round."""
        rounds = self.rounds_for(workgroups)
        return max(self.seconds(workgroups, rounds) - self.seconds(workgroups, 0), 1e-6) * 1e9 / rounds
