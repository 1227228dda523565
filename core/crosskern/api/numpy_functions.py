"""NumPy's functions compute on the host and give NumPy's results, also for a `Tensor`.

Left alone, `np.mean` and its like would call the tensor's method of that name, and give a tensor.
"""

import sys
from collections.abc import Callable, Collection, Sequence
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import numpy as np

P = ParamSpec("P")
T = TypeVar("T")


class _BareTensor:
    """A tensor without its methods. An array would cost `np.shape` a copy, and let `np.put` write in vain."""

    def __init__(self, tensor: Any) -> None:
        self.tensor = tensor


def _forward(name: str) -> None:
    setattr(_BareTensor, name, property(lambda self: getattr(self.tensor, name)))


for _name in "shape", "dtype", "size", "__hash__":
    _forward(_name)
for _name in "array", "bool", "float", "int", "len", "iter", "getitem", "eq", "ne", "neg":
    _forward(f"__{_name}__")
for _name in "add", "sub", "mul", "truediv", "matmul":
    _forward(f"__{_name}__")
    _forward(f"__r{_name}__")


def hidden_from_masked_arrays(method: Callable[P, T]) -> Callable[P, T]:
    """`np.ma` has no `__array_function__`. It tries the method, and converts only what lacks one."""

    @wraps(method)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> T:
        if sys._getframe(1).f_globals.get("__name__") == "numpy.ma.core":
            raise AttributeError(method.__name__)
        return method(*args, **kwargs)

    return guarded


def call_on_host(
    function: Any, types: Collection[type], args: Sequence[Any], kwargs: dict[str, Any], tensor_type: type
) -> Any:
    """What `__array_function__` does for the class `tensor_type`."""

    def bare(value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(bare, value))
        return _BareTensor(value) if isinstance(value, tensor_type) else value

    # Another library's array gets its turn. Otherwise NumPy must not ask again, for a tensor in a deque, say.
    if all(issubclass(kind, tensor_type | np.ndarray) for kind in types):
        function = getattr(function, "_implementation", function)
    result = function(*map(bare, args), **{name: bare(value) for name, value in kwargs.items()})
    return result.tensor if isinstance(result, _BareTensor) else result
