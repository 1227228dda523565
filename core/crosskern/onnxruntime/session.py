"""`InferenceSession`, around a `Model`."""

import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..api.model import MOST_THREADS, Model
from ..api.tensor import Tensor, tensor
from ..frontends import loaded
from ..frontends.declarations import Port
from ..ir.errors import Error
from . import errors
from .binding import IOBinding, on_host
from .options import RunOptions, SessionOptions, require_supported, threads_of
from .providers import backend_for, names_in, providers_of, settings
from .values import OrtValue

Providers = Sequence[str | tuple[str, Any]] | None

_NO_VERSION = 2**63 - 1


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    custom_metadata_map: dict[str, str]
    description: str
    domain: str
    graph_description: str
    graph_name: str
    producer_name: str
    version: int


class InferenceSession:
    """Threads may share it. The providers only choose the backend, and their options are not read."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers = None,
        provider_options: Sequence[Mapping[Any, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            raise TypeError(f"the model is a {type(path_or_bytes).__name__}; expected a path or bytes")
        if not isinstance(sess_options, SessionOptions | None):
            raise TypeError(f"sess_options is {sess_options!r}; expected SessionOptions")
        self._model_path = None if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        self._sess_options = options = sess_options or SessionOptions()
        require_supported(options)
        count = threads_of(options)
        self._threads, backend = count and min(count, MOST_THREADS), backend_for(names_in(providers))
        self._adopt(lambda: loaded(path_or_bytes, backend, self._threads, "fast", heeds_breaks=True))
        _, _, types, header = self._model._source.declaration
        self._header, self._dtypes = header, {name: kind.dtype for name, kind in types.items()}
        self._output_names = [port.name for port in header.outputs]
        self._required = {port.name for port in header.inputs if not port.type.startswith("optional")}
        self._dimensions = dict(options._dimensions)

    def _adopt(self, make: Callable[[], Model]) -> None:
        try:
            self._model: Any = make()
        except Error as error:
            raise errors.of_load(error) from error
        if settings.seed is not None:
            self._model._seed(settings.seed)

    def _arguments(self, ports: Iterable[Port]) -> list[NodeArg]:
        sizes: Mapping[Any, int] = self._dimensions
        return [NodeArg(name, kind, [sizes.get(d, d) for d in shape]) for name, kind, shape in ports]

    def get_inputs(self) -> list[NodeArg]:
        return self._arguments(self._header.inputs)

    def get_outputs(self) -> list[NodeArg]:
        return self._arguments(self._header.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return self._arguments(self._header.defaults)

    def get_modelmeta(self) -> ModelMetadata:
        header = self._header
        return ModelMetadata(
            dict(header.metadata),
            header.description,
            header.domain,
            header.graph_description,
            header.graph_name,
            header.producer_name,
            _NO_VERSION if header.version is None else header.version,
        )

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return providers_of(self._model.backend)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {name: {} for name in self.get_providers()}

    # Applications read these, though ONNX Runtime marks them as private.
    _inputs_meta, _outputs_meta = property(get_inputs), property(get_outputs)
    _providers, _provider_options = property(get_providers), property(get_provider_options)

    def set_providers(self, providers: Providers = None, provider_options: Any = None) -> None:
        backend = backend_for(names_in(providers))
        self._adopt(lambda: Model(self._model._source, backend, self._threads, "fast"))

    def disable_fallback(self) -> None:
        """Only `auto` ever falls back to the CPU, and it warns."""

    enable_fallback = disable_fallback

    def end_profiling(self) -> str:
        """There is no file, since `enable_profiling` is refused."""
        return ""

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """The named outputs, or all of them, as new arrays."""
        return self._run(output_names, input_feed, run_options, on_host)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        if not (names := list(iobinding._targets)):
            raise errors.InvalidArgument("run_with_iobinding: no output is bound; expected at least one")
        results = self._run(names, iobinding._inputs, run_options, lambda x: x, iobinding._wants_device())
        iobinding._deliver(results)

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], None],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Another thread calls `callback(outputs, user_data, the error's text or "")`."""

        def work() -> None:
            try:
                results, message = self.run(output_names, input_feed, run_options), ""
            except Exception as error:  # whoever waits for the callback must hear of any
                results, message = [], str(error)
            callback(results, user_data, message)

        threading.Thread(target=work, name="crosskern").start()

    def _run(
        self,
        names: Iterable[str] | None,
        feeds: Mapping[str, Any],
        options: RunOptions | None,
        finish: Callable[[Any], Any],
        resident: bool = False,
    ) -> list[Any]:
        if isinstance(names, str):
            raise TypeError(f"output_names is {names!r}; expected a list of names, or None")
        names = list(names or ()) or self._output_names  # it may be an iterator
        if not feeds.keys() >= self._required:
            missing = [port.name for port in self._header.inputs if port.name in self._required - set(feeds)]
            raise ValueError(f"run: the inputs {missing} are missing from the feed, which has {list(feeds)}")
        for name in names:
            self._require_output(name)
        if options and options.terminate:
            raise errors.Fail("run: its options say to terminate")
        admitted = {name: self._admitted(name, feed) for name, feed in feeds.items() if feed is not None}
        if self._dimensions:
            self._require_sizes(admitted)
        try:
            results = self._model.run({name: self._placed(feed, resident) for name, feed in admitted.items()})
            return [finish(results[name]) for name in names]
        except Error as error:
            raise errors.of_run(error) from error

    def _require_input(self, name: str) -> None:
        if name not in self._dtypes:
            raise errors.InvalidArgument(f"run: the input {name!r} is unknown; expected {list(self._dtypes)}")

    def _require_output(self, name: str) -> None:
        if name not in self._output_names:
            raise errors.InvalidArgument(
                f"run: the output {name!r} is unknown; expected {self._output_names}"
            )

    def _admitted(self, name: str, feed: Any) -> Any:
        """As in ONNX Runtime, nested lists take the input's type, and an array must have it."""
        self._require_input(name)
        dtype, feed = self._dtypes[name], feed._held if type(feed) is OrtValue else feed
        if isinstance(feed, np.ndarray | Tensor):
            if feed.dtype != dtype and feed.dtype.newbyteorder() != dtype:
                raise errors.InvalidArgument(f"run: the input {name!r} is {feed.dtype}; expected {dtype}")
        elif isinstance(feed, list | tuple) and name not in self._model._source.sequences:
            return np.array(feed, dtype)
        return feed

    def _require_sizes(self, feeds: Mapping[str, Any]) -> None:
        for each in self.get_inputs():
            shape = getattr(feeds.get(each.name), "shape", ())
            if any(isinstance(d, int) and d != size for d, size in zip(each.shape, shape, strict=False)):
                raise errors.InvalidArgument(
                    f"run: the input {each.name!r} has shape {shape}; expected {tuple(each.shape)}"
                )

    def _placed(self, feed: Any, resident: bool) -> Any:
        """A run that is fed a `Tensor` leaves its outputs on the device."""
        moves = type(feed) is Tensor or (resident and isinstance(feed, np.ndarray))
        return tensor(feed, backend=self._model.backend) if moves else feed
