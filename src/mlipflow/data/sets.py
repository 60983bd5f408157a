"""All the frames of a study, with what is known of each once they are read and once they are split."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mlipflow.data.dataset import Dataset
from mlipflow.data.roles import OWN, THREE_SETS, Role, Subset

SET_NAMES = (*THREE_SETS, "gap", "other", "replay")
ALL_DATA = "all data"


@dataclass
class Pool:
    data: Dataset
    role: np.ndarray  # [frames] of Role
    earlier: np.ndarray  # [frames] of Subset: where the previous round had each, or UNASSIGNED

    @classmethod
    def open(cls, folder: Path) -> "Pool":
        return cls(Dataset.open(folder), *np.load(folder / "roles.npy"))

    def save(self, folder: Path) -> None:
        self.data.save(folder)
        np.save(folder / "roles.npy", np.stack([self.role, self.earlier]))

    def has_role(self, *roles: Role) -> np.ndarray:
        return np.isin(self.role, roles)


@dataclass
class Sets:
    pool: Pool
    subset: np.ndarray  # [frames] of Subset
    groups: np.ndarray  # [frames]; those of one group are not independent of each other

    @classmethod
    def open(cls, pool: Path, split: Path) -> "Sets":
        return cls(Pool.open(pool), *np.load(split))

    def save(self, split: Path) -> None:
        np.save(split, np.stack([self.subset, self.groups]))

    @property
    def data(self) -> Dataset:
        return self.pool.data

    def indices(self, name: str, fraction: float = 1.0, seed: int = 0) -> np.ndarray:
        """One of `SET_NAMES`, or `ALL_DATA`. Of the training set, a fraction can be had."""
        own, subset = self.pool.has_role(*OWN), self.subset
        if name in THREE_SETS:
            chosen = own & (subset == THREE_SETS[name])
        elif name == ALL_DATA:
            chosen = own & (subset != Subset.LEFT_OUT)
        elif name == "gap":
            chosen = subset == Subset.GAP
        else:
            chosen = self.pool.has_role(Role.OTHER_DATA if name == "other" else Role.REPLAY_DATA)
            chosen &= np.isin(subset, (Subset.TRAIN, Subset.TEST))
        indices = np.flatnonzero(chosen)
        return nested_sample(indices, fraction, seed) if name == "train" and fraction < 1 else indices

    def take(self, name: str) -> Dataset:
        return self.data.take(self.indices(name))


def nested_sample(train: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """A fraction of the training set. For one seed, each smaller fraction lies within each larger one."""
    return np.sort(np.random.default_rng(seed).permutation(train)[: max(round(fraction * len(train)), 1)])
