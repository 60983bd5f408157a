"""One structure with its labels and its origin."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mlipflow import limits


@dataclass(frozen=True, slots=True)
class Source:
    """A file, and how its numbers were understood."""

    path: str = ""
    format: str = ""
    keys: dict[str, str] = field(default_factory=dict)  # label -> the key it came from
    convention: dict[str, Any] = field(default_factory=dict)  # units and signs assumed, where they can be set
    theory: dict[str, str] = field(default_factory=dict)  # settings that must agree across a data set
    model_labelled: bool = False


@dataclass(slots=True)
class Frame:
    """A formation energy is held as `energy` too: the value per atom times the number of atoms."""

    numbers: np.ndarray
    positions: np.ndarray
    cell: np.ndarray
    pbc: np.ndarray
    energy: float | None = None
    forces: np.ndarray | None = None  # NaN where an atom's is no label
    stress: np.ndarray | None = None  # 3 × 3
    source: Source = field(default_factory=Source)
    index: int = 0  # within the source, from 0
    name: str = ""
    group: str = ""  # frames of one run or one parent structure share it
    config_type: str = ""
    weight: float = 1.0  # in training
    charge: float = 0.0  # in e; like the spin, no model here can see it
    spin: float = math.nan  # in whatever way the file counts it
    own_keys: bytes = b""  # as `own_keys.pack` gives them

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def volume(self) -> float:
        """0 for a molecule, and for a slab or wire whose cell is not complete."""
        (a, b, c), (d, e, f), (g, h, i) = self.cell.tolist()
        volume = abs(a * (e * i - f * h) - b * (d * i - f * g) + c * (d * h - e * g))
        return volume if any(self.pbc.tolist()) and math.isfinite(volume) else 0.0

    @property
    def where(self) -> str:
        return place(self.source.path, self.index, self.name)

    def left_out(self, reason: str, fault: bool = False) -> "LeftOut":
        return LeftOut(self.source.path, self.index, reason, self.name, fault)

    @classmethod
    def from_atoms(cls, atoms: Any, **rest: Any) -> "Frame":
        """The geometry of an ASE `Atoms`."""
        return cls(atoms.numbers, atoms.positions, atoms.cell.array, atoms.pbc, **rest)

    def to_atoms(self) -> Any:
        """Its geometry as ASE's `Atoms`."""
        from ase import Atoms  # here, since the driver has no ASE

        return Atoms(self.numbers, self.positions, cell=self.cell, pbc=self.pbc)


@dataclass(frozen=True, slots=True)
class LeftOut:
    """A frame that is not used. A `fault` stops a study, unless bad frames are to be skipped."""

    path: str
    frame: int
    reason: str
    name: str = ""
    fault: bool = False

    def __str__(self) -> str:
        return f"{place(self.path, self.frame, self.name)}: {self.reason}"


def check_size(natoms: int) -> int:
    """For a reader, before it makes room for a structure."""
    if natoms > limits.ATOMS_PER_STRUCTURE:
        raise ValueError(f"a structure has over {limits.ATOMS_PER_STRUCTURE:,} atoms, which is the limit")
    return natoms


def place(path: str, index: int, name: str = "") -> str:
    where = f"{path}, frame {index}" if path else "the structure"
    return f"{where} ({name})" if name else where
