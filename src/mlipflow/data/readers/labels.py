"""Converting a frame's labels to ASE's units and signs, and setting its other keys aside."""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from mlipflow import units
from mlipflow.data import own_keys
from mlipflow.data.frame import Frame, Source
from mlipflow.data.parts import Part, parse_part
from mlipflow.data.readers.keys import WORDS, LabelKeys, family, label_keys, name_in, target_key, tidy
from mlipflow.data.readers.stated_units import stated_units, unit_keys
from mlipflow.errors import UserError, listing
from mlipflow.study import Conventions, Reading
from mlipflow.targets import FORMATION_ENERGY, POTENTIAL, Target

ASE_STRESS = ("eV/A3", "tension")
VASP_STRESS = ("kbar", "compression")
VIRIAL = ("eV", "compression")
VOIGT = ([0, 1, 2, 1, 0, 0], [0, 1, 2, 2, 2, 1])
UNITS = {
    "energy_unit": units.ENERGY,
    "force_unit": units.FORCE,
    "stress_unit": units.STRESS,
    "length_unit": units.LENGTH,
}
OUR_UNITS = {"energy_unit": "eV", "force_unit": "eV/A", "stress_unit": "eV/A3", "length_unit": "A"}
STATE_KEYS = {
    "charge": ("charge", "total_charge", "net_charge", "tot_charge", "molecular_charge"),
    "spin": ("spin", "multiplicity", "spin_multiplicity", "total_spin", "mult", "uhf"),
    "functional": ("functional", "xc", "xc_functional", "level_of_theory"),
}
Convention = dict[str, Any]  # the fields of `Conventions`


@dataclass(frozen=True)
class ReadOptions:
    reading: Reading = field(default_factory=Reading)
    target: Target | None = POTENTIAL  # whose labels to read; None for structures alone
    is_main: bool = True  # the data, in which --part and --weight-key must find frames, and not a further set

    @property
    def parts(self) -> list[Part]:
        return [parse_part(text) for text in self.reading.part]


@dataclass
class _Layout:
    """What the keys mean, for all the frames that have the same ones."""

    labels: dict[str, LabelKeys]
    units: dict[str, str]  # key -> setting
    state: dict[str, str]  # one of STATE_KEYS -> key


