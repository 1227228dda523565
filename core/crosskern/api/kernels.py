"""`kernel`: a Python function that runs once for each point of a grid, on any backend."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from types import FunctionType
from typing import Annotated, Any

import numpy as np

from .. import lang
from ..definitions.builder import emit, require_fits
from ..definitions.operator import Operator
from ..definitions.parameters import AS_GIVEN, Takes, as_sizes, exceeds, is_free
from ..ir.code import Custom
from ..ir.dtypes import ALL, BOOL, FLOAT32, FLOAT64, INT32, DType, is_coded
from ..ir.errors import InvalidArgument, Unsupported, blamed_on
from ..ir.sizes import Shape, Size, Symbolic, agree, fits, key, product
from ..ir.spec import Spec
from ..ir.views import View
from ..language import source
from ..language.capture import Capture
from ..language.custom import ArrayType, Compiled, Variant, compiled
from ..language.numbers import LITERALS, mapped, type_of, widened
from ..language.source import Routine
from ..runtime.executor import Executor
from ..runtime.stages import Dimensions
from ..runtime.target import Target
from ..runtime.values import Value
from .calls import cached, eager_operands
from .tensor import wrap
from .tracing import active

MOST_THREADS = 256  # in a workgroup
_MOST_VARIANTS = 256  # that a kernel stays compiled for
_LARGEST = 2**31 - 1
_RESERVED = ("out", "grid", "workgroup", "backend")


class Kernel:
    """From `crosskern.kernel`. It pickles with its source, and with the values that it takes from outside."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not isinstance(function, FunctionType):
            raise InvalidArgument(f"function is {function!r}; expected a plain Python function")
        self.__name__, self.__doc__ = function.__name__, function.__doc__
        parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
        for parameter in parameters:
            if parameter.kind == parameter.VAR_KEYWORD or (
                parameter.kind == parameter.KEYWORD_ONLY and parameter.name in _RESERVED
            ):
                raise InvalidArgument(
                    f"{self.__name__} takes {parameter}; expected named keywords, and none of {_RESERVED}"
                )
            if parameter.kind != parameter.KEYWORD_ONLY and _is_const(parameter.annotation):
                raise InvalidArgument(f"{parameter.name} is a positional Const; expected it after a `*`")
        self._arrays = [p.name for p in parameters if p.kind < p.VAR_POSITIONAL]
        self._constants = {p.name for p in parameters if _is_const(p.annotation)}
        # The text is read now, while it is the function's own. What it names is read at the first call.
        self._uncaptured: tuple[FunctionType, Routine] | None = function, source.read(function)
        self._capture, self._variants = Capture(), dict[object, Compiled]()

    @property
    def _routine(self) -> Routine:
        with source.lock:
            if self._uncaptured:
                self._captured, self._uncaptured = self._capture.kernel(*self._uncaptured), None
        return self._captured

    def __getstate__(self) -> dict[str, Any]:
        capture = self._capture.copy()
        routine = capture.kernel(*self._uncaptured) if self._uncaptured else self._captured
        return vars(self) | {
            "_uncaptured": None,
            "_captured": routine,
            "_capture": capture.copy(),
            "_variants": {},
        }

    def __repr__(self) -> str:
        return f"<kernel {self.__name__}>"

    def __call__(
        self,
        /,
        *inputs: Any,
        out: Spec | Sequence[Spec] | None = None,
        grid: int | Sequence[int] | None = None,
        workgroup: int | Sequence[int] | None = None,
        backend: str | None = None,
        **keywords: Any,
    ) -> Any:
        """Run one thread for each point of `grid`, and return the outputs, which start as zeros."""
        with blamed_on(self.__name__):
            launch = self._launch(len(inputs), out, grid, workgroup, keywords)
            inputs = tuple(_input(f"input {number}", value) for number, value in enumerate(inputs))
            if tracer := active.get():
                arguments = {"inputs": inputs, "launch": launch} if inputs else {"launch": launch}
                results = tracer.call(_LAUNCH if inputs else _LAUNCH_ALONE, arguments, backend, self.__name__)
            else:
                results = _run(launch, inputs, backend)
        return results[0] if isinstance(out, Spec) else results

    def _launch(self, inputs: int, out: Any, grid: Any, workgroup: Any, keywords: dict[str, Any]) -> _Launch:
        specs = [out] if isinstance(out, Spec) else out
        if not (isinstance(specs, tuple | list) and specs and all(isinstance(spec, Spec) for spec in specs)):
            raise InvalidArgument(f"out is {out!r}; expected a crosskern.Spec, or a tuple of them")
        outputs = tuple((_sizes("out's shape", spec.shape), spec.dtype) for spec in specs)
        grid = outputs[0][0] if grid is None else _sizes("grid", grid)
        signature = self._routine.signature
        if name := next((name for name in keywords if name in self._arrays), None):
            raise InvalidArgument(
                f"{name} is given by name, but is positional and so an array; "
                "expected an input by position, or a scalar whose parameter comes after a `*`"
            )
        try:
            bound = signature.bind(*range(inputs + len(outputs)), **keywords)
        except TypeError as error:
            raise InvalidArgument(
                f"it gets {inputs} inputs and {len(outputs)} outputs: {error}; the parameters are {signature}"
            ) from None
        bound.apply_defaults()
        given = {n: bound.arguments[n] for n, p in signature.parameters.items() if p.kind == p.KEYWORD_ONLY}
        scalars = {name: _scalar(name, value) for name, value in given.items() if name not in self._constants}
        passed = self._fixed({name: keywords[name] for name in self._constants.intersection(keywords)})
        return _Launch(
            self,
            outputs,
            grid,
            None if workgroup is None else _workgroup(workgroup, grid),
            tuple((name, dtype) for name, (dtype, _) in scalars.items()),
            tuple(word for _, words in scalars.values() for word in words),
            tuple(
                (name, passed.get(name, value)) for name, value in given.items() if name in self._constants
            ),
        )

    def _fixed(self, constants: dict[str, Any]) -> dict[str, Any]:
        def plain(leaf: Any) -> Any:
            return int(leaf) if isinstance(leaf, Symbolic | np.signedinteger) else leaf

        return constants and self._capture.constants({n: mapped(plain, v) for n, v in constants.items()})

    def _compiled(self, variant: Variant) -> Compiled:
        with source.lock:
            if (name := repr(variant)) not in self._variants:
                kept = list(self._variants.items())[-_MOST_VARIANTS + 1 :]
                self._variants = dict([*kept, (name, compiled(self._routine, variant))])
            return self._variants[name]


