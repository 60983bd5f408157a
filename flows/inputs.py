"""Finding a study's inputs, on disk or on the hub, and hashing them."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mlipflow.data import hub
from mlipflow.data.discover import discover
from mlipflow.errors import UserError
from mlipflow.files import hash_path, hash_value
from mlipflow.models.folder import ABOUT, FINGERPRINTS, MATGL_FILES, check_folder
from mlipflow.steps.protocol import Step
from mlipflow.study import BaseStudy, Selection
from mlipflow.tasks import cached
from mlipflow.tasks.keys import key_of

DATA_KEYS = ("data", "val_data", "test_data", "other_data", "replay_data")
REFERENCE_FILTERS: dict[bool, dict[str, Any]] = {
    False: {"element": "Li", "max_atoms": 64, "limit": 1200},
    True: {"limit": 5000},
}


@dataclass
class Inputs:
    study: BaseStudy  # with the hub's filters and revision written in
    data: dict[str, list[str]]
    atom_energies: str | None
    foundation: str | None = None  # its folder, if any case needs it
    foundation_hash: str | None = None
    hashes: dict[str, str] = field(default_factory=dict)


def fetch_inputs(study: BaseStudy) -> Inputs:
    data = {key: names for key in DATA_KEYS if (names := getattr(study, key, []))}
    inputs = Inputs(study.model_copy(), data, getattr(study, "atom_energies", None))
    _hash_files(inputs)  # before any download, so that a wrong path is reported at once
    if "foundation" in getattr(study, "model", ["foundation"]):
        _find_foundation(inputs)
    if not study.data:
        _fetch_data(inputs)
        _hash_files(inputs)
    return inputs


def _find_foundation(inputs: Inputs) -> None:
    name = inputs.study.foundation
    folder = Path(name)
    if not folder.is_absolute() and hub.is_hub_name(name):
        step = Step("prefetch", f"prefetch {name}", key_of("prefetch", foundation=name), {"foundation": name})
        inputs.study.foundation, folder = cached.run(cached.prefetch, step)["pinned"], step.folder
    elif not folder.is_dir():
        raise UserError(f"There is no folder {name}. Give --foundation a MatGL model's folder, or a name on the hub.")
    check_folder(folder)
    files = {name: hash_path(folder / name) for name in (*MATGL_FILES, ABOUT, FINGERPRINTS) if (folder / name).exists()}
    inputs.foundation, inputs.foundation_hash = str(folder), hash_value(files)
    inputs.hashes[inputs.study.foundation] = inputs.foundation_hash


def _fetch_data(inputs: Inputs) -> None:
    study = inputs.study
    for key, value in REFERENCE_FILTERS[study.formation].items():
        setattr(study, key, getattr(study, key) or value)
    spec = {"formation": study.formation, "selection": study.only(Selection)}
    step = Step("prefetch", "prefetch the reference data", key_of("prefetch", **spec), spec)
    if cached.run(cached.prefetch, step)["other"]:
        inputs.data.setdefault("other_data", [str(step.folder / "other.jsonl.gz")])
    inputs.data["data"] = [str(step.folder / "pool.jsonl.gz")]
    if not study.formation:
        inputs.atom_energies = inputs.atom_energies or str(step.folder / "atoms.jsonl")


def _hash_files(inputs: Inputs) -> None:
    named = inputs.data | {"atoms": [inputs.atom_energies] if inputs.atom_energies else []}
    for key, names in named.items():
        for item in discover(names, labelled=key != "replay_data"):
            if str(item.path) not in inputs.hashes:
                each = [hash_path(file) for file in item.files()]
                inputs.hashes[str(item.path)] = each[0] if len(each) == 1 else hash_value(each)