class Labeller:
    """Labels the frames of one file. `stress` is the format's own convention, and `stated` any units that it fixes."""

    def __init__(
        self,
        path: Path,
        kind: str,
        options: ReadOptions,
        stress: tuple[str, str] = ASE_STRESS,
        stated: Convention | None = None,
    ) -> None:
        self.path, self.kind, self.target, self.reading = str(path), kind, options.target, options.reading
        self.own_stress, self.stated, self.parts = stress, stated or {}, options.parts
        self.named = {label: getattr(self.reading, f"{label}_key") for label in WORDS}
        self._flags, self.bare = self.reading.only(Conventions), Source(self.path, kind)
        self._layouts: dict[tuple[str, ...], _Layout] = {}
        self._last = self.bare

    def label(
        self, frame: Frame, values: Mapping[str, Any], index: int, arrays: Mapping[str, Any] | None = None
    ) -> Frame:
        """`values` belong to the whole frame and `arrays` to its atoms. Neither holds its geometry."""
        all_values, arrays = values, arrays or {}
        values = {key: value for key, value in values.items() if value is not None}
        frame.index, frame.source = index, self.bare
        layout = self._layout(values, arrays)
        self._describe(frame, values, layout)
        stated = self.stated | self._stated(frame, values, layout)
        parts = [part for part in self.parts if part.holds(frame)]
        convention = self._flags | stated | {key: value for part in parts for key, value in part.convention.items()}
        if (length := units.LENGTH[convention["length_unit"] or "A"]) != 1:
            frame.positions, frame.cell = frame.positions * length, frame.cell * length

        used: dict[str, tuple[str, ...]] = {}
        if self.target is FORMATION_ENERGY:
            used = self._formation(frame, all_values, convention)
        elif self.target is POTENTIAL:
            ignored = {label for part in parts for label in part.ignored}
            used = self._potential(frame, {**values, **arrays}, layout, convention, ignored)
        keys = {label: each[0] for label, each in used.items()} or {"found": listing((*values, *arrays), 30)}
        convention["stress_unit"], convention["stress_positive"] = self._stress_convention(
            keys.get("stress", ""), convention
        )
        convention["overrides_flags"] = bool(stated or any(part.convention for part in parts))
        theory = json.loads(values.get(own_keys.SETTINGS, "{}"))
        if key := layout.state.get("functional"):
            theory["functional"] = str(values[key]).upper()
        source = Source(
            self.path, self.kind, keys, convention, theory, bool(used) and _is_predicted(frame, values, used)
        )
        frame.source = self._last = self._last if source == self._last else source
        frame.own_keys = self._own_keys(values, arrays, layout, used, stated)
        return frame

    def _layout(self, values: Mapping[str, Any], arrays: Mapping[str, Any]) -> _Layout:
        if (keys := (*values, str(values.get(own_keys.NOT_LABELS)), *arrays)) not in self._layouts:
            state = {
                what: key
                for what, names in STATE_KEYS.items()
                for key, value in values.items()
                if tidy(key) in names and not isinstance(value, list | dict | np.ndarray)
            }
            self._layouts[keys] = _Layout(label_keys(values, arrays, self.named), unit_keys(tuple(values)), state)
        return self._layouts[keys]

    def _describe(self, frame: Frame, values: Mapping[str, Any], layout: _Layout) -> None:
        frame.name = name_in(values)
        frame.config_type = str(values.get("config_type") or values.get("Config_type") or "")
        frame.group = str(values.get(own_keys.GROUP, ""))
        if (key := self.reading.group_key) and key in values:
            frame.group = f"{key}={values[key]}"
        if key := layout.state.get("charge"):
            frame.charge = _number_or(values[key], 0.0)
        if key := layout.state.get("spin"):
            frame.spin = _number_or(values[key], math.nan)
        if (key := self.reading.weight_key or "config_weight") in values:
            frame.weight = _number_or(values[key], math.nan)
            if not 0 <= frame.weight < math.inf:
                raise UserError(f"{frame.where}: {key} is {str(values[key])[:60]!r}. Give a weight of 0 or more.")

    def _stated(self, frame: Frame, values: Mapping[str, Any], layout: _Layout) -> Convention:
        keys = (each for each in layout.units.items() if self.target or each[1] == "length_unit")
        stated = {key: (setting, values[key]) for key, setting in keys}
        return stated_units(stated, UNITS, frame.where) if stated else {}

    def _potential(
        self, frame: Frame, values: Mapping[str, Any], layout: _Layout, convention: Convention, ignored: set[str]
    ) -> dict[str, tuple[str, ...]]:
        used = {}
        for label, keys in layout.labels.items():
            if label in ignored or _number_or(values.get(f"config_{label}_weight"), 1) == 0:  # MACE's placeholder
                continue
            if keys.alike and not keys.sure and not self.named[label]:
                raise UserError(
                    f"{frame.where} has no known key for the {label}, but has {listing(keys.alike)}. Name the key with "
                    f"--{label}-key, or pass --{label}-key none. The keys found are {listing(values, 30)}."
                )
            first, *others = [self._converted(label, key, values[key], frame, convention) for key in keys.sure] or [
                None
            ]
            if first is None:
                continue
            if not all(np.allclose(first, other, 1e-4, 1e-6, True) for other in others):
                differing = " and ".join(keys.sure)
                raise UserError(f"{frame.where} has differing labels {differing}. Choose with --{label}-key.")
            setattr(frame, label, first)
            used[label] = keys.sure
        return used

    def _converted(self, label: str, key: str, value: Any, frame: Frame, convention: Convention) -> Any:
        try:
            if label == "energy":
                if isinstance(value, bool | list) or (isinstance(value, np.ndarray) and value.ndim):
                    raise ValueError
                per_cell = len(frame) if convention["energy_per_atom"] else 1
                return float(value) * units.ENERGY[convention["energy_unit"]] * per_cell
            if label == "forces":
                sign = -1 if convention["gradients"] else 1
                return to_array(value).reshape(len(frame), 3) * (sign * units.FORCE[convention["force_unit"]])
            if not (volume := frame.volume):
                return None
            unit, positive = self._stress_convention(key, convention)
            return to_stress(to_array(value), unit, positive, volume, convention["shear_order"])
        except (ValueError, TypeError) as error:
            expected = {"energy": "one number", "forces": "three numbers an atom", "stress": "six or nine numbers"}
            raise UserError(
                f"{frame.where}: {key} is {str(value)[:60]!r}, but should be {expected[label]}, with decimal points."
            ) from error

    def _formation(self, frame: Frame, values: Mapping[str, Any], convention: Convention) -> dict[str, tuple[str, ...]]:
        key = target_key(tuple(values), self.reading.target, self.path)
        if (value := to_number(values[key], frame.where)) is not None:
            frame.energy = value * units.ENERGY[convention["energy_unit"]] * len(frame)
        return {"energy": (key,)}

    def _stress_convention(self, key: str, convention: Convention) -> tuple[str, str]:
        unit, positive = VIRIAL if "virial" in key.lower() else self.own_stress
        return convention["stress_unit"] or unit, convention["stress_positive"] or positive

    def _own_keys(
        self,
        values: Mapping[str, Any],
        arrays: Mapping[str, Any],
        layout: _Layout,
        used: dict[str, tuple[str, ...]],
        stated: Convention,
    ) -> bytes:
        """All but the labels, such that a file with these keys beside our labels is read right."""
        taken = {*own_keys.MARKS, own_keys.NOT_LABELS, *(key for keys in used.values() for key in keys)}
        like_labels = {key for keys in layout.labels.values() for key in (*keys.sure, *keys.alike)} - taken
        clashing = {key for key in like_labels if any(family(key, label) == "" for label in WORDS)}
        if not self.target or stated.items() - OUR_UNITS.items():
            clashing |= layout.units.keys()
        if not self.target:  # a prediction is not at the level of the structure's former labels
            clashing |= {layout.state.get("functional", ""), FORMATION_ENERGY.energy_key}
        info, columns = (
            {"original_" * (key in clashing) + key: value for key, value in each.items() if key not in taken}
            for each in (values, arrays)
        )
        if like_labels - clashing:
            info[own_keys.NOT_LABELS] = " ".join(sorted(like_labels - clashing))
        return own_keys.pack(info, columns)


