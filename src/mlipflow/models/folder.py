"""What a model folder says about itself. Nothing here imports torch."""

from pathlib import Path
from typing import Any

import numpy as np

from mlipflow.data.seen import Seen
from mlipflow.errors import UserError
from mlipflow.files import hash_path, hash_value, is_damaged_archive, read_json, write_json

MATGL_FILES = ("model.json", "model.pt", "state.pt")
ABOUT = "mlipflow.json"
FINGERPRINTS = "fingerprints.npy"
SKETCHES = "surroundings.npy"
FORMAT = 1
_HASHED = ("model.pt", "state.pt", FINGERPRINTS, SKETCHES)  # not the text, whose line ends a copy may change


def check_folder(folder: Path) -> None:
    """Refuse what is not a MatGL model, or would load and then be wrong."""
    if missing := [name for name in MATGL_FILES if not (folder / name).is_file()]:
        hint = f" Did you mean {folder / 'models' / 'best'}?" if (folder / "models" / "best").is_dir() else ""
        raise UserError(f"{folder} is not a MatGL model folder: it has no {', '.join(missing)}.{hint}")
    try:
        outdated = _outdated(read_json(folder / "model.json"))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{folder / 'model.json'} is not as MatGL writes it. Save or fetch it again.") from error
    if outdated:
        raise UserError(
            f"{folder} holds outdated {outdated} weights, from before MatGL 3 changed the direction of edges. "
            "They would load, and be wrong for compounds. Use a model saved with MatGL 3 or later."
        )
    recorded = about(folder).get("sha256", {})
    for path in (folder / name for name in _HASHED if (folder / name).is_file()):
        if hash_path(path) != recorded[path.name] if path.name in recorded else is_damaged_archive(path):
            raise UserError(
                f"{path} is damaged, or was changed after it was saved, so mlipflow can't load it. Copy or fetch the "
                f"model again. If you replaced the weights yourself, delete {ABOUT}."
            )


def _outdated(described: dict[str, Any]) -> str:
    """The architecture, if its weights are for the old direction of edges.

    TensorNet's version number tells. M3GNet's and MEGNet's stayed, but MatGL 3 saved them under other modules' names.
    MatGL 4 has the old names again, so there the model's wrapper must tell.
    """
    wrapped = isinstance(described["kwargs"].get("model"), dict)
    network = described["kwargs"]["model"] if wrapped else described
    name = network["@class"]
    if name == "TensorNet":
        return name if network.get("@model_version", 0) < 2 else ""
    if described["@class"] != "Potential" or network.get("@module") not in (
        "matgl.models._m3gnet",
        "matgl.models._megnet",
    ):
        return ""
    from_matgl_4 = described.get("@module") == "matgl.apps.pes" and "calc_charge" in described["kwargs"]
    return "" if from_matgl_4 else name


def about(folder: Path) -> dict[str, Any]:
    """mlipflow's own notes on a model; empty for a model from elsewhere."""
    try:
        notes = read_json(folder / ABOUT) if (folder / ABOUT).is_file() else {}
        newer = notes.get("format", FORMAT) > FORMAT
    except (ValueError, TypeError, AttributeError) as error:
        raise UserError(f"{folder / ABOUT} is damaged. Copy the model again.") from error
    if newer:
        raise UserError(f"{folder} was saved by a newer mlipflow. Upgrade mlipflow.")
    return notes


def write_notes(folder: Path, notes: dict[str, Any], seen: Seen) -> None:
    """Add mlipflow's files to a saved model."""
    np.save(folder / FINGERPRINTS, seen.fingerprints)
    if seen.sketches is not None:
        np.save(folder / SKETCHES, seen.sketches)
    hashes = {name: hash_path(folder / name) for name in _HASHED if (folder / name).exists()}
    write_json(folder / ABOUT, notes | {"format": FORMAT, "sha256": hashes})


def seen_structures(folder: Path) -> Seen:
    """All that the model and its ancestors were trained or chosen on."""
    files = {"fingerprints": folder / FINGERPRINTS, "sketches": folder / SKETCHES}
    return Seen(**{name: np.load(path) for name, path in files.items() if path.is_file()})


def model_files(folder: Path) -> list[Path]:
    return [folder / name for name in (*MATGL_FILES, ABOUT, FINGERPRINTS, SKETCHES) if (folder / name).exists()]


def model_digest(folder: Path) -> str:
    return hash_value({path.name: hash_path(path) for path in model_files(folder)})
