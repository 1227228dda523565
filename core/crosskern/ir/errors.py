"""The errors that crosskern raises."""

MOST_SITES = 4096  # a run's fault is `step * MOST_SITES + site`


def printable(text: str) -> str:
    """One line for people, in which no name from a model can steer a terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


class Error(Exception):
    """The base of every crosskern error."""


class _Quoting(Error):
    """Its message may quote a model. Each argument is a line."""

    def __str__(self) -> str:
        return "\n  ".join(printable(str(line)) for line in self.args)


class InvalidArgument(_Quoting, ValueError):
    """An attribute, shape, type, value or file is wrong."""


class Unsupported(_Quoting, NotImplementedError):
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
        if isinstance(error, Error) and not str(error).startswith(prefix := printable(self._prefix)):
            first, *others = error.args or [""]
            error.args = f"{prefix}{first}", *others
