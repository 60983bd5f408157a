"""Splitting 50,000 frames: `python benchmarks/splitting.py KIND`, for md, rattles or compounds."""

import resource
import sys
import time

import numpy as np
from ase.build import bulk

from mlipflow.data.assign import Assignment
from mlipflow.data.dataset import Dataset
from mlipflow.data.frame import Frame
from mlipflow.data.roles import Role, Subset
from mlipflow.data.seen import Seen
from mlipflow.data.sets import Pool


def frames(kind: str, count: int):
    random, crystal = (
        np.random.default_rng(0),
        bulk("LiF", "rocksalt", a=4.1, cubic=True) * (1 if kind == "compounds" else 2),
    )
    shifts = np.zeros_like(crystal.positions)
    for _ in range(count):
        memory = 0.95 if kind == "md" else 0
        shifts = memory * shifts + np.sqrt(1 - memory**2) * random.normal(0, 0.1, shifts.shape)
        numbers = random.choice(random.integers(3, 20, 3), len(crystal)) if kind == "compounds" else crystal.numbers
        yield Frame(numbers, crystal.positions + shifts, crystal.cell.array, crystal.pbc)


def subsets(data: Dataset) -> np.ndarray:
    pool = Pool(data, np.full(len(data), Role.DATA), np.full(len(data), Subset.UNASSIGNED))
    return Assignment(pool, Seen(), []).sets((0.1, 0.2), 42, "grouped").subset


subsets(Dataset.from_frames(frames("rattles", 50)))  # compiles
data = Dataset.from_frames(frames(sys.argv[1], 50_000))
start, counts = time.perf_counter(), np.bincount(subsets(data))
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
print(f"{time.perf_counter() - start:.1f} s, {peak:.0f} MB at most; training, validation, test and gaps: {counts}")
