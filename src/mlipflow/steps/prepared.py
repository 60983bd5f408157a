"""A study's data as the preparation step leaves it for all the others."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mlipflow.data.dataset import Dataset
from mlipflow.data.sides import GAP, OTHER, REPLAY, TEST, TRAIN, VAL, subset

SIDES = {"train": TRAIN, "val": VAL, "test": TEST, "gap": GAP, "other": OTHER, "replay": REPLAY}


@dataclass
class Prepared:
    data: Dataset
    side: np.ndarray
    groups: np.ndarray

    @classmethod
    def open(cls, folder: Path) -> "Prepared":
        with np.load(folder / "split.npz") as split:
            return cls(Dataset.open(folder / "data"), split["side"], split["groups"])

    def save(self, folder: Path) -> None:
        self.data.save(folder / "data")
        np.savez(folder / "split.npz", side=self.side, groups=self.groups)

    def indices(self, name: str) -> np.ndarray:
        return np.flatnonzero(self.side == SIDES[name])

    def take(self, name: str) -> Dataset:
        return self.data.take(self.indices(name))

    def training(self, fraction: float | None, seed: int) -> np.ndarray:
        """A share of the training set; with no fraction, all of the study's own data."""
        if fraction is None:
            return np.flatnonzero(np.isin(self.side, (TRAIN, VAL, TEST, GAP)))
        return subset(self.indices("train"), fraction, seed)

    def scored(self, train: np.ndarray, formation: bool) -> dict[str, np.ndarray]:
        """The sets on which a case that trained on `train` is scored."""
        sets = {name: self.indices(name) for name in ("val", "test", "other")}
        return ({"train": train} if formation else {}) | {name: each for name, each in sets.items() if len(each)}
