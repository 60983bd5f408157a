"""Writing frames as standard extended XYZ, in ASE's units."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from xopen import xopen

from mlipflow.data.elements import SYMBOLS
from mlipflow.data.frame import Frame
from mlipflow.targets import POTENTIAL, Target

XYZ_SUFFIXES = (".extxyz", ".xyz", ".extxyz.gz", ".xyz.gz")


def write_extxyz(path: Path, frames: Iterable[Frame], target: Target = POTENTIAL) -> None:
    """Not through ASE, which takes longer to write a frame than the network takes to predict it."""
    with xopen(path, "wt", encoding="utf-8", threads=0) as file:
        for frame in frames:
            file.write(_text(frame, target))


def _text(frame: Frame, target: Target) -> str:
    keys = {"Lattice": _numbers(frame.cell)} if frame.cell.any() else {}
    keys["Properties"] = "species:S:1:pos:R:3" + ("" if frame.forces is None else ":forces:R:3")
    if frame.energy is not None:
        keys[target.energy_key] = repr(float(frame.energy) / (len(frame) if target.energy_per_atom else 1))
    if frame.stress is not None:
        keys["stress"] = _numbers(frame.stress)
    texts = {"id": frame.name, "config_type": frame.config_type, "mlipflow_group": frame.group}
    keys |= {key: _quoted(text) for key, text in texts.items() if text}
    keys["pbc"] = _quoted(" ".join("T" if periodic else "F" for periodic in frame.pbc))
    columns = frame.positions if frame.forces is None else np.hstack([frame.positions, frame.forces])
    line = "%-2s" + " %16.10f" * columns.shape[1] + "\n"
    atoms = (
        line % (SYMBOLS[number], *row) for number, row in zip(frame.numbers.tolist(), columns.tolist(), strict=True)
    )
    return f"{len(frame)}\n{' '.join(f'{key}={value}' for key, value in keys.items())}\n{''.join(atoms)}"


def _numbers(array: np.ndarray) -> str:
    return _quoted(" ".join(map(repr, array.ravel().tolist())))


def _quoted(text: str) -> str:
    return '"' + " ".join(text.split()).replace("\\", "\\\\").replace('"', '\\"') + '"'
