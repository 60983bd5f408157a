"""ASE's own trajectories and databases, and bare VASP structures."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from shutil import copyfileobj
from tempfile import TemporaryDirectory
from typing import Any

import ase.db
import ase.io
from xopen import xopen

from mlipflow.data.frame import Frame, Source
from mlipflow.data.readers.labels import Labeller, ReadOptions
from mlipflow.data.text import COMPRESSED, open_text
from mlipflow.errors import UserError


def read_trajectory(path: Path, options: ReadOptions) -> Iterator[Frame]:
    labeller = Labeller(path, "ASE trajectory", options)
    with _seekable(path) as plain, ase.io.Trajectory(str(plain)) as trajectory:
        for index, atoms in enumerate(trajectory):
            yield labeller.label(Frame.from_atoms(atoms), _values(atoms), index)


def read_atoms(structures: Iterable[Any], options: ReadOptions) -> Iterator[Frame]:
    """ASE's `Atoms`, given in Python."""
    labeller = Labeller(Path("the given structures"), "ASE Atoms", options)
    for index, atoms in enumerate(structures):
        if not len(atoms):
            raise UserError(f"Structure {index} has no atoms. Remove it.")
        yield labeller.label(Frame.from_atoms(atoms.copy()), _values(atoms), index)


def read_database(path: Path, options: ReadOptions) -> Iterator[Frame]:
    labeller = Labeller(path, "ASE database", options)
    with _seekable(path) as plain:
        for index, row in enumerate(ase.db.connect(plain, type="db", use_lock_file=False).select()):
            atoms = row.toatoms()
            yield labeller.label(Frame.from_atoms(atoms), {**row.data, **row.key_value_pairs, **_values(atoms)}, index)


def read_poscar(path: Path, options: ReadOptions) -> Iterator[Frame]:
    with open_text(path) as file:
        yield Frame.from_atoms(ase.io.read(file, format="vasp"), source=Source(str(path), "POSCAR"))


def _values(atoms: Any) -> dict[str, Any]:
    # The calculator's own results: `get_forces` would zero those of fixed atoms.
    return {**atoms.info, **atoms.arrays, **(atoms.calc.results if atoms.calc else {})}


@contextmanager
def _seekable(path: Path) -> Iterator[Path]:
    if path.suffix.lower() not in COMPRESSED:
        yield path
        return
    with TemporaryDirectory() as folder:
        plain = Path(folder, path.stem)
        with xopen(path, "rb", threads=0) as packed, plain.open("wb") as file:
            copyfileobj(packed, file)
        yield plain
