"""Finding a study's inputs, on disk or on the hub, and hashing them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mlipflow import hub
from mlipflow.data.discover import digests
from mlipflow.data.roles import Role
from mlipflow.errors import UserError
from mlipflow.flows.previous import Previous, open_previous
from mlipflow.models.folder import check_folder, model_digest
from mlipflow.records import Stored
from mlipflow.report.lineage import Stage, lineage_of
from mlipflow.steps.fetch import FetchData, FetchModel
from mlipflow.steps.read import Files
from mlipflow.steps.step import Cache
from mlipflow.study import BaseStudy, Selection
from mlipflow.targets import FORMATION_ENERGY, POTENTIAL, Target
from mlipflow.tasks.cached import in_the_driver

REFERENCE_FILTERS: dict[Target, dict[str, Any]] = {
    POTENTIAL: {"element": "Li", "max_atoms": 64, "limit": 1200},
    FORMATION_ENERGY: {"limit": 5000},
}


@dataclass(frozen=True)
class Inputs:
    study: BaseStudy  # with the hub's filters and revision written in
    files: Files
    digests: dict[str, str]  # of those files
    foundation: Stored | None  # if any case needs it
    foundation_lineage: list[Stage]
    previous: Previous | None


def fetch_inputs(given: BaseStudy, cache: Cache) -> Inputs:
    study, foundation, lineage = given.model_copy(), None, list[Stage]()
    previous = open_previous(Path(study.previous), study) if study.previous else None
    files = Files(
        by_role={role.setting: names for role in Role if (names := getattr(study, role.setting, []))},
        atom_energies=getattr(study, "atom_energies", None),
        earlier=previous.sets if previous else None,
    )
    found = files.find()  # before any download, so that a wrong path is reported at once
    if "foundation" in getattr(study, "model", ["foundation"]):
        foundation, lineage = _foundation(study, cache)
    if not study.data:
        files = _with_reference_data(files, study, cache)
        found = files.find()
    return Inputs(study, files, digests(found), foundation, lineage, previous)


def _foundation(study: BaseStudy, cache: Cache) -> tuple[Stored, list[Stage]]:
    folder = Path(study.foundation)
    name = folder.resolve().name
    if not folder.is_absolute() and hub.is_hub_name(study.foundation):
        fetched = in_the_driver(FetchModel(name=study.foundation), cache, f"prefetch {study.foundation}")
        folder, name = fetched.folder, fetched.result.name
        study.foundation = name
    elif not folder.is_dir():
        raise UserError(f"There is no folder {folder}. Give --foundation a MatGL model's folder, or a name on the hub.")
    check_folder(folder)
    return Stored(path=str(folder), digest=model_digest(folder)), lineage_of(folder, name)


def _with_reference_data(files: Files, study: BaseStudy, cache: Cache) -> Files:
    for key, value in REFERENCE_FILTERS[study.learns].items():
        setattr(study, key, getattr(study, key) or value)
    step = FetchData(target=study.learns, selection=Selection(**study.only(Selection)))
    folder = in_the_driver(step, cache, "prefetch the reference data").folder
    pool, other, atoms = (folder / name for name in ("pool.jsonl.gz", "other.jsonl.gz", "atoms.jsonl"))
    by_role = ({Role.OTHER_DATA.setting: [str(other)]} if other.exists() else {}) | files.by_role
    return Files(
        by_role=by_role | {Role.DATA.setting: [str(pool)]},
        atom_energies=files.atom_energies or (str(atoms) if atoms.exists() else None),
        earlier=files.earlier,
    )
