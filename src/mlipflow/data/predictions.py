"""What a model predicts for a run of structures."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mlipflow.data.dataset import Dataset
from mlipflow.files import replacing


class Predictions(NamedTuple):
    """Laid out as a `Dataset` lays out its labels, with NaN for what a model doesn't give."""

    energy: np.ndarray  # [structures]
    forces: np.ndarray  # [atoms, 3]
    stress: np.ndarray  # [structures, 3, 3]

    @classmethod
    def labels_of(cls, data: Dataset) -> "Predictions":
        return cls(data.rows["energy"], data.atoms["force"], data.rows["stress"])

    @classmethod
    def join(cls, parts: Sequence["Predictions"]) -> "Predictions":
        empty = cls(np.empty(0), np.empty((0, 3)), np.empty((0, 3, 3)))
        return cls(*(np.concatenate(arrays) for arrays in zip(empty, *parts, strict=True)))

    @classmethod
    def load(cls, path: Path) -> "Predictions":
        with np.load(path) as arrays:
            return cls(*(arrays[name] for name in cls._fields))

    def save(self, path: Path) -> None:
        with replacing(path) as temporary:
            np.savez(temporary, energy=self.energy, forces=self.forces, stress=self.stress)

    def take(self, data: Dataset, indices: np.ndarray) -> "Predictions":
        """The part for `data.take(indices)`."""
        return Predictions(self.energy[indices], self.forces[data.atom_indices(indices)], self.stress[indices])
