"""Opening data files, compressed or not."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from shutil import copyfileobj
from tempfile import TemporaryDirectory
from typing import IO, Any

from xopen import xopen

from mlipflow import limits
from mlipflow.errors import UserError

COMPRESSED = (".gz", ".bz2", ".xz", ".zst")


class _Bounded(io.RawIOBase):
    """Refuses a small file that expands to an enormous one."""

    def __init__(self, path: Path, packed: IO[bytes], plain: IO[bytes]) -> None:
        self.path, self.packed, self.plain, self.given = path, packed, plain, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        chunk = self.plain.read1(len(buffer))  # type: ignore[attr-defined]
        buffer[: len(chunk)] = chunk
        self.given += len(chunk)
        if self.given > limits.ALWAYS_EXPANDED and self.given > limits.EXPANSION * self.packed.tell():
            raise UserError(
                f"{self.path} expands to over {limits.EXPANSION} times its size, which is the limit. If it does hold "
                "data, decompress it."
            )
        return len(chunk)


@contextmanager
def open_bytes(path: Path) -> Iterator[io.BufferedReader]:
    with path.open("rb") as packed, xopen(packed, "rb", threads=0) as plain:
        yield io.BufferedReader(_Bounded(path, packed, plain), 65_536)


def lines_of(path: Path) -> Iterator[str]:
    with open_bytes(path) as stream, io.TextIOWrapper(stream, encoding="utf-8-sig") as file:
        yield from _lines(file, path)


def lines_of_log(path: Path) -> Iterator[str]:
    """A program's output. What is read of it is ASCII, and the rest may be in any encoding."""
    with open_bytes(path) as stream, io.TextIOWrapper(stream, encoding="ascii", errors="ignore") as file:
        yield from _lines(file, path)


def _lines(file: IO[str], path: Path) -> Iterator[str]:
    while line := file.readline(limits.BYTES_PER_RECORD):
        if len(line) == limits.BYTES_PER_RECORD:
            raise UserError(f"{path} has a line of over {limits.BYTES_PER_RECORD:,} bytes. Save a record a line.")
        yield line


@contextmanager
def seekable(path: Path) -> Iterator[Path]:
    """For a library that must have a plain file."""
    if path.suffix.lower() not in COMPRESSED:
        yield path
        return
    with TemporaryDirectory() as folder:
        plain = Path(folder, path.stem)
        with open_bytes(path) as packed, plain.open("wb") as file:
            copyfileobj(packed, file)
        yield plain


def head(path: Path, size: int = 65_536) -> bytes:
    """The start of a file, to tell its format by; as much as can be read."""
    start = b""
    with suppress(Exception), open_bytes(path) as file:  # each kind of compression has its own errors
        while len(start) < size and (chunk := file.read1(min(size - len(start), 8192))):
            start += chunk
    return start


def plain_name(path: Path) -> str:
    return (path.stem if path.suffix.lower() in COMPRESSED else path.name).lower()
