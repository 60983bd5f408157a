"""Finding the labels among a record's keys, and converting them to ASE's units and signs."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from mlipflow import units
from mlipflow.data.frame import Frame, Source
from mlipflow.errors import UserError, listing
from mlipflow.study import Reading
from mlipflow.targets import FORMATION_ENERGY, POTENTIAL, Target

WORDS = {"energy": "free_energy|energy", "forces": "forces?", "stress": "stress(?:es)?|virials?"}
KNOWN_FAMILIES = ("", "ref", "dft")  # ASE's and NEP's keys, MACE's REF_*, GAP's dft_*
NOT_LABELS = re.compile(r"weight|sigma|kinetic|formation|cohesive|hull|fermi|abs_|energies|_std|max")
NOT_FORCES = re.compile(r"pos|vel|moment|mag|dipole|mask|spin|disp|coords|cell|image")
TARGET_KEYS = ("formation_energy_per_atom", "e_form", "eform", "formation_energy", "target")
NAMES = ("matpes_id", "material_id", "mp_id", "id", "name")
ASE_STRESS = ("eV/A3", "tension")
VASP_STRESS = ("kbar", "compression")
VOIGT = ([0, 1, 2, 1, 0, 0], [0, 1, 2, 2, 2, 1])
VIRIAL = ("eV", "compression")


@dataclass(frozen=True)
class ReadOptions:
    reading: Reading = field(default_factory=Reading)
    target: Target | None = POTENTIAL  # whose labels to read; None for structures alone


class Labeller:
    """Labels the frames of one file."""

    def __init__(self, path: Path, kind: str, options: ReadOptions, stress: tuple[str, str] = ASE_STRESS) -> None:
        self.path, self.kind, self.target, self.reading = str(path), kind, options.target, options.reading
        self.own_stress = stress
        self.named = tuple(getattr(self.reading, f"{label}_key") for label in WORDS)
        self._sources: dict[tuple[tuple[str, str], ...], Source] = {}

    def label(self, frame: Frame, values: Mapping[str, Any], index: int) -> Frame:
        frame.index, frame.source = index, self._source({})
        frame.name = name_in(values)
        frame.config_type = str(values.get("config_type") or values.get("Config_type") or "")
        frame.group = str(values.get("mlipflow_group", ""))  # as `inspect --write` keeps it
        if (key := self.reading.group_key) and values.get(key) is not None:
            frame.group = f"{key}={values[key]}"
        if self.target is FORMATION_ENERGY:
            self._formation(frame, values)
        elif self.target is POTENTIAL:
            self._potential(frame, values)
        return frame

    def _potential(self, frame: Frame, values: Mapping[str, Any]) -> None:
        present = tuple(key for key, value in values.items() if value is not None)
        used = {}
        for label, named, (keys, doubtful) in zip(WORDS, self.named, _candidates(present, self.named), strict=True):
            if label == "forces" and not keys and not named and self.kind != "MatPES":
                doubtful += tuple(k for k in present if _could_be_forces(k, values[k], len(frame)))
            if doubtful and not keys:
                raise UserError(
                    f"{frame.where} has no known key for the {label}, but has {listing(doubtful)}. Name the key with "
                    f"--{label}-key, or pass --{label}-key none. The keys found are {listing(present, 30)}."
                )
            if not keys or values.get(f"config_{label}_weight") == 0:  # MACE's mark of a placeholder
                continue
            first, *others = (self._converted(label, key, values[key], frame) for key in keys)
            if first is not None and not all(np.allclose(first, other, 1e-4, 1e-6, True) for other in others):
                raise UserError(f"{frame.where} has differing labels {' and '.join(keys)}. Choose with --{label}-key.")
            if first is not None:
                setattr(frame, label, first)
                used[label] = keys[0]
        frame.source = self._source(used or {"found": listing(present, 30)})

    def _converted(self, label: str, key: str, value: Any, frame: Frame) -> Any:
        reading = self.reading
        try:
            if label == "energy":
                if isinstance(value, bool | list) or np.ndim(value):
                    raise ValueError
                return float(value) * units.ENERGY[reading.energy_unit] * (len(frame) if reading.energy_per_atom else 1)
            array = np.array(value, float)
            if label == "forces":
                return array.reshape(len(frame), 3) * (units.FORCE[reading.force_unit] * (1 - 2 * reading.gradients))
            if not (volume := frame.volume):
                return None
            return to_stress(array, *self._stress_convention(key), volume, reading.shear_order)
        except (ValueError, TypeError) as error:
            expected = {"energy": "one number", "forces": "three numbers an atom", "stress": "six or nine numbers"}
            raise UserError(
                f"{frame.where}: {key} is {str(value)[:60]!r}, but should be {expected[label]}, with decimal points."
            ) from error

    def _formation(self, frame: Frame, values: Mapping[str, Any]) -> None:
        key = target_key(tuple(values), self.reading.target, self.path)
        frame.source = self._source({"energy": key})
        if (value := to_number(values[key], frame.where)) is not None:
            frame.energy = value * units.ENERGY[self.reading.energy_unit] * len(frame)

    def _stress_convention(self, key: str) -> tuple[str, str]:
        unit, positive = VIRIAL if "virial" in key.lower() else self.own_stress
        return self.reading.stress_unit or unit, self.reading.stress_positive or positive

    def _source(self, keys: dict[str, str]) -> Source:
        if (name := tuple(keys.items())) not in self._sources:
            convention = self.reading.model_dump(include={"energy_unit", "force_unit", "gradients", "shear_order"})
            convention["energy_per_atom"] = self.reading.energy_per_atom
            convention["stress_unit"], convention["stress_positive"] = self._stress_convention(keys.get("stress", ""))
            self._sources[name] = Source(self.path, self.kind, keys, convention)
        return self._sources[name]


def to_stress(array: np.ndarray, unit: str, positive: str, volume: float, shear_order: str = "yz,xz,xy") -> np.ndarray:
    if array.size != 6:  # six numbers in a wrong order are often saved as nine, so the order applies to these too
        array = (array.reshape(3, 3) + array.reshape(3, 3).T)[VOIGT] / 2
    return array.ravel()[_voigt(shear_order)] * stress_factor(unit, positive, volume)


def stress_factor(unit: str, positive: str, volume: Any) -> Any:
    return units.STRESS[unit] * (1 if positive == "tension" else -1) / (volume if unit == "eV" else 1)


@lru_cache
def _voigt(shear_order: str) -> np.ndarray:
    yz, xz, xy = (3 + shear_order.split(",").index(name) for name in ("yz", "xz", "xy"))
    return np.array([[0, xy, xz], [xy, 1, yz], [xz, yz, 2]])


@lru_cache(maxsize=256)
def _candidates(keys: tuple[str, ...], named: tuple[str | None, ...]) -> list[tuple[tuple[str, ...], tuple[str, ...]]]:
    """For each label, the keys that must agree on it, and the keys that may be it under an unknown name."""
    families = {label: {key: f for key in keys if (f := _family(key, label)) is not None} for label in WORDS}
    chosen = {_family(key, label) for label, key in zip(WORDS, named, strict=True) if key} - {None}
    whole_sets = set(families["energy"].values()) & set(families["forces"].values())
    result: list[tuple[tuple[str, ...], tuple[str, ...]]] = []
    for label, name in zip(WORDS, named, strict=True):
        found = families[label]
        if name:
            result.append(((name,) if name in keys else (), ()))
            continue
        sure = [key for key, family in found.items() if family in (chosen or KNOWN_FAMILIES)]
        if sure and not chosen:
            sure += [key for key, family in found.items() if family in whole_sets and key not in sure]
        # The free energy is the one whose gradient the forces are.
        free = {found[key] for key in sure if "free_energy" in key.lower()}
        sure = [key for key in sure if found[key] not in free or "free_energy" in key.lower()]
        alike = [key for key in keys if re.search(WORDS[label], key.lower()) and not NOT_LABELS.search(key.lower())]
        result.append((tuple(sure), tuple(alike)))
    return result


def _family(key: str, label: str) -> str | None:
    """`ref` for REF_energy and energy_ref, and the empty text for energy."""
    match = re.fullmatch(rf"(?:(.*?)_)??(?:{WORDS[label]})(?:_(.*))?", key.lower())
    return None if not match or NOT_LABELS.search(key.lower()) else "_".join(filter(None, match.groups()))


def _could_be_forces(key: str, value: Any, natoms: int) -> bool:
    fits = isinstance(value, np.ndarray) and value.shape == (natoms, 3) and value.dtype.kind == "f"
    return fits and not NOT_FORCES.search(key.lower()) and not re.search("force|stress|virial", key.lower())


@lru_cache(maxsize=256)
def target_key(keys: tuple[str, ...], named: str | None, path: str) -> str:
    found = [key for key in keys if tidy(key) in ((tidy(named),) if named else TARGET_KEYS)]
    if len(found) != 1:
        problem = f"has no column or key {named}" if named and not found else "has no one obvious formation energy"
        raise UserError(f"{path} {problem}. Name one of {listing(keys, 30)} with --target.")
    return found[0]


def tidy(key: str) -> str:
    return re.sub(r"[\s-]+", "_", key.strip().lower())


def name_in(values: Mapping[str, Any]) -> str:
    return next((str(values[key]).strip() for key in NAMES if values.get(key) is not None), "")


def to_number(value: Any, where: str) -> float | None:
    """A formation energy as people and spreadsheets write it. Being a few eV at most, its comma is a decimal one."""
    text = str(value).strip().replace("\N{MINUS SIGN}", "-").replace(",", ".")
    if text.lower() in ("", "none", "null", "nan", "na", "n/a", "#n/a", "-"):
        return None
    try:
        return float(text)
    except ValueError:
        raise UserError(f"{where}: the target {str(value)[:60]!r} is not a number. Write it as in -1.25.") from None
