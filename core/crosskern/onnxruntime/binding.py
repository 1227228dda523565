"""`IOBinding`: where a session's runs find their inputs and leave their outputs."""

from collections.abc import Sequence
from typing import Any, Protocol

from ..api.tensor import Tensor
from ..ir.dtypes import Array
from .values import OrtValue, at_pointer


class _Session(Protocol):
    def _require_input(self, name: str) -> None: ...

    def _require_output(self, name: str) -> None: ...


class IOBinding:
    def __init__(self, session: _Session) -> None:
        self._session = session
        self._inputs: dict[str, OrtValue] = {}
        self._targets: dict[str, OrtValue | str] = {}  # a value to overwrite, or the device for a new one
        self._outputs: dict[str, OrtValue] = {}

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._session._require_input(name)
        self._inputs[name] = ortvalue

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self.bind_ortvalue_input(name, OrtValue.ortvalue_from_numpy(arr_on_cpu))

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        self.bind_ortvalue_input(name, at_pointer(device_type, element_type, shape, buffer_ptr))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._session._require_output(name)
        self._targets[name] = self._outputs[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        self._session._require_output(name)
        if buffer_ptr is None:
            self._targets[name] = device_type
            self._outputs.pop(name, None)
        elif element_type is None or shape is None:
            raise ValueError(
                "bind_output: it has a buffer_ptr; expected an element_type and a shape with that"
            )
        else:
            self.bind_ortvalue_output(name, at_pointer(device_type, element_type, shape, buffer_ptr))

    def _wants_device(self) -> bool:
        targets = self._targets.values()
        return any((each if isinstance(each, str) else each.device_name()) != "cpu" for each in targets)

    def _deliver(self, results: Sequence[Any]) -> None:
        for (name, target), result in zip(self._targets.items(), results, strict=True):
            if isinstance(target, OrtValue) or _fits(result, self._outputs.get(name)):
                self._outputs[name].update_inplace(result)
            else:
                self._outputs[name] = OrtValue(on_host(result) if target == "cpu" else result, target)

    def get_outputs(self) -> list[OrtValue]:
        return [self._outputs.get(name, OrtValue(None)) for name in self._targets]

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [on_host(value._held, copy=True) for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs = {}

    def clear_binding_outputs(self) -> None:
        self._targets, self._outputs = {}, {}

    def synchronize_inputs(self) -> None:
        """A device does its work in order, so there is nothing to wait for."""

    def synchronize_outputs(self) -> None:
        for value in self._outputs.values():
            if isinstance(value._held, Tensor):
                value._held.wait()


def _fits(result: Any, earlier: OrtValue | None) -> bool:
    """As in ONNX Runtime, a run overwrites the value that the run before it made, until it is bound anew."""
    return bool(earlier and earlier.is_tensor() and earlier._held.shape == getattr(result, "shape", None))


def on_host(result: Any, copy: bool = False) -> Any:
    if isinstance(result, list):
        return [on_host(item, copy) for item in result]
    if isinstance(result, Tensor):
        return result.numpy()
    return result.copy() if copy and result is not None else result
