"""Element reference energies. Arrays of them are indexed by atomic number."""

import numpy as np

from mlipflow.data.dataset import Dataset
from mlipflow.data.elements import NUMBERS

PENALTIES = 10.0 ** np.arange(-8, 1.1, 0.5)
MANY_ELEMENTS = 8


def with_atom_energies(references: np.ndarray, atom_energies: dict[str, float]) -> np.ndarray:
    changed = references.copy()
    changed[[NUMBERS[element] for element in atom_energies]] = list(atom_energies.values())
    return changed


def fit_shift(data: Dataset, predicted: np.ndarray) -> np.ndarray:
    """What to add to a model's references so that its `predicted` energies best fit the labels."""
    labelled = np.flatnonzero(data.has("energy"))
    natoms = data.natoms[labelled]
    shares = data.composition[labelled].toarray() / natoms[:, None]
    return ridge(shares, (data.rows["energy"] - predicted)[labelled] / natoms)


def ridge(shares: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """Energies per element from energies per atom, by ridge regression with the penalty chosen by leave-one-out error.

    What the compositions can't determine stays at 0. Where there are many elements, a shift common to all of them is
    nearly free, and so reaches the elements that the data lacks.
    """
    if not len(residuals):
        return np.zeros(shares.shape[1])
    common = 10.0 if shares.any(0).sum() >= MANY_ELEMENTS else 0.0
    u, s, vt = np.linalg.svd(np.column_stack([shares, np.full(len(shares), common)]), full_matrices=False)
    s[s < 1e-9 * s.max()] = 0
    projected, squares = u.T @ residuals, u**2

    def left_out_error(penalty: float) -> float:
        kept = s**2 / (s**2 + penalty)
        return np.abs((residuals - u @ (kept * projected)) / np.maximum(1 - squares @ kept, 1e-12)).mean()

    errors = np.array([left_out_error(penalty) for penalty in PENALTIES])
    penalty = PENALTIES[np.argmax(errors <= 1.001 * errors.min())]  # the weakest of equals, as with one structure
    weights = vt.T @ (s / (s**2 + penalty) * projected)
    return weights[:-1] + common * weights[-1]
