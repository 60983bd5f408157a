"""Extended XYZ. ASE parses the keys; the frames are cut here, so that a stream can be read and its end checked."""

import re
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np
from ase.io.extxyz import key_val_str_to_dict

from mlipflow import limits
from mlipflow.data.elements import numbers_of
from mlipflow.data.frame import Frame
from mlipflow.data.readers.labels import Labeller, ReadOptions
from mlipflow.data.text import lines_of
from mlipflow.errors import UserError

# ASE insists on nine numbers under these keys, though six are common; a mark hides them from it.
_SPECIAL = re.compile(r"(?<!\S)(Lattice|stress|virial)(?=\s*=)")
_GEOMETRY = ("lattice", "properties", "pbc")


def read_xyz(path: Path, options: ReadOptions) -> Iterator[Frame]:
    labeller, lines = Labeller(path, "extended XYZ", options), enumerate(lines_of(path), 1)
    for index in count():
        number, line = next(((n, text) for n, text in lines if text.strip()), (0, ""))
        if not number:
            return
        where = f"{path}, frame {index} (line {number})"
        if not line.strip().isdecimal():
            raise UserError(f"{where} should start with its number of atoms, not {line.strip()[:60]!r}. Mend the file.")
        if not 0 < (natoms := int(line)) <= limits.ATOMS_PER_STRUCTURE:
            raise UserError(f"{where} has {natoms:,} atoms; the limits are 1 and {limits.ATOMS_PER_STRUCTURE:,}.")
        block = [text for _, text in islice(lines, natoms + 1)]
        if len(block) <= natoms or _ends_early(block):
            raise EOFError(f"it ends at line {number + len(block)}, inside a frame of {natoms} atoms")
        try:
            frame, values = _parse(block)
        except (ValueError, KeyError, IndexError, TypeError) as error:
            raise UserError(f"{where} is not valid extended XYZ: {error}. Mend the file.") from error
        yield labeller.label(frame, values, index)


def _ends_early(block: list[str]) -> bool:
    """A last line without its newline is whole if it is as long in columns and digits as those before it."""
    if block[-1].endswith("\n") or len(block) < 3:
        return False
    *before, last = ((len(words), len(words[-1].partition(".")[2])) for t in block[1:] if (words := t.split() or [""]))
    return last[0] < before[0][0] or (len(set(before)) == 1 and before[0][1] >= 5 and last < before[0])


def _parse(block: list[str]) -> tuple[Frame, dict[str, Any]]:
    header = key_val_str_to_dict(_SPECIAL.sub("\\1\0", block[0])) if block[0].strip() else {}
    values = {key.rstrip("\0"): value for key, value in header.items()}
    geometry = {key.lower(): values.pop(key) for key in list(values) if key.lower() in _GEOMETRY}
    if "=" in block[0] and re.search("[“”]", block[0]):
        raise ValueError('it has typographic quotes in place of "')
    columns = _columns(geometry.get("properties", "species:S:1:pos:R:3"), block[1:])
    named = {key.lower(): key for key in columns}
    if "pos" not in named and "positions" not in named:
        raise ValueError("its Properties have no pos")
    positions = columns.pop(named.get("pos") or named["positions"])
    if "species" in named:
        numbers = np.array(numbers_of(columns.pop(named["species"])))
    else:
        numbers = columns.pop("Z").astype(int)
    cell = np.array(geometry.get("lattice", np.zeros(9)), float)
    if cell.size != 9:
        raise ValueError("its Lattice is not nine numbers with decimal points")
    pbc = np.asarray(geometry.get("pbc", "lattice" in geometry))
    if pbc.dtype.kind not in "bi":
        raise ValueError(f'its pbc is "{pbc}", and not like "T T F"')
    pbc = np.broadcast_to(pbc, 3).astype(bool)
    return Frame(numbers, positions.reshape(-1, 3), cell.reshape(3, 3), pbc), values | columns


def _columns(properties: str, lines: list[str]) -> dict[str, Any]:
    fields = properties.split(":")
    widths = [int(width) for width in fields[2::3]]
    rows = [line.split() for line in lines]
    for k, row in enumerate(rows):
        if len(row) != sum(widths):
            raise ValueError(f"atom {k} has {len(row)} columns, where its Properties name {sum(widths)}")
    table, columns = iter(zip(*rows, strict=True)), {}
    for name, kind, width in zip(fields[::3], fields[1::3], widths, strict=True):
        part = list(islice(table, width))
        column: Any = np.array(part, float).T.copy() if kind.upper() in "RI" else part[0]
        columns[name] = column[:, 0] if kind.upper() in "RI" and width == 1 else column
    return columns
