"""The errors that crosskern raises."""


class Error(Exception):
    """The base of every crosskern error."""


class InvalidArgument(Error, ValueError):
    """An attribute, shape, type, value or file is wrong."""


class Unsupported(Error, NotImplementedError):
    """The request is valid, but crosskern or the chosen backend cannot carry it out."""


class BackendUnavailable(Error):
    """The backend that was asked for cannot run on this machine."""


class DeviceError(Error):
    """The device failed or ran out of memory."""

    @classmethod
    def out_of_memory(cls, backend: str, error: MemoryError) -> "DeviceError":
        return cls(f"{backend}: the host is out of memory: {error}")


class blamed_on:  # a class costs a tenth of what `contextmanager` does, on every call
    """Begin the message of any error raised inside with the operator or node at fault."""

    def __init__(self, culprit: str) -> None:
        self._prefix = f"{culprit}: "

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Error) and not str(error).startswith(self._prefix):
            error.args = (self._prefix + str(error),)
