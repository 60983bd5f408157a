"""Checking labels against the foundation's own predictions, before any training."""

from dataclasses import dataclass, field

import numpy as np
from ase.data import covalent_radii

from mlipflow import units
from mlipflow.data.dataset import Dataset
from mlipflow.data.elements import NUMBERS
from mlipflow.data.frame import Frame
from mlipflow.data.neighbours import find_edges
from mlipflow.data.offsets import atomic_fractions, has_spare_structures, off_composition
from mlipflow.data.parts import part_flags
from mlipflow.data.predictions import Predictions
from mlipflow.data.roles import LEARNT_FROM, Role
from mlipflow.evaluation.conventions import wrong_conventions
from mlipflow.evaluation.errors import error_sums
from mlipflow.evaluation.where import WITH_U, locate, with_hubbard_u
from mlipflow.targets import POTENTIAL

LEVEL_GAP = 0.1  # eV/atom between two levels of theory, at least
LEAST_U_SHIFT = 1.0  # eV for each metal atom; PBE and r2SCAN differ there by 0.4
WILD_ENERGY = 0.5  # eV/atom
WILD_FORCE = 10.0  # eV/Å
WILD_STRESS = 100 * units.GPA
MOST_WILD = 0.05  # if more frames than this share are far off, the foundation is what's wrong


@dataclass
class Findings:
    causes: list[str] = field(default_factory=list)  # faults of a whole file or set
    wild: dict[int, str] = field(default_factory=dict)  # by frame


def check_given_labels(data: Dataset, predicted: Predictions, role: np.ndarray) -> Findings:
    """The check of a study and of `inspect`, for frames of several roles.

    Test labels are held against the rest, but have no say in which of the rest are wild. Other chemistry is checked
    apart, since its forces show forgetting even at another level of theory.
    """
    found = Findings()
    for judged, beside in ((LEARNT_FROM, ()), ((Role.TEST_DATA,), LEARNT_FROM), ((Role.OTHER_DATA,), ())):
        if np.isin(role, judged).any():
            rows = np.flatnonzero(np.isin(role, (*judged, *beside)))
            findings = check_labels(data.take(rows), predicted.take(data, rows))
            found.causes += [cause for cause in findings.causes if cause not in found.causes]
            found.wild |= {int(rows[k]): reason for k, reason in findings.wild.items() if role[rows[k]] in judged}
    return found


def check_labels(data: Dataset, predicted: Predictions) -> Findings:
    if causes := wrong_conventions(data, predicted):
        return Findings(causes)
    labelled = np.flatnonzero(data.has("energy"))
    energies, wild = data.take(labelled), dict[int, str]()
    if len(labelled) and has_spare_structures(fractions := atomic_fractions(energies)):
        part = predicted.take(data, labelled)
        difference = (energies.rows["energy"] - part.energy) / energies.natoms
        for offsets in (
            _hubbard_level(energies, fractions, difference),
            _second_level(energies, part, fractions, difference),
        ):
            if offsets is not None:
                return Findings([_two_levels(energies, offsets)])
        residuals = off_composition(fractions, difference, rounds=20)
        far = np.abs(residuals) > max(WILD_ENERGY, 60 * np.median(np.abs(residuals)))
        far &= _force_misfit(energies, part) < 0.5
        wild |= _few(
            data, {labelled[k]: f"its energy is off by {residuals[k]:.3g} eV/atom" for k in np.flatnonzero(far)}
        )
    wild |= _few(data, _far(data, data.atoms["force"], predicted.forces, WILD_FORCE, "a force", 1, "eV/Å"))
    wild |= _few(data, _far(data, data.rows["stress"], predicted.stress, WILD_STRESS, "its stress", units.GPA, "GPa"))
    return Findings(wild={int(k): f"wild label: {reason}" for k, reason in wild.items()})


def _far(
    data: Dataset, labels: np.ndarray, predicted: np.ndarray, least: float, what: str, factor: float, unit: str
) -> dict[int, str]:
    def largest(values: np.ndarray) -> np.ndarray:
        each = np.nan_to_num(np.abs(values)).reshape(len(values), -1).max(1)
        return np.maximum.reduceat(each, data.rows["start"]) if values.ndim == 2 else each

    error = largest(labels - predicted)
    far = np.flatnonzero(error > np.maximum(least, 10 * largest(predicted)))
    return {int(k): f"{what} is off by {error[k] / factor:.3g} {unit}" for k in far}


def _few(data: Dataset, far: dict[int, str]) -> dict[int, str]:
    if len(far) > max(3, MOST_WILD * len(data)):
        return {}
    return {k: reason for k, reason in far.items() if not _squeezed(data[k])}


def _squeezed(frame: Frame) -> bool:
    """Foundations are known to be far off where atoms are pressed into each other."""
    i, j, _, r = find_edges(frame, 3.0)
    radii = covalent_radii[frame.numbers]
    return bool((r < 0.5 * (radii[i] + radii[j])).any())


def _force_misfit(data: Dataset, predicted: Predictions) -> np.ndarray:
    """For each structure, the force error relative to the forces; 0 without forces."""
    labels = data.atoms["force"]
    error, size = (np.bincount(data.owner, np.nansum(np.abs(f), 1)) for f in (labels - predicted.forces, labels))
    return error / (size + 0.6 * data.natoms)


