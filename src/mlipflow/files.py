"""Hashes of content, and writes that a kill can't leave half done."""

import hashlib
import json
import os
import uuid
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mlipflow.errors import UserError


def home() -> Path:
    """The folder for downloads and cached results."""
    return Path(os.environ.get("MLIPFLOW_HOME") or "~/.cache/mlipflow").expanduser().absolute()


def hash_value(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()


def hash_path(path: Path) -> str:
    """SHA-256 of a file, or of the names and contents of a folder's files."""
    if path.is_dir():
        return hash_value({str(p.relative_to(path)): hash_path(p) for p in path.rglob("*") if p.is_file()})
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_damaged_archive(path: Path) -> bool:
    """Whether a zip file, as torch saves them, fails its own checksums. torch doesn't look at them."""
    with path.open("rb") as file:
        if file.read(2) != b"PK" and not zipfile.is_zipfile(path):
            return False
    try:
        with zipfile.ZipFile(path) as archive:
            for member in archive.infolist():
                if member.CRC:  # torch can be told to write none
                    archive.read(member)
    except Exception:  # zipfile has several kinds
        return True
    return False


@contextmanager
def as_hashed(paths: Sequence[Path], same_hashes: Callable[[], bool], name: str) -> Iterator[None]:
    """For a block that reads files which were hashed earlier. It raises unless what is read is what was hashed."""

    def stamps() -> list[tuple[int, ...]]:
        return [(each.st_ino, each.st_size, each.st_mtime_ns, each.st_ctime_ns) for each in map(Path.stat, paths)]

    changed = UserError(f"{name} changed while the study was running. Run it again once the files stay as they are.")
    before = stamps()
    if not same_hashes():
        raise changed
    try:
        yield
    finally:
        if stamps() != before:
            raise changed


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary name that becomes `path` once the block has succeeded."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    with replacing(path) as temporary:
        temporary.write_text(json.dumps(value, indent=1, allow_nan=False) + "\n", encoding="utf-8")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())
