"""Fingerprints that know a structure again after it was reordered, rotated, wrapped or saved with fewer digits."""

import numpy as np

from mlipflow.data.dataset import Dataset

GRID = 0.01  # Å
_OFF_GRID = 0.38196601  # keeps round coordinates away from the grid's borders


def scramble(values: np.ndarray) -> np.ndarray:
    """Spread 64-bit integers over their range, so that sums of them identify sets (the SplitMix64 constants)."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def fingerprints(data: Dataset) -> np.ndarray:
    """One integer for each structure. Stored in model folders, so the method is part of their format."""
    parts = [_of(data.take(part)) for part in np.array_split(np.arange(len(data)), len(data.atoms) // 500_000 + 1)]
    return np.concatenate(parts)


def _of(data: Dataset) -> np.ndarray:
    cell = data.rows["cell"] * data.rows["pbc"][:, :, None]
    sides = np.concatenate([cell, cell - np.roll(cell, 1, axis=1)], axis=1)
    lengths = np.rint(np.linalg.norm(sides, axis=2) / GRID + _OFF_GRID)
    steps = np.maximum(lengths[:, :3], 1)[data.owner]

    positions = data.atoms["position"]
    fractions = np.einsum("ak,akl->al", positions, np.linalg.pinv(cell)[data.owner])
    along = np.rint(fractions * steps + _OFF_GRID) % steps
    across = np.rint((positions - np.einsum("al,alk->ak", fractions, cell[data.owner])) / GRID + _OFF_GRID)

    total = _combined(lengths)
    np.add.at(total, data.owner, _combined(np.column_stack([data.atoms["number"], along, across])))
    return total


def _combined(columns: np.ndarray) -> np.ndarray:
    total = np.zeros(len(columns), np.uint64)
    for column in columns.astype(np.int64).view(np.uint64).T:
        total = scramble(total + column)
    return total
