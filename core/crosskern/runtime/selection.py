"""Finds the backends, and decides which one a call runs on."""

import concurrent.futures.thread  # noqa: F401  # for backends: it cannot be imported after the main thread
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from glob import glob
from importlib import import_module

from ..ir.backend import Backend
from ..ir.errors import BackendUnavailable, InvalidArgument, blamed_on
from .target import Target

_GROUP = "crosskern.backends"
# Reading the entry points would take a tenth of a warm start.
_BUILT_IN = {"cpu": "crosskern_cpu", "webgpu": "crosskern_webgpu"}
_GPU_FILES = "dri/render", "nvidia", "nvgpu", "nvhost", "dxg", "kgsl", "mali", "pvr", "galcore"
_Finder = Callable[[], Sequence[Backend]]

found: dict[str, Sequence[Backend] | str] = {}  # by name: the devices, or why there is none
_searching = threading.RLock()
_importing: set[str] = set()
_in_use: ContextVar[str | None] = ContextVar("backend", default=None)


@dataclass(frozen=True)
class BackendInfo:
    """A backend and its `device`, or the `reason` why it is not `available`, with the cure."""

    name: str
    available: bool
    device: str | None = None
    software: bool = False  # a CPU that poses as a GPU: right, but slow
    reason: str | None = None


def families() -> list[str]:
    from importlib.metadata import entry_points  # slow to import

    return sorted(entry_points(group=_GROUP).names, key=lambda name: (name == "reference", name))


def _imported(family: str, load: Callable[[], _Finder]) -> _Finder:
    _importing.add(family)
    try:
        return load()
    finally:
        _importing.remove(family)


def _after_fork() -> None:
    """A thread that was searching does not live on in the child, where its import would block for ever."""
    global _searching
    _searching = threading.RLock()
    for family in _importing:
        found[family] = (
            "this process was forked while a thread was importing it; start processes with 'spawn'"
        )


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)


def _plugins(family: str) -> list[tuple[str, Callable[[], _Finder]]]:
    """Each one's module, and how to load it."""
    if module := _BUILT_IN.get(family):
        return [(module, lambda: import_module(module).devices)]
    from importlib.metadata import entry_points

    return [(entry.module, entry.load) for entry in entry_points(group=_GROUP, name=family)]


def _devices(family: str) -> Sequence[Backend] | str:
    if family not in found:
        with _searching:
            for module, load in _plugins(family) if family not in found else ():
                try:
                    found[family] = _imported(family, load)() or "it has found no device"
                except BackendUnavailable as error:
                    found[family] = str(error)
                except (Exception, SystemExit) as error:  # a broken library must not take the others with it
                    found[family] = f"{module} failed to load: {error!r}"
    return found.get(family, "")


def named(name: str) -> Backend:
    """The backend called `name`, such as "cpu" or "webgpu:1"."""
    family, colon, number = name.partition(":") if isinstance(name, str) else ("", "", "")
    devices = _devices(family)
    if not devices or (colon and not number.isdecimal()):
        raise InvalidArgument(f"backend is {name!r}; expected one of auto, {', '.join(families())}")
    if isinstance(devices, str):
        raise BackendUnavailable(f"backend {name} is unavailable: {devices}")
    if int(number or 0) >= len(devices):
        there = ", ".join(f"{backend.name} ({backend.device})" for backend in devices)
        raise BackendUnavailable(f"backend {name} is unavailable: there is only {there}")
    return devices[int(number or 0)]


def default_name(otherwise: str = "auto") -> str:
    return _in_use.get() or os.environ.get("CROSSKERN_BACKEND") or otherwise


def requested(backend: str | None, homes: Iterable[Backend] = ()) -> str:
    """The name that a call asks for, given where its tensors live. It may be "auto"."""
    if backend is not None and backend != "auto":
        return backend
    home = next((home.name for home in homes), None)
    return home or backend or default_name()


def _may_have_a_gpu() -> bool:
    """Asking wgpu takes half a second. On Linux, every driver of a real GPU has a file in /dev."""
    return (
        sys.platform != "linux" or "wgpu" in sys.modules or any(glob(f"/dev/{name}*") for name in _GPU_FILES)
    )


def candidates(name: str) -> list[Backend]:
    """The backends that may serve a request, best first."""
    if name != "auto":
        return [named(name)]
    gpus = _devices("webgpu") if "webgpu" in found or _may_have_a_gpu() else ()
    usable = () if isinstance(gpus, str) else (g for g in gpus if not g.is_software and not g.obstacle())
    if gpu := next(iter(usable), None):
        return [gpu] if isinstance(_devices("cpu"), str) else [gpu, named("cpu")]
    return [named("cpu")]


def targets(name: str, threads: int | None, fast: bool) -> list[Target]:
    """Only a GPU that is asked for by name computes float64 in float32."""
    return [Target(backend, threads, fast, fast and name != "auto") for backend in candidates(name)]


@contextmanager
def use(backend: str) -> Iterator[None]:
    """Make `backend` the default within a `with` block, for this thread or task alone."""
    if backend != "auto":
        with blamed_on("use"):
            named(backend)
    token = _in_use.set(backend)
    try:
        yield
    finally:
        _in_use.reset(token)


def backends() -> list[BackendInfo]:
    """Every backend with its device, or with the reason why it is unavailable and the cure."""
    infos = []
    for family in families():
        devices = _devices(family)
        if isinstance(devices, str):
            infos.append(BackendInfo(family, False, reason=devices))
        else:
            for backend in devices:
                reason = backend.obstacle()
                infos.append(
                    BackendInfo(backend.name, not reason, backend.device, backend.is_software, reason)
                )
    return infos
