"""What a model folder says about itself. Nothing here imports torch."""

from pathlib import Path
from typing import Any

import numpy as np

from mlipflow.errors import UserError
from mlipflow.files import read_json

MATGL_FILES = ("model.json", "model.pt", "state.pt")
ABOUT = "mlipflow.json"
FINGERPRINTS = "fingerprints.npy"
FORMAT = 1


def check_folder(folder: Path) -> None:
    """Refuse what is not a MatGL model, or would load and then be wrong."""
    if missing := [name for name in MATGL_FILES if not (folder / name).is_file()]:
        hint = f" Did you mean {folder / 'models' / 'best'}?" if (folder / "models" / "best").is_dir() else ""
        raise UserError(f"{folder} is not a MatGL model folder: it has no {', '.join(missing)}.{hint}")
    try:
        described = read_json(folder / "model.json")
        network = described["kwargs"]["model"] if described["@class"] == "Potential" else described
        name, version = network["@class"], network.get("@model_version", 0)
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{folder / 'model.json'} is not as MatGL writes it. Save or fetch it again.") from error
    if name == "TensorNet" and version < 2:
        raise UserError(
            f"{folder} holds outdated TensorNet weights, from before MatGL 3 changed the direction of edges. "
            "They would load, and be wrong for compounds. Use a model saved with MatGL 3 or later."
        )


def about(folder: Path) -> dict[str, Any]:
    """mlipflow's own notes on a model; empty for a model from elsewhere."""
    notes = read_json(folder / ABOUT) if (folder / ABOUT).is_file() else {}
    if notes.get("format", FORMAT) > FORMAT:
        raise UserError(f"{folder} was saved by a newer mlipflow. Upgrade mlipflow.")
    return notes


def seen_structures(folder: Path) -> np.ndarray:
    """Fingerprints of all that the model and its ancestors were trained or chosen on."""
    return np.load(folder / FINGERPRINTS) if (folder / FINGERPRINTS).is_file() else np.empty(0, np.uint64)