def _is_predicted(frame: Frame, values: Mapping[str, Any], used: dict[str, tuple[str, ...]]) -> bool:
    if "model-labelled" in frame.config_type or values.get(own_keys.PREDICTED) in ("T", True):
        return True
    if own_keys.PREDICTED not in values:
        return False
    # With energies ignored, the forces are still the prediction's if the file's own energy is.
    energy = values.get(used["energy"][0] if "energy" in used else "energy")
    return math.isclose(_number_or(energy, math.nan), _number_or(values[own_keys.PREDICTED], math.nan), abs_tol=1e-6)


def _number_or(value: Any, otherwise: float) -> float:
    try:
        return otherwise if value is None else float(value)
    except (TypeError, ValueError):
        return otherwise


def to_array(value: Any) -> np.ndarray:
    """Of numbers, or of their text. Where spaces separate them, a comma within a number is not taken for one."""
    if isinstance(value, str):
        commas = "," if " " not in value.strip() or "[" in value else r",(?=\s)"
        value = re.sub(rf"_JSON|[\[\]]|{commas}", " ", value).split(maxsplit=100_000)
    return np.array(value, float)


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


def to_number(value: Any, where: str) -> float | None:
    """A formation energy as people and spreadsheets write it. Being a few eV at most, its comma is a decimal one."""
    text = str(value).strip().replace("\N{MINUS SIGN}", "-").replace(",", ".")
    if text.lower() in ("", "none", "null", "nan", "na", "n/a", "#n/a", "-"):
        return None
    try:
        return float(text)
    except ValueError:
        raise UserError(f"{where}: the target {str(value)[:60]!r} is not a number. Write it as in -1.25.") from None
