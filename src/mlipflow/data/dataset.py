"""A data set as flat arrays: compact in memory, a handful of files on disk, mapped rather than read."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array

from mlipflow import limits
from mlipflow.data.elements import SYMBOLS, symbols_of
from mlipflow.data.frame import Frame, Source
from mlipflow.errors import UserError
from mlipflow.files import read_json, write_json

# An absent label is NaN.
ATOM = np.dtype([("number", "u1"), ("position", "f8", 3), ("force", "f8", 3)])
ROW = np.dtype(
    [
        ("start", "i8"),
        ("natoms", "i8"),
        ("cell", "f8", (3, 3)),
        ("pbc", "?", 3),
        ("energy", "f8"),
        ("stress", "f8", (3, 3)),
        ("source", "i4"),
        ("index", "i8"),
        ("weight", "f8"),
        ("charge", "f8"),
        ("spin", "f8"),
        ("own_keys", "i8", 2),  # their start and end
        ("geometry", "u8"),  # hash of the structure
        ("content", "u8"),  # hash of the structure and its labels
    ]
)
TEXTS = ("name", "group", "config_type")
ARRAYS = ("rows", "atoms", "own_keys")
_NO_STRESS = np.full((3, 3), np.nan)


@dataclass
class Dataset:
    rows: np.ndarray
    atoms: np.ndarray
    sources: list[Source]
    texts: dict[str, list[str]]
    own_keys: np.ndarray  # of all frames, as bytes

    @classmethod
    def from_frames(cls, frames: Iterable[Frame]) -> "Dataset":
        rows, atoms, own_keys, start = bytearray(), bytearray(), bytearray(), 0
        sources: list[Source] = []
        texts: dict[str, list[str]] = {key: [] for key in TEXTS}
        for frame in frames:
            if not sources or sources[-1] != frame.source:
                sources.append(frame.source)
            row, block = _pack(frame, start, len(sources) - 1, len(own_keys))
            own_keys += frame.own_keys
            rows += row
            atoms += block
            for key, column in texts.items():
                column.append(getattr(frame, key))
            start += len(frame)
            if start > limits.ATOMS_PER_DATA_SET:
                raise UserError(f"The data has over {limits.ATOMS_PER_DATA_SET:,} atoms. Take a sample with --limit.")
        return cls(np.frombuffer(rows, ROW), np.frombuffer(atoms, ATOM), sources, texts, np.frombuffer(own_keys, "u1"))

    @classmethod
    def open(cls, folder: Path) -> "Dataset":
        about = read_json(folder / "about.json")
        rows, atoms, own_keys = (np.asarray(np.load(folder / f"{name}.npy", mmap_mode="r")) for name in ARRAYS)
        return cls(rows, atoms, [Source(**source) for source in about["sources"]], about["texts"], own_keys)

    def save(self, folder: Path) -> None:
        write_json(folder / "about.json", {"sources": [asdict(s) for s in self.sources], "texts": self.texts})
        for name in ARRAYS:
            np.save(folder / f"{name}.npy", getattr(self, name))

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[Frame]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, k: int | np.integer) -> Frame:
        start, natoms, cell, pbc, energy, stress, source, index, weight, charge, spin, own_keys, _, _ = self.rows[
            k
        ].item()
        atoms = self.atoms[start : start + natoms]
        forces = atoms["force"]
        return Frame(
            atoms["number"],
            atoms["position"].copy(),
            cell.copy(),
            pbc,
            None if energy != energy else energy,
            None if np.isnan(forces[0, 0]) and np.isnan(forces).all() else forces.copy(),
            None if np.isnan(stress[0, 0]) else stress.copy(),
            self.sources[source],
            index,
            self.texts["name"][k],
            self.texts["group"][k],
            self.texts["config_type"][k],
            weight,
            charge,
            spin,
            self.own_keys[own_keys[0] : own_keys[1]].tobytes(),
        )

    def take(self, indices: np.ndarray) -> "Dataset":
        if len(indices) == len(self) and np.array_equal(indices, np.arange(len(self))):
            return self
        rows = self.rows[indices]
        rows["start"] = np.cumsum(rows["natoms"]) - rows["natoms"]
        texts = {key: [column[k] for k in indices] for key, column in self.texts.items()}
        return Dataset(rows, self.atoms[self.atom_indices(indices)], self.sources, texts, self.own_keys)

    def atom_indices(self, indices: np.ndarray) -> np.ndarray:
        """Where the atoms of these structures lie in `atoms`."""
        natoms = self.natoms[indices]
        return np.repeat(self.rows["start"][indices] - np.cumsum(natoms) + natoms, natoms) + np.arange(natoms.sum())

    @property
    def natoms(self) -> np.ndarray:
        return self.rows["natoms"]

    @cached_property
    def owner(self) -> np.ndarray:
        """For each atom, its structure."""
        return np.repeat(np.arange(len(self)), self.natoms)

    @cached_property
    def composition(self) -> csr_array:
        """Atoms of each atomic number in each structure."""
        ones = np.ones(len(self.atoms))
        return csr_array((ones, (self.owner, self.atoms["number"])), shape=(len(self), len(SYMBOLS)))

    @property
    def elements(self) -> list[str]:
        return symbols_of(np.unique(self.atoms["number"]))

    @property
    def used_sources(self) -> list[Source]:
        """`sources` also has those of frames that `take` left behind."""
        return [self.sources[k] for k in np.unique(self.rows["source"])]

    @property
    def model_labelled(self) -> np.ndarray:
        return np.array([source.model_labelled for source in self.sources], bool)[self.rows["source"]]

    def has(self, label: str) -> np.ndarray:
        """Which structures have the label `energy`, `forces` or `stress`."""
        if label == "forces":
            return np.bincount(self.owner, ~np.isnan(self.atoms["force"]).all(1), len(self)) > 0
        return ~np.isnan(self.rows["energy"] if label == "energy" else self.rows["stress"][:, 0, 0])

    def digest(self, indices: np.ndarray | slice, of: str = "content") -> str:
        """One hash for the `content` or the `geometry` of these structures, in this order."""
        columns = ("content", "weight") if of == "content" else (of,)
        return hashlib.sha256(b"".join(self.rows[column][indices].tobytes() for column in columns)).hexdigest()


def _pack(frame: Frame, start: int, source: int, keys_start: int) -> tuple[bytes, bytes]:
    block = np.empty(len(frame), ATOM)
    block["number"], block["position"] = frame.numbers, frame.positions
    block["force"] = np.nan if frame.forces is None else frame.forces
    energy = np.nan if frame.energy is None else frame.energy
    stress = _NO_STRESS if frame.stress is None else frame.stress
    atoms, box = block.tobytes(), frame.cell.tobytes() + frame.pbc.tobytes()
    geometry = _hash(block["number"].tobytes() + frame.positions.tobytes() + box)
    content = _hash(atoms + box + np.array([energy, frame.charge, frame.spin], float).tobytes() + stress.tobytes())
    row = (start, len(frame), frame.cell, frame.pbc, energy, stress, source, frame.index)
    rest = (frame.weight, frame.charge, frame.spin, (keys_start, keys_start + len(frame.own_keys)), geometry, content)
    return np.array((*row, *rest), ROW).tobytes(), atoms


def _hash(data: bytes) -> int:
    return int.from_bytes(hashlib.sha256(data).digest()[:8])
