"""`MLContext`, which runs graphs on one backend."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

from numpy.typing import ArrayLike

from ..api.model import Math, check_options
from ..api.tensor import tensor
from ..ir.backend import HostBackend
from ..ir.dtypes import Array
from ..ir.errors import InvalidArgument, blamed_on
from ..runtime import selection
from ..runtime.values import as_array
from .builder import MLGraphBuilder
from .graph import MLGraph
from .limits import support_limits
from .tensors import BaseContext, MLTensor

_DEVICE_TYPES = {"cpu": "cpu", "gpu": "webgpu"}
_POWER_PREFERENCES = "default", "high-performance", "low-power"


class ML:
    """The entry point, as `navigator.ml` is in a browser."""

    def create_context(
        self,
        *,
        backend: str | None = None,
        device_type: Literal["cpu", "gpu"] | None = None,
        accelerated: bool = True,
        power_preference: Literal["default", "high-performance", "low-power"] = "default",
        threads: int | None = None,
        math: Math = "fast",
    ) -> MLContext:
        """A context on `backend`, or on a type of device. `threads` and `math` are as for `ck.compile`.

        Where the choice is left to "auto", a context that is not `accelerated` runs on `cpu`.
        `power_preference` is a hint, and changes nothing.
        """
        with blamed_on("create_context"):
            if device_type not in (None, *_DEVICE_TYPES) or (backend and device_type):
                raise InvalidArgument(
                    f"device_type is {device_type!r}; expected 'cpu' or 'gpu', and no backend"
                )
            if power_preference not in _POWER_PREFERENCES:
                raise InvalidArgument(
                    f"power_preference is {power_preference!r}; expected one of {_POWER_PREFERENCES}"
                )
            check_options(threads, math)
            name = selection.requested(_DEVICE_TYPES[device_type] if device_type else backend)
            return MLContext(selection.candidates(name)[0 if accelerated else -1].name, threads, math)


class MLContext(BaseContext):
    """One backend, from `ML().create_context`. Threads may share it, and its graphs."""

    @property
    def accelerated(self) -> bool:
        """Whether it runs on a hardware GPU."""
        return not (isinstance(self._backend, HostBackend) or self._backend.is_software)

    def create_graph_builder(self) -> MLGraphBuilder:
        return MLGraphBuilder(self)

    def op_support_limits(self) -> dict[str, Any]:
        """The types and ranks that each operand of each operator may have here."""
        return support_limits(self._backend)

    def compute(self, graph: MLGraph, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """Run a graph on host arrays. Returns each output by name, as a new array."""
        with blamed_on("compute"):
            feeds = {name: as_array(name, value) for name, value in self._feeds(graph, inputs).items()}
            return graph._model.run(feeds)

    def dispatch(
        self, graph: MLGraph, inputs: Mapping[str, MLTensor], outputs: Mapping[str, MLTensor]
    ) -> None:
        """Run a graph on tensors. On a GPU it returns before the work is done."""
        with blamed_on("dispatch"):
            feeds = {
                name: self._own(value, f"the input {name!r}")
                for name, value in self._feeds(graph, inputs).items()
            }
            specs = graph._model.outputs
            if not isinstance(outputs, Mapping) or set(outputs) != set(specs):
                raise InvalidArgument(f"outputs is {outputs!r}; expected a dict of the outputs {list(specs)}")
            for name, target in outputs.items():
                self._own(target, f"the output {name!r}")
                if target._spec != specs[name] or target.constant:
                    raise InvalidArgument(
                        f"the output {name!r} is {target}; expected {specs[name]}, not constant"
                    )
            if len(set(outputs.values())) < len(outputs):
                raise InvalidArgument("two outputs are the same tensor; expected one each")
            for name, result in graph._model.run(feeds).items():
                outputs[name]._value = tensor(result, backend=self.backend)

    def _feeds(self, graph: MLGraph, inputs: Mapping[str, Any]) -> dict[str, Any]:
        self._require_alive()
        if not isinstance(graph, MLGraph) or graph._context is not self:
            raise InvalidArgument(f"graph is {graph!r}; expected one that was built for this context")
        if not isinstance(inputs, Mapping):
            raise InvalidArgument(f"inputs is a {type(inputs).__name__}; expected a dict by name")
        return {name: value for name, value in inputs.items() if name not in graph._unused}
