"""The input.data of n2p2 and RuNNer. It states no units, and tells no convergence."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from ase.data import covalent_radii

from mlipflow.data.elements import numbers_of
from mlipflow.data.frame import Frame, check_size
from mlipflow.data.neighbours import find_edges
from mlipflow.data.readers.labels import Labeller, ReadOptions
from mlipflow.data.text import lines_of
from mlipflow.errors import UserError

NOBLE_GASES = (2, 10, 18, 36, 54)


def read_n2p2(path: Path, options: ReadOptions) -> Iterator[Frame]:
    """Lengths in Bohr mean RuNNer's atomic units, and lengths in Å mean eV, unless flags say otherwise."""
    reading = options.reading
    stated = {"length_unit": reading.length_unit or _length_unit(path)}
    if stated["length_unit"] == "Bohr":
        stated |= {"energy_unit": "Ha"} if reading.energy_unit == "eV" else {}
        stated |= {"force_unit": "Ha/Bohr"} if reading.force_unit == "eV/A" else {}
    labeller = Labeller(path, f"n2p2, in {stated['length_unit']}", options, stated=stated)
    for index, (frame, values, arrays) in enumerate(_structures(path)):
        yield labeller.label(frame, values, index, arrays)


def _length_unit(path: Path) -> str:
    """By the shortest bond of the first structures, which is about two covalent radii."""
    ratios = []
    for frame, _, _ in islice(_structures(path), 20):
        if np.isin(frame.numbers, NOBLE_GASES).all():
            continue
        i, j, _, distances = find_edges(frame, 7.0 if frame.volume > 5 * len(frame) or not frame.volume else 3.0)
        if len(distances):
            radii = covalent_radii[frame.numbers]
            ratios.append((distances / (radii[i] + radii[j])).min())
    if ratios and not 1.2 < (ratio := np.median(ratios)) < 1.35:
        return "A" if ratio < 1.3 else "Bohr"
    raise UserError(f"{path} doesn't say its units. Pass --length-unit Bohr for atomic units, or A for Å and eV.")


def _structures(path: Path) -> Iterator[tuple[Frame, dict[str, Any], dict[str, Any]]]:
    cell, atoms, values, inside = list[list[str]](), list[list[str]](), dict[str, Any](), False
    for line in lines_of(path):
        word, *rest = line.split(None, 12) or [""]
        if word == "begin":
            if rest and not rest[0].startswith("set="):
                raise ValueError("its begin line names other columns than the standard nine")
            cell, atoms, values, inside = [], [], dict([rest[0].split("=")]) if rest else {}, True
        elif word in ("lattice", "atom"):
            (cell if word == "lattice" else atoms).append(rest[:9])
            check_size(len(cell) + len(atoms))
        elif word in ("energy", "charge", "comment") and rest:
            values[word] = " ".join(rest) if word == "comment" else rest[0]
        elif word == "end":
            table, inside = np.array(atoms), False
            box = np.array(cell, float).reshape(3, 3) if cell else np.zeros((3, 3))
            frame = Frame(np.array(numbers_of(table[:, 3])), table[:, :3].astype(float), box, np.full(3, bool(cell)))
            charges = table[:, 4].astype(float)
            yield (
                frame,
                values,
                {"forces": table[:, 6:9].astype(float)} | ({"charges": charges} if charges.any() else {}),
            )
    if inside:
        raise EOFError("its last structure has no end")