def kernel(function: Callable[..., Any]) -> Kernel:
    """Make a kernel of a function. Its positional parameters are the input arrays, then the outputs.

    Its keyword-only parameters are scalars, which are fixed at compile time if annotated `lang.Const`.
    """
    with blamed_on("kernel"):
        return Kernel(function)


def _is_const(annotation: Any) -> bool:
    return annotation is lang.Const or (isinstance(annotation, str) and annotation.split(".")[-1] == "Const")


def _sizes(name: str, given: Any) -> Shape:
    try:
        sizes = as_sizes(given)
    except TypeError:
        sizes = (-1,)
    if any(size < 0 for size in sizes):
        raise InvalidArgument(f"{name} is {given!r}; expected sizes of 0 or more")
    return sizes


def _workgroup(given: Any, grid: Shape) -> tuple[int, ...]:
    sides = tuple(map(int, _sizes("workgroup", given)))
    if len(sides) != len(grid) or not 1 <= math.prod(sides) <= MOST_THREADS:
        raise InvalidArgument(
            f"workgroup is {sides}; expected {len(grid)} sizes, of 1 to {MOST_THREADS} threads in all"
        )
    if not all(agree(size % side, 0) for size, side in zip(grid, sides, strict=True)):
        raise InvalidArgument(
            f"grid is {grid}; expected multiples of the workgroup's {sides}, so round it up"
        )
    return sides


def _input(name: str, value: Any) -> Any:
    """A Python number, or a free size, is an array of no axes."""
    value = int(value) if isinstance(value, Symbolic) else value
    if type(value) not in LITERALS:
        return value
    _scalar(name, value)  # which refuses what does not fit
    return np.array(value, type_of(value))


