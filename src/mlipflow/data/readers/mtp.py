"""The .cfg files of the MLIP package. They are in eV and Å, with a virial, and tell no convergence."""

from collections.abc import Iterator, Sequence
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np

from mlipflow.data import own_keys
from mlipflow.data.elements import numbers_of
from mlipflow.data.frame import Frame, check_size
from mlipflow.data.readers.labels import Labeller, ReadOptions
from mlipflow.data.text import lines_of
from mlipflow.errors import UserError

COMPONENTS = ("xx", "yy", "zz", "yz", "xz", "xy")


def read_mtp(path: Path, options: ReadOptions) -> Iterator[Frame]:
    labeller, rows = Labeller(path, "MTP", options), filter(None, (line.split(None, 50) for line in lines_of(path)))
    for index in count():
        if not next(rows, None):  # BEGIN_CFG
            return
        columns, cell, values = _configuration(rows)
        if "stress:" in values and options.target and options.reading.stress_key != "none":
            if not options.reading.stress_positive:
                raise UserError(f"{path} has Stress in place of PlusStress, of unknown sign. Pass --stress-positive.")
            values["virial"] = values["stress:"]
        values.pop("stress:", None)
        box = np.vstack([np.array(cell, float).reshape(-1, 3), np.zeros((3 - len(cell), 3))])
        kind = "cartes" if "cartes_x" in columns else "direct"
        positions = np.column_stack([columns.pop(f"{kind}_{axis}") for axis in "xyz"])
        numbers = elements_of_types(columns.pop("type"), options.reading.type_map, path)
        columns.pop("id", None)
        if "fx" in columns:
            columns["forces"] = np.column_stack([columns.pop(f"f{axis}") for axis in "xyz"])
        if any(word in values.get("EFS_by", "").upper() for word in ("MTP", "MLIP")):
            values[own_keys.PREDICTED] = True
        frame = Frame(numbers, positions if kind == "cartes" else positions @ box, box, np.arange(3) < len(cell))
        yield labeller.label(frame, values, index, columns)


def _configuration(rows: Iterator[list[str]]) -> tuple[dict[str, Any], list[list[str]], dict[str, Any]]:
    """Its atoms' columns, its cell's rows and its other values."""
    columns, cell, values, natoms, section = dict[str, Any](), list[list[str]](), dict[str, Any](), 0, ""
    for row in rows:
        if row[0][0].isalpha():
            section, names = row[0].lower(), row[1:]
            row = row[1:] if section in ("size", "energy") else []
        if section == "end_cfg":
            return columns, cell, values
        if section == "atomdata:":
            if len(table := list(islice(rows, natoms))) < natoms:
                break
            columns = dict(zip(names, np.array(table, float).T, strict=True))
        elif section == "feature" and len(names) > 1:
            values[names[0]] = " ".join(names[1:]).strip()
        elif row and section == "size":
            natoms = check_size(int(row[0]))
        elif row and section == "supercell" and len(cell) < 3:
            cell.append(row)
        elif row and section == "energy":
            values["energy"] = row[0]
        elif row and section in ("plusstress:", "stress:"):
            by_name = dict(zip(names, row, strict=True))
            values["virial" if section == "plusstress:" else section] = [by_name[name] for name in COMPONENTS]
    raise EOFError("its last configuration has no END_CFG")


def elements_of_types(types: np.ndarray, type_map: Sequence[str], path: Path) -> np.ndarray:
    """`types` count from 0."""
    if not 0 <= types.min() <= types.max() < len(type_map):
        raise UserError(
            f"{path} numbers its atom types, and doesn't name them. Give the elements of all its types in their order, "
            "as in --type-map Li,F."
        )
    return np.array(numbers_of(type_map))[types.astype(int)]
