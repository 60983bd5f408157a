"""Element reference energies. Arrays of them are indexed by atomic number."""

import numpy as np

from mlipflow.data.dataset import Dataset
from mlipflow.data.elements import NUMBERS, SYMBOLS
from mlipflow.models.periodic import places

PENALTIES = 10.0 ** np.arange(-16, 1.1, 0.25)
MOST_NOISE = 0.2  # eV/atom
SAME_SCALE = 1.0  # eV/atom
FAR_OFF = 0.5  # eV/atom
MANY_ELEMENTS = 8
COMMON = 100.0  # prior variance of a shift shared by all elements, relative to that of their own
HINT = 3.0  # prior spread of the multiple of a hint, on the same scale


def with_atom_energies(references: np.ndarray, atom_energies: dict[str, float]) -> np.ndarray:
    changed = references.copy()
    changed[[NUMBERS[element] for element in atom_energies]] = list(atom_energies.values())
    return changed


def roughness(references: np.ndarray, atom_energies: dict[str, float]) -> np.ndarray:
    """How far each atom energy's change from `references` lies from that of its neighbours by atomic number.

    Another functional changes the energies of solids smoothly. The rest is peculiar to the free atom, as in the
    lanthanides, so it hints at the shift of an element that the data lacks.
    """
    rough, numbers = np.zeros(len(SYMBOLS)), np.sort([NUMBERS[element] for element in atom_energies])
    if len(numbers) >= MANY_ELEMENTS:
        change = (with_atom_energies(references, atom_energies) - references)[numbers]
        before, after = (np.interp(numbers[1:-1] + step, numbers, change) for step in (-1, 1))
        rough[numbers[1:-1]] = change[1:-1] - (before + after) / 2
    return rough


def on_one_scale(data: Dataset, predicted: np.ndarray) -> bool:
    """Whether a model's references say anything about the labels' own, as they don't for all-electron energies.

    If not, nothing is gained by staying near them. The fit is then by least squares, which no constant added to an
    element's energies can change.
    """
    shifts = ((data.rows["energy"] - predicted) / data.natoms)[data.has("energy")]
    return not len(shifts) or bool(np.quantile(np.abs(shifts - np.median(shifts)), 0.95) < SAME_SCALE)


def fit_shift(data: Dataset, predicted: np.ndarray, caution: float = 1.0, hint: np.ndarray | None = None) -> np.ndarray:
    """What to add to a model's references so that its `predicted` energies best fit the labels.

    It is a ridge regression on energies per atom, whose penalty is `caution` times that of the highest marginal
    likelihood. A caution of 0 gives least squares.

    With few elements, what the compositions can't determine stays at 0. With many, it comes from neighbours in the
    periodic table, which also reaches elements that the data lacks, and may follow a multiple of `hint`.
    """
    labelled = np.flatnonzero(data.has("energy") & (data.rows["weight"] > 0))
    if not len(labelled):
        return np.zeros(len(SYMBOLS))
    natoms = data.natoms[labelled]
    fractions = data.composition[labelled].toarray() / natoms[:, None]
    prior = np.eye(len(SYMBOLS))
    if fractions.any(0).sum() >= MANY_ELEMENTS:
        prior = np.column_stack([np.linalg.cholesky(_prior_covariance()), *([] if hint is None else [HINT * hint])])
    features, targets = fractions @ prior, (data.rows["energy"] - predicted)[labelled] / natoms
    weights = data.rows["weight"][labelled]
    trust = _trust(features, targets, min(caution, 1.0)) * np.sqrt(weights / weights.mean())
    return prior @ _ridge(features * trust[:, None], targets * trust, caution)


def _trust(features: np.ndarray, targets: np.ndarray, caution: float) -> np.ndarray:
    """1, but less for the few structures that the model gets wildly wrong, such as the collapsed end of an MD run."""
    trust = np.ones(len(targets))
    for _ in range(6):
        misfit = np.abs(targets - features @ _ridge(features * trust[:, None], targets * trust, caution))
        limit = max(FAR_OFF, 5 * np.median(misfit))
        before, trust = trust, limit / np.maximum(misfit, limit)
        if np.allclose(before, trust, atol=0.01):
            break
    return trust


def _prior_covariance() -> np.ndarray:
    points = places() / [4, 4, 8]
    return COMMON + np.exp(-np.abs(points[:, None] - points).sum(2)) + 1e-6 * np.eye(len(points))


def _ridge(features: np.ndarray, targets: np.ndarray, caution: float) -> np.ndarray:
    u, s, vt = np.linalg.svd(features, full_matrices=False)
    s[s < 1e-9 * s.max()] = 0
    projected, damping = u.T @ targets, 1 + s**2 / PENALTIES[:, None]
    noise = ((projected**2 / damping).sum(1) + ((targets - u @ projected) ** 2).sum()) / len(targets) + 1e-20
    surprise = len(targets) * np.log(noise) + np.log(damping).sum(1)
    # A handful of structures can't tell a large shift from large noise, but we know that it is a shift.
    surprise[noise > max(MOST_NOISE**2, 2 * noise[0])] = np.inf
    penalty = PENALTIES[np.argmax(surprise < surprise.min() + 0.1)]  # the weakest of equals
    return vt.T @ (s / np.maximum(s**2 + caution * penalty, 1e-300) * projected)
