"""The one preparation step: read, check and split the data, and do the zero-shot cases."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from mlipflow.data.collect import Collection, refuse_faults
from mlipflow.data.dataset import Dataset
from mlipflow.data.fingerprints import fingerprints
from mlipflow.data.frame import Frame
from mlipflow.data.predictions import Predictions
from mlipflow.data.sides import OTHER, REPLAY
from mlipflow.data.theory import level_of_theory
from mlipflow.errors import UserError
from mlipflow.evaluation.label_check import check_labels
from mlipflow.evaluation.physics import physical_checks
from mlipflow.files import write_json
from mlipflow.models.folder import seen_structures
from mlipflow.models.io import save_model
from mlipflow.models.model import FORMATION, Model
from mlipflow.models.references import fit_shift, roughness, with_atom_energies
from mlipflow.steps.gather import Gathered, atom_energies, divide, gather
from mlipflow.steps.prepared import SIDES, Prepared
from mlipflow.steps.protocol import Reporter, finish
from mlipflow.steps.runtime import Runtime
from mlipflow.study import Reading


def run(folder: Path, spec: dict[str, Any]) -> None:
    report, runtime = Reporter(folder), Runtime.start(spec["accelerator"], spec["float_bits"], spec["threads"])
    foundation = _foundation(runtime, spec) if spec["foundation"] else None
    seen = seen_structures(Path(spec["foundation"])) if foundation else np.empty(0, np.uint64)
    report("reading the data")
    gathered = gather(spec)
    energies = {} if spec["formation"] else atom_energies(gathered, spec)
    if foundation:
        # Kept by structure, since checking and splitting may leave frames out.
        everything = gathered.data
        predicted = foundation.predict(_reported(everything, report))
        if spec["label_check"]:
            _check(gathered, predicted, spec)
    report("splitting")
    prepared = divide(gathered, spec, seen)
    prepared.save(folder)
    write_json(folder / "left-out.json", [asdict(entry) for entry in gathered.left_out])

    train, own = prepared.take("train"), prepared.data.take(prepared.training(None, 0))
    result: dict[str, Any] = {
        "split": {name: len(prepared.indices(name)) for name in SIDES},
        "notes": gathered.notes,
        "atom_energies": energies,
        "level_of_theory": level_of_theory(own.sources),
        "unseen_elements": [element for element in prepared.take("test").elements if element not in train.elements],
        "zero_shot": [],
        "checks": None,
    }
    if foundation:
        order = np.argsort(everything.rows["geometry"])
        rows = order[np.searchsorted(everything.rows["geometry"], prepared.data.rows["geometry"], sorter=order)]
        result["zero_shot"] = _zero_shot(folder, prepared, foundation, predicted.take(everything, rows), energies, seen)
        if not spec["formation"]:
            report("physical checks")
            result["checks"] = physical_checks(foundation, prepared.take("test"), spec["md_temperature"])
    finish(folder, result | {"runtime": runtime.record(foundation)})


def _foundation(runtime: Runtime, spec: dict[str, Any]) -> Model:
    model = runtime.load(Path(spec["foundation"]), frozen=True)
    if model.network.per_atom or (model.formation and not spec["formation"]):
        raise UserError(f"{spec['foundation']} predicts a property, not forces. The foundation must be a potential.")
    return replace(model, about=model.about | {"target": FORMATION}) if spec["formation"] else model


def _reported(data: Dataset, report: Reporter) -> Iterator[Frame]:
    for k, frame in enumerate(data):
        report("zero-shot", k / len(data))
        yield frame


def _check(gathered: Gathered, predicted: Predictions, spec: dict[str, Any]) -> None:
    causes, wild = list[str](), dict[int, str]()
    # Nothing learns from the other chemistry, whose forces show forgetting even at another level of theory.
    for chosen in (~np.isin(gathered.role, (OTHER, REPLAY)), gathered.role == OTHER):
        if len(rows := np.flatnonzero(chosen)):
            findings = check_labels(gathered.data.take(rows), predicted.take(gathered.data, rows))
            causes += findings.causes
            wild |= {int(rows[k]): reason for k, reason in findings.wild.items()}
    if spec["from_hub"]:  # nothing that the user could mend, and the reference study kept every structure
        gathered.notes += causes + [f"{gathered.data[k].where}: {reason}" for k, reason in wild.items()]
        return
    try:
        if causes:
            raise UserError("\n".join(causes))
        gathered.drop(wild, fault=True)
        refuse_faults(Collection(gathered.data, [], gathered.left_out), [], Reading(**spec["reading"]))
    except UserError as error:
        raise UserError(f"{error}\nIf the labels are right as they are, pass --no-label-check.") from error


def _zero_shot(
    folder: Path, prepared: Prepared, model: Model, predicted: Predictions, energies: dict[str, float], seen: np.ndarray
) -> list[str]:
    """Save the foundation and its predictions under each set of references; returns their names."""
    data, train = prepared.data, prepared.indices("train")

    def under(references: np.ndarray) -> Predictions:
        return predicted._replace(energy=predicted.energy + data.composition @ (references - model.references))

    prior = with_atom_energies(model.references, energies)
    choices = {} if model.formation else {"foundation": model.references} | ({"atoms": prior} if energies else {})
    if data.has("energy")[train].any():
        hint = roughness(model.references, energies)
        choices["fitted"] = prior + fit_shift(data.take(train), under(prior).energy[train], hint=hint)
    for name, references in choices.items():
        about, known = model.about, seen
        if name == "fitted":
            about = about | {"elements": data.take(train).elements}
            known = np.concatenate([seen, fingerprints(data.take(train))])
        save_model(Model(model.network, references, about), folder / name / "model", known)
        for side, indices in prepared.scored(train, model.formation).items():
            under(references).take(data, indices).save(folder / name / f"{side}.npz")
    return list(choices)
