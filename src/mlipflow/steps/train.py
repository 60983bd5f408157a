"""The step for one trained case: train, save, reload, and predict with what was reloaded."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from mlipflow.data.dataset import Dataset
from mlipflow.data.fingerprints import fingerprints
from mlipflow.errors import UserError
from mlipflow.evaluation.physics import physical_checks
from mlipflow.files import hash_path
from mlipflow.models.device import DTYPES
from mlipflow.models.folder import seen_structures
from mlipflow.models.io import save_model
from mlipflow.models.model import FORMATION
from mlipflow.steps.prepared import Prepared
from mlipflow.steps.protocol import CHECKPOINT, Reporter, finish, result_of, working_on
from mlipflow.steps.runtime import Runtime
from mlipflow.training.case import Case
from mlipflow.training.loop import History
from mlipflow.training.recipes import Recipe, sized


def run(folder: Path, spec: dict[str, Any]) -> None:
    report, runtime = Reporter(folder), Runtime.start(spec["accelerator"], spec["float_bits"], spec["threads"])
    prepared = Prepared.open(Path(spec["prepared"]))
    train = prepared.training(spec["fraction"], spec["seed"])
    # The model has a folder of its own, keyed on training alone, so that another test set doesn't train it again.
    trained = Path(spec["trained"])
    with working_on(trained):
        if (result := result_of(trained)) is None:
            finish(trained, result := _train(trained, spec, prepared, train, runtime, report))

    report("predicting", 1.0)
    model = runtime.load(trained / "model", frozen=True)
    if spec["fraction"] is not None:
        for name, indices in prepared.scored(train, model.formation).items():
            model.predict(prepared.data.take(indices)).save(folder / f"{name}.npz")
    checks = None if model.formation else physical_checks(model, prepared.take("test"), spec["md_temperature"])
    finish(folder, result | {"checks": checks, "model_hash": hash_path(trained / "model")}, rests_on=trained / "model")


def _train(
    folder: Path, spec: dict[str, Any], prepared: Prepared, indices: np.ndarray, runtime: Runtime, report: Reporter
) -> dict[str, Any]:
    train, scratch = prepared.data.take(indices), spec["case_kind"] == "scratch"
    val = None if spec["fraction"] is None else prepared.take("val")
    recipe = sized(Recipe(**spec["recipe"]), train)
    case = Case(train, val, recipe, spec["seed"], prepared.take("replay") if spec["replay"] else None)
    report("starting")
    if spec["architecture"] == "foundation":
        model = case.start(runtime.load(Path(spec["foundation"])), scratch, spec["atom_energies"])
    else:
        model = case.start_property_model(spec["architecture"], DTYPES[runtime.bits], runtime.device)
    model.about = {"target": FORMATION if spec["formation"] else "potential", "elements": train.elements}

    def progress(history: History, epochs: float) -> None:
        loss = history.curve[-1].get("val_loss")
        detail = f"epoch {int(epochs)}/{recipe.epochs}" + (f", validation loss {loss:.4g}" if loss is not None else "")
        report("training", epochs / recipe.epochs, detail)

    folder.mkdir(parents=True, exist_ok=True)
    epochs = None if spec["stop_at"] is None else round(spec["stop_at"] * recipe.epochs)
    history = case.fit(model, folder / CHECKPOINT, progress, epochs)
    if not all(np.isfinite(list(history.curve[0].values()))):
        raise UserError("The starting model's validation loss is not finite. Check the data with `mlipflow inspect`.")
    seen = [fingerprints(part) for part in (train, val, case.replay) if part]
    inherited = [] if scratch else [seen_structures(Path(spec["foundation"]))]
    save_model(model, folder / "model", np.concatenate(seen + inherited))
    (folder / CHECKPOINT).unlink(missing_ok=True)
    return {
        "steps": history.epochs * -(-len(train) // recipe.batch_size),
        "train_seconds": round(history.seconds, 2),
        "epochs": history.epochs,
        "best_epoch": history.best_epoch,
        "stopped": history.stopped,
        "curve": history.curve,
        "recipe": asdict(recipe),
        "elements": train.elements,
        "undetermined_references": _undetermined(train),
        "runtime": runtime.record(model),
    }


def _undetermined(train: Dataset) -> bool:
    """Whether the compositions leave some combination of element references free, as one stoichiometry does."""
    counts = train.composition[np.flatnonzero(train.has("energy"))]
    return bool(np.linalg.matrix_rank((counts.T @ counts).toarray()) < len(train.elements))
