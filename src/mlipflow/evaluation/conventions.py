"""Finding labels in the wrong unit, sign or order, by trying which convention fits the foundation."""

from collections.abc import Callable, Iterator
from itertools import permutations, product
from typing import Any

import numpy as np

from mlipflow import units
from mlipflow.data.dataset import Dataset
from mlipflow.data.offsets import atomic_fractions, has_spare_structures, off_composition
from mlipflow.data.parts import part_flags
from mlipflow.data.predictions import Predictions
from mlipflow.data.readers.labels import VOIGT, Convention, stress_factor
from mlipflow.evaluation.where import kinds_of, locate

# Misfits are relative to the size of the prediction, so labels that have nothing to do with it score about 1 or more.
FITS, FAILS, CLEARLY = 0.6, 0.7, 1.7
FITS_CLOSELY = 0.4  # for a single frame
SAMPLE = 300  # structures from each file
FEWEST = 5  # structures that can show a fault; a smaller file is checked together with others like it
STRETCHES = (25, 100)  # frames
SHEAR = ("yz", "xz", "xy")
NORMAL = np.array([1, 1, 1, 0, 0, 0])  # of six components
CHOICES: dict[str, dict[str, Any]] = {
    "forces": {"force_unit": [unit for unit in units.FORCE if unit != "Ha/A"], "gradients": (False, True)},
    "stress": {
        "stress_unit": ("eV/A3", "GPa", "kbar", "bar", "eV", "Ha/Bohr3", "Ry/Bohr3"),
        "stress_positive": ("tension", "compression"),
        "shear_order": [",".join(order) for order in permutations(SHEAR)],
    },
}
TOO_SMALL = {"forces": 0.05, "stress": 0.03 * units.GPA}  # a frame's root mean square, to tell anything


def wrong_conventions(data: Dataset, predicted: Predictions) -> list[str]:
    """Each cause, with the flags that mend it and spoil nothing else."""
    causes, alike = list[str](), kinds_of([str(source.convention) for source in data.sources])[data.rows["source"]]
    for members in (np.flatnonzero(alike == kind) for kind in np.unique(alike)):
        # A DFT code's own output has no convention to get wrong.
        assumed = data.sources[data.rows["source"][members[0]]].convention
        for label in ("energy", "forces", "stress") if assumed else ():
            if len(chosen := members[data.has(label)[members]]):
                others = data.take(np.setdiff1d(np.flatnonzero(data.has(label)), chosen))
                causes += _causes(data.take(chosen), predicted.take(data, chosen), label, assumed, others)
    return causes


def _causes(data: Dataset, predicted: Predictions, label: str, assumed: Convention, others: Dataset) -> Iterator[str]:
    """For frames that were all read by one convention. Flags would reach the `others` too."""
    by_file: dict[tuple, np.ndarray] = {}
    for members in _files(data):
        sample = np.random.default_rng(0).permutation(members)[: SAMPLE * (4 if label == "energy" else 1)]
        if change := WHOLE_FILES[label](data.take(sample), predicted.take(data, sample), assumed):
            by_file.setdefault(tuple(change.items()), np.zeros(len(data), bool))[members] = True
    misfits = None if label == "energy" else FrameMisfits(data, predicted, label, assumed)
    if misfits and not by_file and (change := misfits.change_for_a_part()):
        by_file[tuple(change.items())] = np.zeros(len(data), bool)
    for items, in_files in by_file.items():
        change = dict(items)
        votes = misfits.votes(change) if misfits else np.zeros(len(data))
        if np.abs(votes).max() < 1:
            votes = np.where(in_files, 1.0, -1.0)
        where = locate(data, votes, in_files)
        spoils = any(source.convention and not source.convention["overrides_flags"] for source in others.used_sources)
        if where.is_all and not spoils and not assumed["overrides_flags"]:
            remedy = f"Pass {_flags(change)}."
        elif where.selectors:
            remedy = f"Pass {part_flags(change, where.selectors)}."
        else:
            remedy = (
                f"Move them to a file of their own and convert it with {_flags(change)}, or pass --{label}-key none."
            )
        yield f"{where.words}: {_fault(label, change)}. {remedy}"


def _files(data: Dataset) -> Iterator[np.ndarray]:
    file = kinds_of([source.path for source in data.sources])[data.rows["source"]]
    file = np.where(np.bincount(file)[file] >= FEWEST, file + 1, 0)
    parts = np.split(np.argsort(file, kind="stable"), np.cumsum(np.bincount(file))[:-1])
    return (part for part in parts if len(part))