def _scalar(name: str, value: Any) -> tuple[DType, list[Size]]:
    """Its type, and its bits as int32 words."""
    if is_free(value) and fits(value, 32):
        return INT32, [value]
    if isinstance(value, np.ndarray | np.generic) and not value.ndim and value.dtype.kind in "biuf":
        dtype = FLOAT32 if value.dtype.kind == "f" else widened(value.dtype)
    elif isinstance(value, bool | int | float | Symbolic):
        dtype = BOOL if isinstance(value, bool) else FLOAT32 if isinstance(value, float) else INT32
    else:
        raise InvalidArgument(
            f"{name} is {value!r}; expected a number, an array as an input, or a parameter of lang.Const"
        )
    try:
        with np.errstate(over="raise", under="ignore"):
            held = np.array(
                [int(value) if isinstance(value, Symbolic) else value], INT32 if dtype == BOOL else dtype
            )
    except (OverflowError, FloatingPointError):
        raise InvalidArgument(f"{name} is {value!r}, which does not fit {dtype}") from None
    return dtype, held.view(INT32).tolist()


@dataclass(frozen=True)
class _Launch:
    """A call, without its inputs."""

    kernel: Kernel = field(repr=False)
    outputs: tuple[tuple[Shape, DType], ...]
    grid: Shape
    workgroup: tuple[int, ...] | None
    scalars: tuple[tuple[str, DType], ...]
    words: Shape = field(repr=False)  # of those
    constants: tuple[tuple[str, Any], ...]


def _launched(
    *inputs: Annotated[View, Takes(ALL, "apart")], launch: Annotated[_Launch, AS_GIVEN]
) -> tuple[View, ...]:
    outputs = [View.new(shape, dtype) for shape, dtype in launch.outputs]
    for view in (*inputs, *outputs):
        require_fits(view)
        if view.dtype == FLOAT64 or is_coded(view.dtype):
            raise Unsupported(
                f"an array of shape {view.shape} is {view.dtype}, which a kernel lacks; cast it to float32"
            )
        if any(exceeds(size, _LARGEST) for size in (view.buffer.size, *view.shape)):
            raise Unsupported(f"an array has shape {view.shape}; a kernel counts its elements in int32")
    if any(exceeds(size, _LARGEST - MOST_THREADS) for size in (product(launch.grid), *launch.grid)):
        raise Unsupported(f"grid is {launch.grid}; a kernel counts its threads in int32")

    def types(views: Sequence[View]) -> tuple[ArrayType, ...]:
        grid = list(map(key, launch.grid))
        return tuple(ArrayType(view.dtype, view.rank, list(map(key, view.shape)) == grid) for view in views)

    has_workgroup = launch.workgroup is not None
    variant = Variant(
        types(inputs), types(outputs), launch.scalars, launch.constants, len(launch.grid), has_workgroup
    )
    found = launch.kernel._compiled(variant)
    emit(
        Custom(found.code, launch.grid, launch.workgroup, launch.words, found.needs_cleared, found),
        inputs,
        *outputs,
    )
    return tuple(outputs)


def _launched_alone(*, launch: Annotated[_Launch, AS_GIVEN]) -> tuple[View, ...]:
    return _launched(launch=launch)


_LAUNCH, _LAUNCH_ALONE = Operator(_launched), Operator(_launched_alone)


def _run(launch: _Launch, inputs: Sequence[Any], backend: str | None) -> tuple[Any, ...]:
    """Each word of the scalars is the free size of an empty array, so one plan serves all their values."""
    target, values = eager_operands(
        {f"input {number}": value for number, value in enumerate(inputs)}, backend
    )
    count = len(values)

    def trace(views: Sequence[View]) -> dict[str, View]:
        words = tuple(view.shape[1] - 2**31 for view in views[count:])
        arguments = {"inputs": tuple(views[:count])} if count else {}
        operator = _LAUNCH if count else _LAUNCH_ALONE
        results = operator.apply(arguments | {"launch": replace(launch, words=words)}, launch.kernel.__name__)
        return {str(number): view for number, view in enumerate(results)}  # type: ignore[arg-type]

    def generalise(values: Sequence[Value]) -> list[Dimensions]:
        return [value.shape if n < count else (0, str(n)) for n, value in enumerate(values)]

    name = launch.kernel, target, repr(launch), *((value.shape, value.dtype) for value in values)
    executor = cached(name, lambda: Executor(trace, Target(target), generalise))
    carriers = [np.empty((0, word + 2**31), BOOL) for word in launch.words]
    return tuple(map(wrap, executor.run([*values, *carriers]).values()))
