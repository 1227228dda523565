"""ONNX Runtime's exceptions, and which of them stands for each of crosskern's."""

from ..frontends.files import MissingFile, NotAModel
from ..ir import errors
from ..ir.errors import Error


class Fail(Error):
    """A node cannot take what it is given."""


class InvalidArgument(Error):
    """A name, shape, type or index is wrong."""


class NoSuchFile(Error):
    """There is no such model."""


class InvalidProtobuf(Error):
    """The file is not an ONNX model."""


class InvalidGraph(Error):
    """The model breaks ONNX's rules."""


class NotImplemented(Error):
    """crosskern lacks an operator, a type or an option."""


class EPFail(Error):
    """The device is unavailable, or has failed."""


class RuntimeException(Error):
    """Never raised, like the ones below: they are here for programs that catch them."""


class DeviceReset(Error): ...


class EngineError(Error): ...


class ModelLoadCanceled(Error): ...


class ModelLoaded(Error): ...


class ModelRequiresCompilation(Error): ...


class NoModel(Error): ...


class NotFound(Error): ...


# The culprits for which ONNX Runtime blames the arguments: the feeds, Expand, and nodes that look up indices.
_OF_ARGUMENTS = "run:", "Expand node", "Gather node", "GatherND node", "Scatter"


def of_run(error: Error) -> Error:
    is_of_arguments = str(error).startswith(_OF_ARGUMENTS)
    return _translated(error, InvalidArgument if is_of_arguments else Fail)


def of_load(error: Error) -> Error:
    kinds: dict[type, type[Error]] = {MissingFile: NoSuchFile, NotAModel: InvalidProtobuf}
    return _translated(error, kinds.get(type(error), InvalidGraph))


def _translated(error: Error, kind: type[Error]) -> Error:
    if isinstance(error, errors.Unsupported):
        kind = NotImplemented
    elif not isinstance(error, errors.InvalidArgument):
        kind = EPFail
    return kind(str(error))
