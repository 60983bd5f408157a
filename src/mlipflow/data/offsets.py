"""What is left of energies per atom once element references have explained all that they can."""

import numpy as np

from mlipflow.data.dataset import Dataset


def atomic_fractions(data: Dataset) -> np.ndarray:
    """The fraction of each of the data's elements in each structure."""
    present = np.flatnonzero(data.composition.sum(0))
    return data.composition[:, present].toarray() / data.natoms[:, None]


def has_spare_structures(fractions: np.ndarray) -> bool:
    """Whether the references alone can't explain nearly everything."""
    return len(fractions) >= 2 * np.linalg.matrix_rank(fractions.T @ fractions) + 5


def off_composition(
    fractions: np.ndarray, values: np.ndarray, use: np.ndarray | None = None, rounds: int = 8
) -> np.ndarray:
    """Residuals of a fit of least absolute deviations on the rows in `use`; with one round, of least squares."""
    base = np.ones(len(values)) if use is None else use + 1e-9  # the other rows still fix elements that only they have
    weights, residuals = base, values
    for _ in range(rounds):
        weighted = fractions.T * weights
        residuals = values - fractions @ np.linalg.lstsq(weighted @ fractions, weighted @ values, rcond=1e-14)[0]
        weights = base / np.maximum(np.abs(residuals), 1e-3)
    return residuals
