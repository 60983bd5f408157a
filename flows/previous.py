"""The results of an earlier round, as `--previous` needs them."""

import csv
from dataclasses import dataclass
from pathlib import Path

from mlipflow.data.discover import digests, discover
from mlipflow.data.roles import THREE_SETS
from mlipflow.errors import UserError, listing
from mlipflow.files import read_json
from mlipflow.models.folder import check_folder, model_digest
from mlipflow.records import Stored
from mlipflow.report.lineage import Stage, lineage_of
from mlipflow.report.outcomes import Case
from mlipflow.report.results import FORMAT
from mlipflow.steps.read import EarlierSets
from mlipflow.study import BaseStudy, Reading
from mlipflow.study_file import read_toml


@dataclass(frozen=True)
class Previous:
    case: Case
    model: Stored  # its recommended case's: a refit has seen the test set
    lineage: list[Stage]
    sets: EarlierSets


def open_previous(folder: Path, study: BaseStudy) -> Previous:
    if folder.resolve() == Path(study.outdir).resolve():
        raise UserError(f"This round's results would take the place of those in {folder}. Choose another --outdir.")
    try:
        results = read_json(folder / "results.json")
        if results["format"] > FORMAT:
            raise UserError(f"{folder} was written by a newer mlipflow. Upgrade mlipflow.")
        if results["target"] != study.learns.name:
            raise UserError(
                f"{folder} is a study of a {results['target']}, not of a {study.learns.name}. Give another."
            )
        if not results["best"]:
            raise UserError(f"The study in {folder} made no model. Give --previous a study that did.")
        best, energies = results["cases"][results["best"]["case"]], results["data"]["atom_energies"]
        case = Case(name="previous round", kind="previous", architecture=best["architecture"], n_train=best["n_train"])
        model, inputs = folder / best["model"], results["inputs"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UserError(f"{folder} has no readable results.json. Give --previous a study's output folder.") from error
    check_folder(model)
    if (folder / "sets").is_dir():
        written = {name: str(folder / "sets" / f"{name}.extxyz") for name in THREE_SETS}
        sets = EarlierSets(written=written, reading=Reading(mix_settings=True), atom_energies=energies)
    else:
        sets = _listed_sets(folder, inputs, energies)
    return Previous(case, Stored(path=str(model), digest=model_digest(model)), lineage_of(model, model.name), sets)


def _listed_sets(folder: Path, inputs: dict[str, str], atom_energies: dict[str, float]) -> EarlierSets:
    """Without `sets/`, the frames must come from that study's own files, read as it read them."""
    with (folder / "split.csv").open(encoding="utf-8-sig", newline="") as file:
        paths = list(dict.fromkeys(row["file"] for row in csv.DictReader(file) if row["set"] in THREE_SETS))
    changed = [
        path for path in paths if not Path(path).exists() or digests(discover([path])) != {path: inputs.get(path)}
    ]
    if changed:
        raise UserError(
            f"{folder} has no sets/, and its data has changed or moved since: {listing(changed, 3)}. Restore those "
            "files, and give the new frames in files of their own."
        )
    settings = {key: value for key, value in read_toml(folder / "study.toml").items() if key in Reading.model_fields}
    reading = Reading(**settings | {"group_key": None})
    return EarlierSets(
        written={}, split_csv=str(folder / "split.csv"), listed=paths, reading=reading, atom_energies=atom_energies
    )