def _flags(change: Convention) -> str:
    names = {key.replace("_", "-"): value for key, value in change.items()}
    return " ".join(f"--{k}" if v is True else f"--no-{k}" if v is False else f"--{k} {v}" for k, v in names.items())


def _fault(label: str, change: Convention) -> str:
    if label == "energy":
        return "the energies look " + (
            "per atom, not per cell" if change.get("energy_per_atom") else "like another unit"
        )
    if label == "forces":
        alike = " (Ha/A is 6% larger than Ry/Bohr, and fits as well)" * (change.get("force_unit") == "Ry/Bohr")
        return (
            "the forces look "
            + ("reversed, as gradients are" if "gradients" in change else "like another unit")
            + alike
        )
    faults = {"stress_unit": "unit", "stress_positive": "sign", "shear_order": "order of shear components"}
    virial = ", as a virial has" if change.get("stress_unit") == "eV" else ""
    return f"the stress seems to have another {' and '.join(faults[key] for key in change)}{virial}"


def _candidates(assumed: Convention, **choices: Any) -> list[Convention]:
    """Each as its changes to what was assumed."""
    everything = (zip(choices, values, strict=True) for values in product(*choices.values()))
    return [{key: value for key, value in each if value != assumed[key]} for each in everything]


def _force_factor(convention: Convention) -> float:
    return units.FORCE[convention["force_unit"]] * (-1 if convention["gradients"] else 1)


def _restressed(data: Dataset, assumed: Convention, change: Convention) -> np.ndarray:
    """`[structures, 6]`: the stress labels, had they been read with this change."""
    convention, volume = assumed | change, np.abs(np.linalg.det(data.rows["cell"]))[:, None]
    new, old = (stress_factor(c["stress_unit"], c["stress_positive"], volume) for c in (convention, assumed))
    in_file = [3 + SHEAR.index(name) for name in assumed["shear_order"].split(",")]
    shear = [in_file[convention["shear_order"].split(",").index(name)] for name in SHEAR]
    return data.rows["stress"][:, *VOIGT][:, [0, 1, 2, *shear]] * (new / old)


