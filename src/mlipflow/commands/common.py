"""What the commands without a flow share."""

import os
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from mlipflow import hub
from mlipflow.data.discover import discover
from mlipflow.data.readers import Given, are_paths
from mlipflow.errors import UserError
from mlipflow.models.ase_predictor import AsePredictor
from mlipflow.models.folder import check_folder
from mlipflow.models.predictor import Predictor
from mlipflow.study import Computing, Settings
from mlipflow.study_file import validated

T = TypeVar("T")
AnyModel = Any  # a model's folder, its name on the hub, an ASE calculator, or a `Predictor`


def settings_of(kinds: Sequence[type[Settings]], values: dict[str, Any]) -> list[Any]:
    """One of each kind of settings, from the keywords of a Python call."""
    whole: Settings = validated(type("Options", tuple(kinds), {}), values, "The options")
    return [kind(**whole.only(kind)) for kind in kinds]


def given_structures(structures: Any, labelled: bool = True) -> Given:
    """Paths or ASE's `Atoms`, one or several, as a list. A wrong path is reported here, before torch is loaded."""
    single = isinstance(structures, str | os.PathLike) or hasattr(structures, "get_positions")
    given = [
        os.fspath(each) if isinstance(each, os.PathLike) else each for each in ([structures] if single else structures)
    ]
    if not given:
        raise UserError("Name at least one file, folder or pattern.")
    if are_paths(given):
        discover(given, labelled)
    elif not all(hasattr(each, "get_positions") for each in given):
        raise UserError("Give either paths or ASE's Atoms, and not both.")
    return given


def folder_of(model: AnyModel) -> Path | None:
    """Of a model that has one. One on the hub is downloaded."""
    if not isinstance(model, str | os.PathLike):
        return getattr(model, "folder", None)  # as `mlipflow.Calculator` has
    folder, name = Path(model).expanduser(), os.fspath(model)
    if not folder.exists():
        if not hub.is_hub_name(name) or (folder.parent != Path() and folder.parent.exists()):
            raise UserError(f"There is no folder {name}. Give a MatGL model's folder, or a name on the hub.")
        folder = hub.model_snapshot(name)[1]
    check_folder(folder)
    return folder


def predictor_of(model: AnyModel, computing: Computing) -> Predictor:
    if isinstance(model, Predictor):
        return model
    if isinstance(inner := getattr(model, "model", None), Predictor):
        return inner
    if hasattr(model, "get_potential_energy"):
        return AsePredictor(model)
    if not (folder := folder_of(model)):
        raise UserError(f"{model!r} is no model. Give a folder, a name on the hub or an ASE calculator.")
    from mlipflow.families import family_of
    from mlipflow.models.device import Hardware, choose_device, keep_freed_memory

    keep_freed_memory()
    return family_of(folder, Hardware(choose_device(computing.accelerator), computing.float_bits)).open(folder)


def name_of(model: AnyModel) -> str:
    return os.fspath(model) if isinstance(model, str | os.PathLike) else type(model).__name__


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
