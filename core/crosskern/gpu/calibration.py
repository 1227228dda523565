"""Measures a device once, so that tiles and teams are chosen for it and not for the card that they came from.

The outcome is kept for the device and its driver. Later processes then choose alike, and repeat every bit.
"""

import hashlib
import json
import math
import time
import timeit
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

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
from .pieces import Host
from .tiles import Speeds

Probe: TypeAlias = Callable[..., None]

_METHOD = 1  # a change to the probes or to `Speeds` needs another number
_SAMPLE_SECONDS = 0.001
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
    kernels = [probes.multiply_adds, probes.shared_loads, probes.loads, probes.round_trips]
    kernels += [probes.byte_dots] * (not host.gpu.compact)  # FXC has no such instruction
    seconds = _timer(host, kernels)

    def rounds_for(kernel: Probe, workgroups: int) -> int:
        rounds, idle = 4, seconds(kernel, workgroups, 0)
        while rounds < _MOST_ROUNDS and seconds(kernel, workgroups, rounds) < idle + _SAMPLE_SECONDS:
            rounds *= 2
        return rounds

    def nanoseconds(kernel: Probe, workgroups: int = 1, quads: int = probes.QUADS * THREADS) -> float:
        if kernel not in kernels:
            return math.inf
        rounds = rounds_for(kernel, workgroups)
        taken = max(
            seconds(kernel, workgroups, rounds) - seconds(kernel, workgroups, 0), _SAMPLE_SECONDS / 100
        )
        return _coarse(1e9 * taken / rounds / quads)

    seconds(probes.loads, 1, 0)  # which compiles them all, as a second shape does
    rounds, deadline = rounds_for(probes.multiply_adds, 1), time.perf_counter() + _WARM_UP_SECONDS
    while time.perf_counter() < deadline:
        seconds(probes.multiply_adds, 1, rounds)
    cores = _cores(partial(seconds, probes.multiply_adds, rounds=rounds))
    return Speeds(
        cores,
        nanoseconds(probes.multiply_adds),
        nanoseconds(probes.byte_dots),
        nanoseconds(probes.shared_loads),
        nanoseconds(probes.loads, cores),
        nanoseconds(probes.round_trips, quads=1),
    )


def _coarse(number: float) -> float:
    """To a quarter of an octave, so that a second measurement mostly gives the same."""
    return float(2 ** (round(4 * math.log2(number)) / 4))


def _cores(seconds: Callable[[int], float]) -> int:
    """The most workgroups that take hardly longer than one does."""

    def fits(workgroups: int) -> bool:
        return seconds(workgroups) < 1.4 * seconds(1)

    enough = next((2**n for n in range(1, _MOST_CORES.bit_length()) if not fits(2**n)), 2 * _MOST_CORES)
    low, high = enough // 2, enough
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if fits(middle) else (low, middle)
    return low


def _timer(host: Host, kernels: list[Probe]) -> Callable[..., float]:
    scope, out = Scope(), View.new([4 * THREADS], FLOAT32)
    choice, workgroups, rounds = dimensions = [scope.dimension(object(), 1) for _ in range(3)]
    node = Node(Primitive(), (View.constant(np.zeros(probes.SPAN, FLOAT32)),), out, ("calibration",))
    launches = [Launch(kernel, workgroups) for kernel in kernels]
    dispatch = Dispatch(node.views, launches, (), {"rounds": rounds}, lanes=4, choice=choice)
    program = host.program(host.gpu, Blueprint.of(host.gpu, Graph((), (out,), (node,)), [dispatch]))

    def seconds(kernel: Probe, workgroups: int, rounds: int) -> float:
        sizes = zip(
            (each.key for each in dimensions), (kernels.index(kernel), workgroups, rounds), strict=True
        )
        return min(timeit.repeat(partial(program(Bound(dict(sizes))), [], False), number=1, repeat=_SAMPLES))

    return seconds