class FrameMisfits:
    """Each frame on its own, which shows a convention that is wrong in only a part of a file."""

    def __init__(self, data: Dataset, predicted: Predictions, label: str, assumed: Convention) -> None:
        self.data, self.label, self.assumed = data, label, assumed
        self.stress = predicted.stress[:, *VOIGT]
        if label == "forces":
            labels = np.nan_to_num(data.atoms["force"])
            expected = np.where(np.isnan(data.atoms["force"]), 0, predicted.forces)
            pairs = ((labels, labels), (labels, expected), (expected, expected))
            self.products = [np.bincount(data.owner, (a * b).sum(1)) / (3 * data.natoms) for a, b in pairs]

    def pair(self, change: Convention) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each frame's misfit as read and with the change, and whether its prediction is large enough to tell."""
        if self.label == "forces":
            labels, both, size = self.products
            factor = _force_factor(self.assumed | change) / _force_factor(self.assumed)
            errors = [f**2 * labels - 2 * f * both + size for f in (1, factor)]
        elif change.keys() == {"shear_order"}:
            # By the shear's direction alone: a foundation may have a shear modulus several times too low.
            shear, size = self.stress[:, 3:], (self.stress[:, 3:] ** 2).mean(1)
            either = (_restressed(self.data, self.assumed, each)[:, 3:] for each in ({}, change))
            scaled = (each * np.sqrt(size / ((each**2).mean(1) + 1e-30))[:, None] for each in either)
            errors = [((each - shear) ** 2).mean(1) for each in scaled]
        else:
            differences = [_restressed(self.data, self.assumed, each) - self.stress for each in ({}, change)]
            # Another functional shifts the pressure of every structure.
            pressures = (each[:, :3].mean(1) for each in differences)
            shift = np.median(min(pressures, key=lambda each: np.median(np.abs(each - np.median(each))))) * NORMAL
            size = np.minimum((self.stress**2).mean(1), ((self.stress + shift) ** 2).mean(1))
            errors = [((each - shift) ** 2).mean(1) for each in differences]
        now, then = (np.sqrt(np.abs(each) / (size + 1e-30)) for each in errors)
        return now, then, size > TOO_SMALL[self.label] ** 2

    def votes(self, change: Convention) -> np.ndarray:
        """1 where a frame clearly wants the change, -1 where it is clearly right as it is, and otherwise near 0."""
        now, then, tells = self.pair(change)
        clear = 1.0 * ((then < FITS) & (now > 2 * then + 0.1)) - ((now < FITS) & (then > 2 * now + 0.1))
        return np.where(tells & (clear != 0), clear, 0.1 * (now - then) / (now + then + 1e-9))

    def change_for_a_part(self) -> Convention:
        """One that mends many of the frames that fail, in all the data or in a file, config_type, run or stretch."""
        data, best, most = self.data, dict[str, Any](), 0
        cells = [kinds_of([source.path for source in data.sources])[data.rows["source"]], np.zeros(len(data), int)]
        cells += [kinds_of(data.texts[key]) for key in ("config_type", "group")]
        cells += [np.arange(len(data)) // length for length in STRETCHES]
        for change in sorted(filter(None, _candidates(self.assumed, **CHOICES[self.label])), key=len):
            now, then, tells = self.pair(change)
            mended = (failing := tells & (now > FAILS)) & (then < FITS_CLOSELY) & (now > 2.5 * then)
            for cell in cells:
                counts = np.bincount(cell, mended)
                count = counts[(counts >= FEWEST + 3) & (counts > 0.35 * np.bincount(cell, failing))].sum()
                if count > 1.1 * most:
                    best, most = change, count
        return best


def _better(assumed: Convention, misfit: Callable[[Convention], float], **choices: Any) -> Convention:
    """The settings that must change, if others fit clearly better."""
    if (now := misfit({})) <= FAILS:
        return {}
    best = min(_candidates(assumed, **choices), key=misfit)
    return best if misfit(best) < FITS and now > CLEARLY * misfit(best) else {}


def _misfit(labels: np.ndarray, predicted: np.ndarray) -> float:
    """By the median row, so that a few wild ones decide nothing."""
    size = np.linalg.norm(predicted, axis=1)
    strong = size >= np.median(size)
    return float(np.median(np.linalg.norm(labels - predicted, axis=1)[strong] / np.maximum(size[strong], 1e-12)))


def _energy(data: Dataset, predicted: Predictions, assumed: Convention) -> Convention:
    def factor(convention: Convention) -> np.ndarray:
        return units.ENERGY[convention["energy_unit"]] * np.where(convention["energy_per_atom"], data.natoms, 1)

    raw, fractions = data.rows["energy"] / factor(assumed), atomic_fractions(data)
    expected = predicted.energy / data.natoms
    spread = np.median(np.abs(off_composition(fractions, expected))) if has_spare_structures(fractions) else 0

    def misfit(change: Convention) -> float:
        difference = raw * factor(assumed | change) / data.natoms - expected
        if spread > 0.005:
            return float(np.median(np.abs(off_composition(fractions, difference))) / spread)
        # Too few or too similar structures to see past the element references: only a near match of totals counts.
        return float(np.median(np.abs(difference / expected))) * 4 if data.natoms.min() >= 8 else 1.0

    choices = units.ENERGY if spread > 0.005 else [assumed["energy_unit"]]
    return _better(assumed, misfit, energy_unit=choices, energy_per_atom=(False, True))


def _forces(data: Dataset, predicted: Predictions, assumed: Convention) -> Convention:
    known = ~np.isnan(data.atoms["force"]).any(1)
    raw, expected = data.atoms["force"][known] / _force_factor(assumed), predicted.forces[known]
    if not known.any() or np.abs(expected).mean() < 0.02:  # relaxed structures say nothing
        return {}
    return _better(assumed, lambda c: _misfit(raw * _force_factor(assumed | c), expected), **CHOICES["forces"])


def _stress(data: Dataset, predicted: Predictions, assumed: Convention) -> Convention:
    def centred(stress: np.ndarray) -> np.ndarray:
        # Another functional shifts the pressure of every structure.
        return stress - np.median(stress[:, :3].mean(1)) * NORMAL

    def in_any_order(change: Convention) -> float:
        each = (_restressed(data, assumed, change | {"shear_order": order}) for order in orders)
        return min(_misfit(centred(stress), centred(expected)) for stress in each)

    def of_shear(order: Convention) -> float:
        return _misfit(_restressed(data, assumed, change | order)[:, 3:], expected[:, 3:])

    choices, expected, change = dict(CHOICES["stress"]), predicted.stress[:, *VOIGT], dict[str, Any]()
    orders = choices.pop("shear_order")
    if np.abs(centred(expected)).mean() > 0.02 * units.GPA:
        change = _better(assumed, in_any_order, **choices)
    if np.abs(expected[:, 3:]).mean() > 0.02 * units.GPA:
        change |= _better(assumed, of_shear, shear_order=orders)
    return change


WHOLE_FILES = {"energy": _energy, "forces": _forces, "stress": _stress}
