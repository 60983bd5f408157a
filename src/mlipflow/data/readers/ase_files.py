"""ASE's own trajectories and databases, and bare VASP structures."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from shutil import copyfileobj
from tempfile import TemporaryDirectory
from typing import Any

import ase.db
import ase.io
from xopen import xopen

from mlipflow.data.frame import Frame, Source
from mlipflow.data.readers.labels import Labeller, Wanted
from mlipflow.data.text import COMPRESSED, open_text


def read_trajectory(path: Path, wanted: Wanted) -> Iterator[Frame]:
    labeller = Labeller(path, "ASE trajectory", wanted)
    with _seekable(path) as plain, ase.io.Trajectory(str(plain)) as trajectory:
        for index, atoms in enumerate(trajectory):
            yield labeller.label(Frame.from_atoms(atoms), _values(atoms), index)


def read_database(path: Path, wanted: Wanted) -> Iterator[Frame]:
    labeller = Labeller(path, "ASE database", wanted)
    with _seekable(path) as plain:
        for index, row in enumerate(ase.db.connect(plain, type="db", use_lock_file=False).select()):
            atoms = row.toatoms()
            yield labeller.label(Frame.from_atoms(atoms), {**row.data, **row.key_value_pairs, **_values(atoms)}, index)


def read_poscar(path: Path, wanted: Wanted) -> Iterator[Frame]:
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
