"""The files of an ONNX model: itself, and the external data beside it."""

import hashlib
import io
import os
from pathlib import Path
from typing import Any, BinaryIO

from ..ir import pages
from ..ir.dtypes import UINT8, Array
from ..ir.errors import InvalidArgument

_PIECE = 2**23  # bytes


class MissingFile(InvalidArgument):
    """There is no file at a model's path, or at that of its external data."""


class NotAModel(InvalidArgument):
    """protobuf cannot decode the file."""


class Files:
    def __init__(self, source: object) -> None:
        self._source: Any = source
        if isinstance(source, str | os.PathLike):
            self.path: Path | None = Path(source)
            self.name = repr(os.fspath(source))
        elif isinstance(source, bytes | bytearray | memoryview):
            self.path, self.name = None, "the model"
        else:
            raise TypeError(f"it is a {type(source).__name__}; expected a path, bytes or a ModelProto")

    def open(self, location: str | None = None) -> BinaryIO:
        """The model, or its external data. That may be a link, of which Hugging Face's cache is made."""
        if not self.path:
            return io.BytesIO(self._source)
        if location is None:
            return self.path.open("rb")
        file, folders = (
            (self.path.parent / location).resolve(),
            (self.path.parent, self.path.resolve().parent),
        )
        is_inside = any(file.is_relative_to(folder.resolve()) for folder in folders)
        if not is_inside or (file.exists() and not file.is_file()):
            raise ValueError(f"its external data, {location!r}, is not a file in the model's folder")
        return file.open("rb")


class Snapshot(Files):
    """Keeps each file as it was when first opened, with its digest. Its copies are set aside on disk."""

    def __init__(self, source: object, most_bytes: int) -> None:
        super().__init__(source)
        self.digests: dict[str | None, str] = {}
        self.is_whole = True  # unless a file was too large to keep
        self._copies: dict[str | None, list[Array]] = {}
        self._room = most_bytes

    def keep(self, location: str | None = None) -> bool:
        """Whether it has a copy now."""
        if location not in self._copies:
            with super().open(location) as file:
                if (size := file.seek(0, os.SEEK_END)) <= self._room:
                    self._copy(location, file, size)
                else:
                    self.is_whole = False
        return location in self._copies

    def open(self, location: str | None = None) -> BinaryIO:
        return (
            io.BufferedReader(_Pieces(self._copies[location]))
            if self.keep(location)
            else super().open(location)
        )

    def _copy(self, location: str | None, file: Any, size: int) -> None:
        digest, pieces = hashlib.sha256(), []
        file.seek(0)
        for start in range(0, size, _PIECE):
            piece = pages.empty([min(_PIECE, size - start)], UINT8)
            piece = pages.original(piece[: file.readinto(piece.data)])
            digest.update(piece.data)
            pages.note_copy(piece)
            pieces.append(piece)
        self._copies[location], self.digests[location] = pieces, digest.hexdigest()
        self._room, self._source = self._room - size, None


class _Pieces(io.RawIOBase):
    """Reads a copy, and lets each piece go back to the disk afterwards."""

    def __init__(self, pieces: list[Array]) -> None:
        self._pieces, self._at = pieces, 0

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = offset + (0, self._at, sum(map(len, self._pieces)))[whence]
        return self._at

    def readinto(self, buffer: Any) -> int:
        number, start = divmod(self._at, _PIECE)
        if number >= len(self._pieces):
            return 0
        part = self._pieces[number][start : start + len(buffer)]
        memoryview(buffer)[: len(part)] = part.data
        pages.note_copy(part)
        self._at += len(part)
        return len(part)

    def close(self) -> None:
        for piece in self._pieces:
            pages.note_copy(piece)
        super().close()