def _hubbard_level(data: Dataset, fractions: np.ndarray, difference: np.ndarray) -> np.ndarray | None:
    """U shifts an energy by some eV for each metal atom, which leaves no gap where compositions vary."""
    metals = data.composition[:, [NUMBERS[each] for each in WITH_U[0]]].sum(1) * with_hubbard_u(data) / data.natoms
    own, residuals = (off_composition(fractions, each, rounds=1) for each in (metals, difference))
    if (metals > 0).sum() < 4 or own @ own < 1e-3:  # as when every compound of these metals is an oxide
        return None
    shift = own @ residuals / (own @ own)
    uncertainty = np.std(residuals - shift * own) / np.linalg.norm(own)
    return shift * metals if shift > max(LEAST_U_SHIFT, 8 * uncertainty) else None


def _second_level(
    data: Dataset, predicted: Predictions, fractions: np.ndarray, difference: np.ndarray
) -> np.ndarray | None:
    """Two levels of theory show as two populations, with a gap between their energy offsets.

    Returns each structure's offset from the first, in eV/atom: 0 within it, and NaN where it is in neither.
    """
    first, one_level = (off_composition(fractions, difference, rounds=rounds) for rounds in (1, 20))
    for inside in (np.ones(len(data), bool), first > 0, first < 0):
        if inside.sum() < 0.25 * len(data):
            continue
        for _ in range(5):
            residuals = off_composition(fractions, difference, inside)
            scatter = max(np.median(np.abs(residuals[inside])), 0.002)
            inside = np.abs(residuals) < 6 * scatter
        side = np.sign(np.median(residuals[~inside])) if not inside.all() else 0
        apart = side * residuals > max(LEVEL_GAP, 9 * scatter)
        if apart.sum() < max(4, 0.02 * len(data), 0.7 * (~inside).sum()) or not has_spare_structures(fractions[inside]):
            continue
        if all((np.abs(one_level[part]) < 6 * scatter).mean() > 0.7 for part in (apart, inside)):
            continue  # other references explain both, with no second level
        own = np.median(np.abs(off_composition(fractions[apart], difference[apart])))
        if own > max(4 * scatter, np.median(np.abs(residuals[apart])) / 12):
            continue  # a tail of the foundation's errors: no references make one level of it
        # Where the second population is of another kind, such as molecules or a hot liquid, the foundation may just be
        # poor at it. But then it errs by less than that kind differs in energy, and its forces err too.
        stability, misfit = off_composition(fractions, predicted.energy / data.natoms), _force_misfit(data, predicted)
        low, high = np.quantile(stability[inside], [0.01, 0.99])
        gap, kind = np.median(np.abs(residuals[apart])), np.median(stability[apart])
        unlike = max(low - 0.05 - kind, kind - high - 0.05, 0)
        forces_agree = np.median(misfit[apart]) < max(0.3, 1.5 * np.median(misfit[inside]))
        is_one_shift = (
            gap > max(WILD_ENERGY, 3 * unlike) and np.median(np.abs(np.abs(residuals[apart]) - gap)) < gap / 10
        )
        if (gap > unlike and forces_agree) or is_one_shift:
            return np.where(apart, residuals, np.where(inside, 0, np.nan))
    return None


def _two_levels(data: Dataset, offsets: np.ndarray) -> str:
    apart, inside = np.abs(offsets) > 0, offsets == 0
    votes, with_u = 1.0 * apart - inside, with_hubbard_u(data)
    # The part to name is that with U, or else the smaller one.
    by_u = votes[with_u].sum() - votes[~with_u].sum()
    votes *= np.sign(by_u) if abs(by_u) > 0.8 * np.abs(votes).sum() else -1 if votes.sum() > 0 else 1
    where = locate(data, votes)
    cause = " The Materials Project gives just these a Hubbard U." if where.words.startswith("The oxides") else ""
    flags = part_flags({"energy_key": "none"}, where.selectors) or "--energy-key none"
    return (
        f"{where.words}: the energies look like two levels of theory: these {(votes > 0).sum()} of {len(data)} "
        f"lie about {np.median(np.abs(offsets[apart])):.2g} eV/atom apart from the others.{cause} Use one level, or "
        f"keep their forces and stress without their energies. Pass {flags}."
    )


def compared(data: Dataset, predicted: Predictions) -> dict[str, dict[str, float]]:
    """For each label that the check could use: its structures, and how far the foundation is from it on average."""
    found, labelled = {}, np.flatnonzero(data.has("energy"))
    if len(labelled) and has_spare_structures(fractions := atomic_fractions(data.take(labelled))):
        residuals = off_composition(fractions, ((data.rows["energy"] - predicted.energy) / data.natoms)[labelled])
        found["energy_mae_mev_atom"] = {
            "structures": len(labelled),
            "difference": 1e3 * float(np.abs(residuals).mean()),
        }
    for key, metric in list(POTENTIAL.metrics.items())[1:]:
        if (difference := error_sums(data, predicted, metric).mean()) is not None:
            found[key] = {"structures": int(data.has(metric.label).sum()), "difference": difference}
    return found
