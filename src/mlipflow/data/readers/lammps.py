"""Structures from LAMMPS's text dumps and data files, in Å."""

import io
import re
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np
from ase.data import atomic_masses
from ase.io.lammpsdata import read_lammps_data
from ase.io.lammpsrun import read_lammps_dump_text

from mlipflow.data.elements import NUMBERS
from mlipflow.data.frame import Frame, check_size
from mlipflow.data.readers.labels import Labeller, ReadOptions
from mlipflow.data.readers.mtp import elements_of_types
from mlipflow.data.text import lines_of

SAME_MASS = 0.06  # u


def read_dump(path: Path, options: ReadOptions) -> Iterator[Frame]:
    labeller, lines = Labeller(path, "LAMMPS dump", options), lines_of(path)
    for index in count():
        header = ""
        for line in islice(lines, 30):
            header += line
            if line.startswith("ITEM: ATOMS"):
                break
        if not header.strip():
            return
        natoms = _size(re.search(r"NUMBER OF ATOMS\s+(\d+)", header))
        if len(rows := list(islice(lines, natoms))) < natoms or len(rows[-1].split()) < len(rows[0].split()):
            raise EOFError(f"it ends inside a frame of {natoms} atoms")
        # ASE would take the types for atomic numbers, so the elements are settled here.
        names = header.rpartition("ITEM: ATOMS")[2].split()
        table = np.array([row.split(None, len(names)) for row in rows])
        columns = dict(
            zip(
                names,
                table[np.argsort(table[:, names.index("id")].astype(int)) if "id" in names else ...].T,
                strict=True,
            )
        )
        atoms = read_lammps_dump_text(io.StringIO(header[header.index("ITEM: TIMESTEP") :] + "".join(rows) + "\n"))
        if "element" in columns and not options.reading.type_map:
            atoms.numbers = [NUMBERS[each] for each in columns["element"]]
        else:
            masses = columns["mass"].astype(float) if "mass" in columns else None
            atoms.numbers = _elements(columns["type"].astype(int), masses, options, path)
        step = re.search(r"TIMESTEP\s+(\d+)", header)
        yield labeller.label(Frame.from_atoms(atoms), {"timestep": step and int(step[1])}, index)


def read_data(path: Path, options: ReadOptions) -> Iterator[Frame]:
    lines = lines_of(path)
    header = "".join(islice(lines, 100))
    natoms = _size(re.search(r"(?m)^\s*(\d+)\s+atoms\b", header))
    text = header + "".join(islice(lines, 50 * natoms + 10_000))  # bonds, angles and the like may come first
    atoms = read_lammps_data(io.StringIO(text))
    atoms.numbers = _elements(atoms.arrays["type"], atoms.get_masses() if "Masses" in text else None, options, path)
    yield Labeller(path, "LAMMPS data", options).label(Frame.from_atoms(atoms), {}, 0)


def _size(match: Any) -> int:
    if not match or not int(match[1]):
        raise ValueError("it doesn't give its number of atoms")
    return check_size(int(match[1]))


def _elements(types: np.ndarray, masses: np.ndarray | None, options: ReadOptions, path: Path) -> np.ndarray:
    """From the masses, if each is that of exactly one element."""
    if masses is not None and not options.reading.type_map:
        distinct, kind = np.unique(masses, return_inverse=True)
        fits = np.abs(distinct[:200, None] - atomic_masses[1:95]) < SAME_MASS
        if len(distinct) <= 200 and (fits.sum(1) == 1).all():
            return fits.argmax(1)[kind] + 1
    return elements_of_types(types - 1, options.reading.type_map, path)
