"""Writing frames as standard extended XYZ, in ASE's units."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from xopen import xopen

from mlipflow.data import own_keys
from mlipflow.data.elements import SYMBOLS
from mlipflow.data.frame import Frame
from mlipflow.targets import POTENTIAL, Target

XYZ_SUFFIXES = (".extxyz", ".xyz", ".extxyz.gz", ".xyz.gz")
_COLUMNS = {"f": ("R", " %r"), "i": ("I", " %d"), "b": ("L", " %.1s"), "U": ("S", " %s")}


def write_extxyz(path: Path, frames: Iterable[Frame], target: Target = POTENTIAL) -> None:
    """Not through ASE, which takes longer to write a frame than the network takes to predict it."""
    with xopen(path, "wt", encoding="utf-8", threads=0) as file:
        for frame in frames:
            file.write(_text(frame, target))


def described(frame: Frame, target: Target) -> own_keys.OwnKeys:
    """The user's own keys, with what else must be known when the frame is read again."""
    info, arrays = own_keys.unpack(frame.own_keys)
    info |= {
        key: text for key, text in (("id", frame.name), ("config_type", frame.config_type)) if text and key not in info
    }
    if frame.group:
        info[own_keys.GROUP] = frame.group
    if frame.weight != 1 or "config_weight" in info:
        info["config_weight"] = frame.weight
    stated = {str(value).upper() for value in info.values() if isinstance(value, str)}  # as by a key `functional`
    if (settings := frame.source.theory) and not set(settings.values()) <= stated:
        info[own_keys.SETTINGS] = json.dumps(settings)
    if frame.source.model_labelled:
        info[own_keys.PREDICTED] = _energy(frame, target) if frame.energy is not None else True
    return own_keys.OwnKeys(info, arrays)


def _energy(frame: Frame, target: Target) -> float:
    return float(frame.energy or 0) / (len(frame) if target.energy_per_atom else 1)


def _text(frame: Frame, target: Target) -> str:
    info, arrays = described(frame, target)
    # A force that is no label was a 0 in the user's file, and is known again as such.
    numbers = frame.positions if frame.forces is None else np.hstack([frame.positions, np.nan_to_num(frame.forces)])
    properties = "species:S:1:pos:R:3" + ("" if frame.forces is None else ":forces:R:3")
    line, rows = "%-2s" + " %16.10f" * numbers.shape[1], numbers.tolist()
    for name, array in arrays.items():
        columns, (kind, pattern) = array.reshape(len(frame), -1), _COLUMNS[array.dtype.kind]
        if kind == "S":
            columns = np.array([["_".join(word.split()) or "_" for word in row] for row in columns.tolist()])
        properties += f":{_word(name)}:{kind}:{columns.shape[1]}"
        line += pattern * columns.shape[1]
        rows = [row + more for row, more in zip(rows, columns.tolist(), strict=True)]

    keys: dict[str, Any] = {"Lattice": frame.cell.tolist()} if frame.cell.any() else {}
    keys["Properties"] = properties
    if frame.energy is not None:
        keys[target.energy_key] = _energy(frame, target)
    if frame.stress is not None:
        keys["stress"] = frame.stress.tolist()
    keys |= {key: value for key, value in info.items() if key not in keys and value is not None}
    keys["pbc"] = frame.pbc.tolist()
    header = " ".join(f"{_word(key)}={_value(value)}" for key, value in keys.items())
    atoms = (line % (SYMBOLS[number], *row) for number, row in zip(frame.numbers.tolist(), rows, strict=True))
    return "\n".join([str(len(frame)), header, *atoms, ""])


def _word(key: str) -> str:
    return re.sub(r"""[\s=:"'\\{}\[\]]""", "_", key) or "_"


def _value(value: Any) -> str:
    """As ASE reads it back."""
    if isinstance(value, bool | int | float):
        return _number(value)
    if isinstance(value, list) and value:
        flat = [each for row in value for each in row] if all(isinstance(row, list) for row in value) else value
        if all(isinstance(each, bool | int | float) for each in flat):
            return '"' + " ".join(map(_number, flat)) + '"'
    text = " ".join(value.split()) if isinstance(value, str) else f"_JSON {json.dumps(value)}"
    return text if re.fullmatch(r"[\w.:+/-]+", text) else '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _number(value: bool | float) -> str:
    return "FT"[value] if isinstance(value, bool) else repr(value)
