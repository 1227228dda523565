"""Opens an ONNX model through the plan cache, so that one which has been seen is read only for a new plan."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ..api.source import Source
from ..ir.backend import Backend
from ..ir.errors import Error
from ..runtime import plan_cache, selection
from ..runtime.plan import Shelf
from ..runtime.target import Target
from .declarations import Declaration, Declared
from .files import Snapshot

if TYPE_CHECKING:
    from ..ir.views import View


def opened(
    source: object, backend: str | None, fast: bool, custom_ops: object, heeds_breaks: bool
) -> tuple[Source, list[str]]:
    """With what to warn of."""
    bound = plan_cache.most_bytes()
    if not (bound and not custom_ops and (found := _cacheable(source, backend, fast, bound))):
        return _read(source, custom_ops, heeds_breaks)
    files, candidates = found
    entry = plan_cache.Entry(files.digests[None], heeds_breaks, candidates)
    match entry.read_outline():
        case declaration, doubts, digests, willing if _have(files, digests):
            return Cached(declaration, entry.at(digests), willing, files, heeds_breaks), doubts
    network, doubts = _read(files, custom_ops, heeds_breaks)
    if not files.is_whole:
        return network, doubts
    willing = [target.backend for target in network.choose(candidates)]
    entry.write_outline((network.declaration, doubts, files.digests, willing))
    return Cached(network.declaration, entry.at(files.digests), willing, network, heeds_breaks), doubts


def _cacheable(
    source: object, backend: str | None, fast: bool, bound: int
) -> tuple[Snapshot, list[Target]] | None:
    """Any error here comes again as the model is read, in better words."""
    with suppress(Error, OSError, RuntimeError, TypeError, ValueError), ThreadPoolExecutor(1) as pool:
        # An entry may hold the weights twice, and should leave room for others.
        files = Snapshot(source, bound // 4)
        if files.path and not files.path.is_file():  # a pipe can be read only once
            return None
        is_kept = pool.submit(files.keep)  # while a GPU starts
        candidates = selection.targets(selection.requested(backend), None, fast)
        if all(target.backend.fingerprint() for target in candidates) and is_kept.result():
            return files, candidates
    return None


def _have(files: Snapshot, digests: dict[str | None, str]) -> bool:
    with suppress(OSError, ValueError):
        return all(map(files.keep, digests)) and files.digests == digests
    return False


def _read(source: object, custom_ops: object, heeds_breaks: bool) -> tuple[Any, list[str]]:
    from .onnx_reader import read_network  # importing onnx is slow

    return read_network(source, custom_ops, heeds_breaks)


class Cached(Declared):
    """A network that has an entry. Until it must be traced, it may have only a copy of its files."""

    def __init__(
        self,
        declaration: Declaration,
        entry: plan_cache.Entry,
        willing: Sequence[Backend],  # those of the entry's that accept it
        content: Source | Snapshot,
        heeds_breaks: bool,
    ) -> None:
        super().__init__(declaration)
        self._entry, self._willing, self._content, self._heeds_breaks = entry, willing, content, heeds_breaks

    @property
    def _network(self) -> Source:
        """Without a lock, which a fork could find held: threads that race read it twice."""
        if isinstance(content := self._content, Snapshot):
            self._content = content = _read(content, None, self._heeds_breaks)[0]
        return content

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _as_it_is, (self._network,)

    def shelf(self, target: Target) -> Shelf | None:
        return self._entry.shelf(target) if target.backend in self._willing else None

    def choose(self, candidates: Sequence[Target]) -> Sequence[Target]:
        if self._entry.is_for(candidates):
            return [target for target in candidates if target.backend in self._willing]
        return self._network.choose(candidates)

    def feeding(self, defaults: Collection[str]) -> Source:
        return self._network.feeding(defaults)

    def trace(self, backend: Backend, views: Sequence[View]) -> dict[str, View]:
        return self._network.trace(backend, views)


def _as_it_is(network: Source) -> Source:
    return network
