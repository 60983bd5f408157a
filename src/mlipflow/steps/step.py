"""What a step is, and the one notion of "cached"."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Generic, TypeVar

from filelock import FileLock

from mlipflow import turns
from mlipflow.files import hash_path, hash_value, read_json, write_json
from mlipflow.records import Record, Stored
from mlipflow.steps.protocol import CHECKPOINT, folder_of, lock_file

if TYPE_CHECKING:
    from mlipflow.steps.context import Context

R = TypeVar("R", bound=Record)
DONE = "done.json"


class Nothing(Record):
    """The result of a step that only leaves files."""


class Step(Record, Generic[R]):
    """A subclass's fields are the step's spec: all that decides its result, with what is on disk as `Stored`."""

    kind: ClassVar[str]  # begins its folder's name
    result_type: ClassVar[type[Record]]
    libraries: ClassVar[tuple[str, ...]] = ()  # whose versions decide the result
    also_uses: ClassVar[tuple[str, ...]] = ()  # patterns of the package's files that it uses without importing them

    def run(self, folder: Path, context: "Context") -> R:
        """Leave the step's files in `folder`, which is empty but for a checkpoint."""
        raise NotImplementedError


@dataclass(frozen=True)
class Done(Generic[R]):
    folder: Path
    result: R
    digests: dict[str, str]  # of its files

    def stored(self, name: str = "") -> Stored:
        """One of its files or folders, for another step's spec."""
        inside = {key: digest for key, digest in self.digests.items() if Path(key).is_relative_to(name)}
        relative = {str(Path(key).relative_to(name)): digest for key, digest in inside.items()}
        return Stored(path=str(self.folder / name), digest=hash_value(relative))


class Cache(Record):
    """A step is cached if its folder has a result, and every file that it left still has the same content."""

    code: dict[str, str]  # by kind of step: a hash of its source and its libraries, as the driver found them

    def folder(self, step: Step) -> Path:
        return folder_of(f"{step.kind}-{hash_value([self.code[step.kind], step.content_hash()])[:20]}")

    def find(self, step: Step[R]) -> Done[R] | None:
        folder = self.folder(step)
        try:
            done = read_json(folder / DONE)
            whole = hash_value([done["result"], done["digests"]]) == done["checksum"]
            if whole and all(_digest(folder / name) == digest for name, digest in done["digests"].items()):
                return Done(folder, step.result_type.model_validate(done["result"]), done["digests"])  # type: ignore[arg-type]
        except (OSError, ValueError, KeyError, TypeError):
            pass
        return None

    def obtain(self, step: Step[R], context: "Context") -> Done[R]:
        """Run it here, unless it is cached or another process is just doing it."""
        if done := self.find(step):
            return done
        with _working_on(folder := self.folder(step)):
            if done := self.find(step):
                return done
            _empty(folder)
            result = step.run(folder, context)
            digests = {str(path.relative_to(folder)): _digest(path) for path in folder.rglob("*") if path.is_file()}
            content = {"result": result.model_dump(mode="json"), "digests": digests}
            write_json(folder / DONE, content | {"checksum": hash_value(list(content.values()))})
            return Done(folder, result, digests)


def _digest(path: Path) -> str:
    """A study looks at each step several times, so a file is hashed again only once it has been touched."""
    stat = path.stat()
    return _hash_once(path, stat.st_ino, stat.st_size, stat.st_ctime_ns)


@lru_cache(maxsize=10_000)
def _hash_once(path: Path, *stamp: int) -> str:
    return hash_path(path)


@contextmanager
def _working_on(folder: Path) -> Iterator[None]:
    """The lock is the system's, so it ends with a killed process."""
    lock = FileLock(lock_file(folder, "worker"))
    with turns.waiting():
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _empty(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for path in (path for path in folder.iterdir() if path.name != CHECKPOINT):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
