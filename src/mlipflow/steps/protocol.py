"""How the driver and a step talk: through small files in the step's folder. Nothing here imports torch or Prefect."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock

from mlipflow import turns
from mlipflow.files import hash_path, home, read_json, write_json

SPEC, DONE, ERROR, PROGRESS, LOG = "spec.json", "done.json", "error.json", "progress.json", "log.txt"
CHECKPOINT = "checkpoint.pt"
ENDED = "mlipflow-step-ended"  # begins the line by which a process gives a step's name and status
FAILED, REFUSED = 1, 3  # statuses: by an unforeseen error, and by one that the user can mend
Result = dict[str, Any]


@dataclass(frozen=True)
class Step:
    kind: str
    label: str  # for people
    key: str  # of all that decides the result
    spec: dict[str, Any] = field(default_factory=dict)  # where to find it

    @property
    def name(self) -> str:
        return f"{self.kind}-{self.key[:20]}"

    @property
    def folder(self) -> Path:
        return folder_of(self.name)


def folder_of(name: str) -> Path:
    return home() / "steps" / name


def finish(folder: Path, result: Result, rests_on: Path | None = None) -> None:
    """Mark a step as done. It stays so while its files are there, and the folder that it `rests_on` is unchanged."""
    outputs = (
        path for path in folder.rglob("*") if path.is_file() and path.name not in (SPEC, DONE, ERROR, PROGRESS, LOG)
    )
    sizes = {str(path.relative_to(folder)): path.stat().st_size for path in outputs}
    hashes = {str(rests_on.relative_to(folder.parent)): hash_path(rests_on)} if rests_on else {}
    write_json(folder / DONE, {"result": result, "sizes": sizes, "hashes": hashes})


def result_of(folder: Path) -> Result | None:
    try:
        done = read_json(folder / DONE)
        whole = all((folder / name).stat().st_size == size for name, size in done["sizes"].items())
        whole &= all(hash_path(folder.parent / name) == digest for name, digest in done["hashes"].items())
    except (OSError, ValueError):
        return None
    return done["result"] if whole else None


def lock_file(folder: Path, holder: str) -> Path:
    folder.parent.mkdir(parents=True, exist_ok=True)
    return folder.with_name(f".{folder.name}.{holder}.lock")


@contextmanager
def working_on(folder: Path) -> Iterator[None]:
    """Wait until no other process writes there, as one of a lost job still may."""
    lock = FileLock(lock_file(folder, "worker"))
    with turns.waiting():
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


class Reporter:
    """Tells the driver how far a step is, about once a second."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._last = folder, 0.0
        self._first: tuple[str, float, float] = ("", 0.0, 0.0)

    def __call__(self, phase: str, share: float = 0.0, detail: str = "") -> None:
        now = time.monotonic()
        if phase != self._first[0]:
            self._first = (phase, share, now)
        elif now - self._last < 1:
            return
        _, first, since = self._first
        left = (now - since) * (1 - share) / (share - first) if share > first else None
        write_json(self.folder / PROGRESS, {"text": f"{phase} {detail}".strip(), "share": share, "seconds_left": left})
        self._last = now
