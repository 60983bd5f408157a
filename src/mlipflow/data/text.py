"""Opening text files, compressed or not."""

from collections.abc import Iterator
from pathlib import Path
from typing import IO

from xopen import xopen

from mlipflow import limits
from mlipflow.errors import UserError

COMPRESSED = (".gz", ".bz2", ".xz")


def open_text(path: Path) -> IO[str]:
    return xopen(path, "rt", encoding="utf-8-sig", threads=0)


def lines_of(path: Path) -> Iterator[str]:
    with open_text(path) as file:
        while line := file.readline(limits.BYTES_PER_RECORD):
            if len(line) == limits.BYTES_PER_RECORD:
                raise UserError(f"{path} has a line of over {limits.BYTES_PER_RECORD:,} bytes. Save a record a line.")
            yield line


def head(path: Path, size: int = 65_536) -> bytes:
    """The start of a file, to tell its format by; empty if it can't be read."""
    try:
        with xopen(path, "rb", threads=0) as file:
            return file.read(size)
    except (OSError, EOFError):
        return b""


def plain_name(path: Path) -> str:
    return (path.stem if path.suffix.lower() in COMPRESSED else path.name).lower()
