"""Extended XYZ. Not through ASE, which loses every key after an apostrophe or an empty value."""

import re
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np

from mlipflow import limits
from mlipflow.data.elements import numbers_of
from mlipflow.data.frame import Frame
from mlipflow.data.readers.labels import Labeller, ReadOptions, to_array
from mlipflow.data.text import lines_of
from mlipflow.errors import UserError

_QUOTED = r'"(?:[^"\\]++|\\.)*+"'
_VALUE = rf"""{_QUOTED}|'[^'=]*+'(?!\S)|\{{[^{{}}]*+\}}|\[(?:[^\[\]]++|\[[^\[\]]*+\])*+\]|[^\s"]\S*+"""
# After `key=` and a space, a word with its own `=` is the next key.
_PAIR = re.compile(rf'({_QUOTED}|[^\s="]++)(\s*+=(?:\s++(?![^\s="]++=))?+({_VALUE})?)?|"')
_CELL_KEYS = ("lattice", "cell", "box", "unit_cell", "lattice_vectors", "cell_vectors")
_LIKE_A_CELL = re.compile(r"(?i)(?<![a-z])(lattice|cell|box|cryst1|abc)[^\s\d]*[\s:=(\[]+(-?[\d.]+[\s,]+){2}-?[\d.]")
_TRUTHS = {"t": True, "true": True, "1": True, "f": False, "false": False, "0": False}


def read_xyz(path: Path, options: ReadOptions) -> Iterator[Frame]:
    labeller = Labeller(path, "extended XYZ", options)
    for index, (where, block) in enumerate(blocks_of(path)):
        try:
            frame, values, arrays = _parse(block)
        except (ValueError, KeyError, IndexError, TypeError) as error:
            raise UserError(f"{where} is not valid extended XYZ: {error}. Mend the file.") from error
        yield labeller.label(frame, values, index, arrays)


def blocks_of(path: Path) -> Iterator[tuple[str, list[str]]]:
    """Each frame's place, for messages, and its comment line and atoms' lines."""
    lines = enumerate(lines_of(path), 1)
    for index in count():
        number, line = next(((n, text) for n, text in lines if not text.isspace()), (0, ""))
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
        yield where, block


def _ends_early(block: list[str]) -> bool:
    """A last line without its newline is whole if it is as long in columns and digits as those before it."""
    if block[-1].endswith("\n") or len(block) < 3:
        return False
    *before, last = ((len(words), len(words[-1].partition(".")[2])) for t in block[1:] if (words := t.split() or [""]))
    return last[0] < before[0][0] or (len(set(before)) == 1 and before[0][1] >= 5 and last < before[0])


def _parse(block: list[str]) -> tuple[Frame, dict[str, str], dict[str, Any]]:
    values = _header(block[0])
    lower = {key.lower(): key for key in values}
    columns = _columns(values.pop(lower.get("properties", ""), "species:S:1:pos:R:3"), block[1:])
    named = {key.lower(): key for key in columns}
    if "pos" not in named and "positions" not in named:
        raise ValueError("its Properties have no pos")
    positions = columns.pop(named.get("pos") or named["positions"])
    numbers = np.array(numbers_of(columns.pop(named["species"]))) if "species" in named else columns.pop("Z")
    columns.pop("Z", None)
    cell_key = next((lower[key] for key in _CELL_KEYS if key in lower and re.search(r"\d", values[lower[key]])), "")
    if not cell_key and (match := _LIKE_A_CELL.search(block[0][:2000].replace('"', " "))):
        raise ValueError(f'its cell seems to be under {match[1]!r}. Write the three vectors as Lattice="..."')
    cell = _cell(cell_key, values.pop(cell_key)) if cell_key else np.zeros((3, 3))
    pbc = _pbc(values.pop(lower["pbc"])) if "pbc" in lower else np.full(3, cell.any())
    return Frame(numbers.astype(int), positions.reshape(-1, 3), cell, pbc), values, columns


def _header(line: str) -> dict[str, str]:
    """Values stay text, so that they are written again as they came."""
    if "=" not in line:
        return {"comment": line.strip()} if line.strip() else {}
    if "“" in line or "”" in line:
        raise ValueError('it has typographic quotes in place of "')
    values: dict[str, str] = {}
    for number, match in enumerate(_PAIR.finditer(line)):
        key, assigned, value = match.groups()
        if key is None:
            raise ValueError('a " on its comment line is not closed')
        if number == limits.KEYS_PER_FRAME:
            raise ValueError(f"it has over {limits.KEYS_PER_FRAME:,} keys, which is the limit")
        if assigned and not value:
            continue
        text = _unquoted(value) if value else "T"
        if values.setdefault(key := _unquoted(key), text) != text:
            raise ValueError(f"it has two values for {key}")
    return values


def _unquoted(text: str) -> str:
    if text[0] == '"':
        return re.sub(r"\\(.)", r"\1", text[1:-1]) if "\\" in text else text[1:-1]
    return text[1:-1] if len(text) > 1 and text[0] + text[-1] in ("''", "{}") else text


def _cell(key: str, text: str) -> np.ndarray:
    try:
        numbers = to_array(text)
        return np.diag(numbers) if numbers.size == 3 and key.lower() in ("cell", "box") else numbers.reshape(3, 3)
    except ValueError:
        raise ValueError(f"its {key} is not nine numbers with decimal points") from None


def _pbc(text: str) -> np.ndarray:
    try:
        return np.broadcast_to([_TRUTHS[word] for word in re.findall(r"\w+", text[:99].lower())], 3).copy()
    except (KeyError, ValueError):
        raise ValueError(f'its pbc is "{text[:60]}", and not like "T T F"') from None


def _columns(properties: str, lines: list[str]) -> dict[str, Any]:
    fields = properties.split(":", 3 * limits.KEYS_PER_FRAME)
    widths = [int(width) for width in fields[2::3]]
    if (total := sum(widths)) * len(lines) > limits.VALUES_PER_RECORD * 3:
        raise ValueError(f"it has over {limits.VALUES_PER_RECORD * 3:,} numbers, which is the limit")
    rows = [line.split(None, total) for line in lines]
    for k, row in enumerate(rows):
        if len(row) != total:
            raise ValueError(f"atom {k} has {len(lines[k][:9999].split())} columns, where its Properties name {total}")
    table, columns = iter(zip(*rows, strict=True)), {}
    for name, kind, width in zip(fields[::3], fields[1::3], widths, strict=True):
        part = list(islice(table, width))
        columns[name] = part[0] if name.lower() == "species" else _column(part, kind.upper())
    return columns


def _column(part: list[tuple[str, ...]], kind: str) -> np.ndarray:
    column = np.array(part, float if kind in "RI" else str).T.copy()
    if kind == "L":
        column = np.isin(np.char.lower(column), ("t", "true", "1"))
    elif kind == "I" and (column == np.rint(column)).all():
        column = column.astype(int)
    return column[:, 0] if len(part) == 1 else column
