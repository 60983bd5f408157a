"""Finding labels in the wrong unit, sign or order, by trying which convention fits the foundation."""

from collections.abc import Callable, Iterator
from itertools import permutations, product
from typing import Any

import numpy as np

from mlipflow import units
from mlipflow.data.dataset import Dataset
from mlipflow.data.offsets import atomic_fractions, has_spare_structures, off_composition
from mlipflow.data.predictions import Predictions
from mlipflow.data.readers.labels import VOIGT, stress_factor
from mlipflow.errors import listing

# Misfits are relative to the size of the prediction, so labels that have nothing to do with it score about 1 or more.
FITS, FAILS, CLEARLY = 0.6, 0.7, 1.7
SAMPLE = 300  # structures from each file
OWN_CHECK = 5  # a file with fewer structures is checked together with others like it
SHEAR = ("yz", "xz", "xy")

Convention = dict[str, Any]


def wrong_conventions(data: Dataset, predicted: Predictions) -> list[str]:
    causes: dict[str, list[str]] = {}
    for indices in _files(data):
        indices = np.random.default_rng(0).permutation(indices)
        assumed = data.sources[data.rows["source"][indices[0]]].convention
        for label, check in (("energy", _energy), ("forces", _forces), ("stress", _stress)):
            chosen = indices[data.has(label)[indices]][: SAMPLE * (4 if label == "energy" else 1)]
            if len(chosen) and (cause := check(data.take(chosen), predicted.take(data, chosen), assumed)):
                causes.setdefault(cause, []).append(data[chosen[0]].source.path)
    return [f"{listing(dict.fromkeys(paths), 3)}: {cause}" for cause, paths in causes.items()]


def _files(data: Dataset) -> Iterator[np.ndarray]:
    paths, file = np.unique([source.path for source in data.sources], return_inverse=True)
    sizes = np.bincount(file[data.rows["source"]], minlength=len(paths))
    names = [
        f"{source.convention}{source.format}{source.path if sizes[k] >= OWN_CHECK else ''}" if source.convention else ""
        for source, k in zip(data.sources, file, strict=True)
    ]
    kinds, kind = np.unique(names, return_inverse=True)
    of_frame = kind[data.rows["source"]]
    parts = np.split(np.argsort(of_frame, kind="stable"), np.cumsum(np.bincount(of_frame, minlength=len(kinds)))[:-1])
    # A DFT code's own output has no convention to get wrong.
    return (part for name, part in zip(kinds, parts, strict=True) if name and len(part))


def _better(assumed: Convention, misfit: Callable[[Convention], float], **choices: Any) -> Convention | None:
    """The settings that must change, if others fit clearly better."""
    candidates = [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]
    best, now = min(candidates, key=misfit), misfit(assumed)
    if misfit(best) < FITS and now > max(FAILS, CLEARLY * misfit(best)):
        return {key: value for key, value in best.items() if value != assumed[key]}
    return None


def _misfit(labels: np.ndarray, predicted: np.ndarray) -> float:
    """By the median row, so that a few wild ones decide nothing."""
    size = np.linalg.norm(predicted, axis=1)
    strong = size >= np.median(size)
    return float(np.median(np.linalg.norm(labels - predicted, axis=1)[strong] / np.maximum(size[strong], 1e-12)))


def _advice(cause: str, change: Convention | None) -> str:
    if not change:
        return ""
    names = {key.replace("_", "-"): value for key, value in change.items()}
    flags = [f"--{k}" if v is True else f"--no-{k}" if v is False else f"--{k} {v}" for k, v in names.items()]
    return f"{cause}. Pass {' '.join(flags)}."


def _energy(data: Dataset, predicted: Predictions, assumed: Convention) -> str:
    def factor(convention: Convention) -> np.ndarray:
        return units.ENERGY[convention["energy_unit"]] * np.where(convention["energy_per_atom"], data.natoms, 1)

    raw, fractions, expected = (
        data.rows["energy"] / factor(assumed),
        atomic_fractions(data),
        predicted.energy / data.natoms,
    )
    spread = np.median(np.abs(off_composition(fractions, expected))) if has_spare_structures(fractions) else 0

    def misfit(convention: Convention) -> float:
        difference = raw * factor(convention) / data.natoms - expected
        if spread > 0.005:
            return float(np.median(np.abs(off_composition(fractions, difference))) / spread)
        # Too few or too similar structures to see past the element references: only a near match of totals counts.
        return float(np.median(np.abs(difference / expected))) * 4 if data.natoms.min() >= 8 else 1.0

    choices = units.ENERGY if spread > 0.005 else [assumed["energy_unit"]]
    change = _better(assumed, misfit, energy_unit=choices, energy_per_atom=(False, True))
    per_atom = (change or {}).get("energy_per_atom")
    return _advice("the energies look " + ("per atom, not per cell" if per_atom else "like another unit"), change)


def _forces(data: Dataset, predicted: Predictions, assumed: Convention) -> str:
    def factor(convention: Convention) -> float:
        return units.FORCE[convention["force_unit"]] * (-1 if convention["gradients"] else 1)

    if np.abs(predicted.forces).mean() < 0.02:  # relaxed structures say nothing
        return ""
    raw = data.atoms["force"] / factor(assumed)
    change = _better(
        assumed, lambda c: _misfit(raw * factor(c), predicted.forces), force_unit=units.FORCE, gradients=(False, True)
    )
    gradients = "gradients" in (change or {})
    return _advice("the forces look " + ("reversed, as gradients are" if gradients else "like another unit"), change)


def _stress(data: Dataset, predicted: Predictions, assumed: Convention) -> str:
    volume = np.abs(np.linalg.det(data.rows["cell"]))[:, None]
    labels, expected = (stress[:, *VOIGT] for stress in (data.rows["stress"], predicted.stress))

    def scaled(convention: Convention) -> np.ndarray:
        new, old = (stress_factor(c["stress_unit"], c["stress_positive"], volume) for c in (convention, assumed))
        return labels * (new / old)

    def reordered(shear: np.ndarray, order: str) -> np.ndarray:
        in_file = shear[:, [SHEAR.index(name) for name in assumed["shear_order"].split(",")]]
        return in_file[:, [order.split(",").index(name) for name in SHEAR]]

    def centred(stress: np.ndarray) -> np.ndarray:
        # Another functional shifts the pressure of every structure.
        return stress - np.median(stress[:, :3].mean(1)) * np.array([1, 1, 1, 0, 0, 0])

    def misfit(convention: Convention) -> float:
        stress = centred(scaled(convention))
        return min(_misfit(np.hstack([stress[:, :3], reordered(stress[:, 3:], o)]), centred(expected)) for o in orders)

    orders, change = [",".join(order) for order in permutations(SHEAR)], {}
    if np.abs(centred(expected)).mean() > 0.02 * units.GPA:
        change = _better(assumed, misfit, stress_unit=units.STRESS, stress_positive=("tension", "compression")) or {}
    if np.abs(expected[:, 3:]).mean() > 0.02 * units.GPA:
        shear = scaled(assumed | change)[:, 3:]
        fit = _better(
            assumed, lambda c: _misfit(reordered(shear, c["shear_order"]), expected[:, 3:]), shear_order=orders
        )
        change |= fit or {}
    faults = {"stress_unit": "unit", "stress_positive": "sign", "shear_order": "order of shear components"}
    virial = ", as a virial has" if change.get("stress_unit") == "eV" else ""
    return _advice(f"the stress seems to have another {' and '.join(faults[key] for key in change)}{virial}", change)
