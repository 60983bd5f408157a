"""What the commands without a flow share."""

import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from mlipflow.data import hub
from mlipflow.errors import UserError
from mlipflow.models.folder import check_folder
from mlipflow.study import Computing

if TYPE_CHECKING:
    from mlipflow.models.model import Model

T = TypeVar("T")


def model_folder(name: str) -> Path:
    folder = Path(name).expanduser()
    if not folder.exists():
        if not hub.is_hub_name(name) or (folder.parent != Path() and folder.parent.exists()):
            raise UserError(f"There is no folder {name}. Give a MatGL model's folder, or a name on the hub.")
        folder = hub.model_snapshot(name)[1]
    check_folder(folder)
    return folder


def open_model(folder: Path, computing: Computing) -> "Model":
    from mlipflow.steps.runtime import Runtime

    return Runtime.start(computing.accelerator, computing.float_bits).load(folder, frozen=True)


def need_paths(paths: Sequence[str]) -> None:
    if not paths:
        raise UserError("Name at least one file, folder or pattern.")


def need_new_file(path: Path, suffixes: Sequence[str]) -> None:
    if not path.name.lower().endswith(tuple(suffixes)):
        raise UserError(f"The name {path} must end in one of {', '.join(suffixes)}.")
    if path.exists():
        raise UserError(f"{path} exists, and would be lost. Remove it, or choose another name.")


def warn(message: str) -> None:
    print(message, file=sys.stderr)


def counted(items: Iterable[T], total: int | None = None) -> Iterator[T]:
    """Say every ten seconds how far the work is."""
    start = last = time.monotonic()
    for done, item in enumerate(items, 1):
        yield item
        if (now := time.monotonic()) - last > 10:
            last, left = now, f" of {total:,}, {(now - start) * (total - done) / done:.0f} s left" if total else ""
            warn(f"{done:,} structures{left}")
