"""ASE's own trajectories and databases, and bare VASP structures."""

import io
import zlib
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import ase.db
import ase.io
import numpy as np
from ase.constraints import FixAtoms, FixCartesian

from mlipflow import limits
from mlipflow.data.frame import Frame, Source, check_size
from mlipflow.data.json_records import parsed
from mlipflow.data.readers.labels import Labeller, ReadOptions
from mlipflow.data.readers.layouts import ase_record
from mlipflow.data.text import lines_of, seekable
from mlipflow.errors import UserError

PER_ATOM = ("forces", "energies", "stresses", "charges", "magmoms")  # of a calculator's results


def read_trajectory(path: Path, options: ReadOptions) -> Iterator[Frame]:
    labeller = Labeller(path, "ASE trajectory", options)
    with seekable(path) as plain, ase.io.Trajectory(str(plain)) as trajectory:
        for index, atoms in enumerate(trajectory):
            yield _labelled(atoms, labeller, index)


def read_atoms(structures: Iterable[Any], options: ReadOptions) -> Iterator[Frame]:
    """ASE's `Atoms`, given in Python."""
    labeller = Labeller(Path("the given structures"), "ASE Atoms", options)
    for index, atoms in enumerate(structures):
        if not len(atoms):
            raise UserError(f"Structure {index} has no atoms. Remove it.")
        copy = atoms.copy()
        copy.calc = atoms.calc
        yield _labelled(copy, labeller, index)


def read_database(path: Path, options: ReadOptions) -> Iterator[Frame]:
    labeller = Labeller(path, "ASE database", options)
    with seekable(path) as plain:
        for index, row in enumerate(ase.db.connect(plain, type="db", use_lock_file=False).select()):
            atoms = row.toatoms()
            atoms.info = {**row.data, **row.key_value_pairs, **atoms.info}
            yield _labelled(atoms, labeller, index)


def read_lmdb(path: Path, options: ReadOptions) -> Iterator[Frame]:
    """Each row is compressed JSON under its number. ASE's own backend would bring two SQL servers' drivers along."""
    import lmdb

    labeller = Labeller(path, "ASE LMDB", options)
    with seekable(path) as plain, lmdb.open(str(plain), subdir=False, readonly=True, lock=False) as store:
        if (store.info()["last_pgno"] + 1) * store.stat()["psize"] > plain.stat().st_size:
            raise EOFError("it is shorter than its header says")
        with store.begin() as rows:
            for index, key in enumerate(sorted(filter(bytes.isdigit, rows.cursor().iternext(values=False)), key=int)):
                text = zlib.decompressobj().decompress(rows.get(key) or b"", limits.BYTES_PER_RECORD)
                frame, values, arrays = ase_record(parsed(text, f"{path}, row {index}"))
                yield labeller.label(frame, values, index, arrays)


def read_poscar(path: Path, options: ReadOptions) -> Iterator[Frame]:
    lines = list(islice(lines_of(path), 2 * limits.ATOMS_PER_STRUCTURE + 10))
    counts = next((line.split() for line in lines[5:7] if line.replace(" ", "").strip().isdecimal()), [])
    check_size(sum(map(int, counts)))
    yield Frame.from_atoms(ase.io.read(io.StringIO("".join(lines)), format="vasp"), source=Source(str(path), "POSCAR"))


def _labelled(atoms: Any, labeller: Labeller, index: int) -> Frame:
    # The calculator's own results: `get_forces` would zero those of fixed atoms.
    results = atoms.calc.results if atoms.calc else {}
    values = atoms.info | {key: value for key, value in results.items() if key not in PER_ATOM}
    arrays = {key: value for key, value in atoms.arrays.items() if key not in ("numbers", "positions")}
    arrays |= {key: np.asarray(results[key]) for key in PER_ATOM if results.get(key) is not None}
    free = np.ones((len(atoms), 3), bool)
    for constraint in atoms.constraints:
        if isinstance(constraint, FixAtoms | FixCartesian):
            free[constraint.index] &= ~getattr(constraint, "mask", np.True_)
    if not free.all():
        arrays["move_mask"] = free if (free != free[:, :1]).any() else free[:, 0]
    return labeller.label(Frame.from_atoms(atoms), values, index, arrays)
