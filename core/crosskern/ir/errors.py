"""The errors that crosskern raises."""

from collections.abc import Iterator
from contextlib import contextmanager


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


@contextmanager
def blamed_on(culprit: str) -> Iterator[None]:
    """Begin the message of any error raised inside with the operator or node at fault."""
    try:
        yield
    except Error as error:
        if not str(error).startswith(f"{culprit}: "):
            error.args = (f"{culprit}: {error}",)
        raise
