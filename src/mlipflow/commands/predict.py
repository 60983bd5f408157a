"""`mlipflow predict`."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from ase.calculators.singlepoint import SinglePointCalculator
from ase.io.extxyz import key_val_str_to_dict
from ase.stress import full_3x3_to_voigt_6_stress

from mlipflow.commands.common import AnyModel, counted, given_structures, need_new_file, predictor_of, settings_of, warn
from mlipflow.data.elements import SYMBOLS
from mlipflow.data.frame import Frame, LeftOut, Source
from mlipflow.data.readers import read_all
from mlipflow.data.readers.labels import VOIGT, ReadOptions
from mlipflow.data.writers import XYZ_SUFFIXES, described, write_extxyz
from mlipflow.errors import UserError
from mlipflow.files import replacing
from mlipflow.models.predictor import Predictor
from mlipflow.spreadsheet import write_csv
from mlipflow.study import Computing, Geometry, Reading
from mlipflow.targets import Target


def predict(model: AnyModel, structures: Any, *, out: str | os.PathLike | None = None, **settings: Any) -> list[Any]:
    """Predict for any number of structures.

    Args:
        model: A model's folder, its name on the hub, or any ASE calculator.
        structures: Files, folders or patterns, or ASE's `Atoms`.
        out: A new file to stream the predictions to, in bounded memory: .extxyz, .xyz or .csv. If some structures
            can't be predicted, the others are written, and then an error lists them.
        settings: `accelerator`, `float_bits`, `type_map` and `length_unit`.

    Returns:
        Without `out`, new `Atoms` that hold the predictions, in the order given; an error if there is none for one.
    """
    computing, geometry = settings_of((Computing, Geometry), settings)
    options = ReadOptions(Reading(**geometry.only(Geometry)), target=None)
    given, path = given_structures(structures, labelled=False), Path(out) if out else None
    if path:
        need_new_file(path, (*XYZ_SUFFIXES, ".csv"))
    predictor, skipped, results = predictor_of(model, computing), list[str](), []
    frames = counted(_predicted(predictor, read_all(given, options), skipped))
    if path:
        with replacing(path) as temporary:
            if path.suffix.lower() == ".csv":
                write_csv(temporary, _rows(frames, predictor.target))
            else:
                write_extxyz(temporary, frames, predictor.target)
    else:
        results = [_as_atoms(frame, predictor.target) for frame in frames]
    if skipped:
        start = f"{path} is written, but has" if path else "There is"
        lines = "".join(f"\n  {reason}" for reason in skipped[:20])
        raise UserError(f"{start} no prediction for {len(skipped)} of the structures:{lines}")
    return results


def _usable(model: Predictor, given: Iterable[Frame | LeftOut], skipped: list[str]) -> Iterator[Frame]:
    for frame in given:
        if isinstance(frame, LeftOut):
            skipped.append(str(frame))
        elif not model.target.has_forces and (unseen := model.unseen(frame.numbers.tolist())):
            skipped.append(str(frame.left_out(model.unseen_message(unseen))))
        else:
            yield frame


def _predicted(model: Predictor, given: Iterable[Frame | LeftOut], skipped: list[str]) -> Iterator[Frame]:
    """The frames with the predictions as their labels. `skipped` gets a line for each that has none."""
    warned: set[str] = set()
    results = model.stream(_usable(model, given, skipped), refused=lambda _, error: skipped.append(str(error)))
    for frames, (energies, forces, stresses) in results:
        by_frame = np.split(forces, np.cumsum([len(frame) for frame in frames]))
        for frame, energy, force, stress in zip(frames, energies, by_frame, stresses, strict=False):
            if new := [element for element in model.unseen(frame.numbers.tolist()) if element not in warned]:
                warn(model.unseen_message(new))
                warned.update(new)
            known = [None if np.isnan(each).all() else each for each in (force, stress)]
            source = Source(frame.source.path, frame.source.format, model_labelled=True)
            yield replace(frame, energy=float(energy), forces=known[0], stress=known[1], source=source)


def _as_atoms(frame: Frame, target: Target) -> Any:
    atoms = frame.to_atoms()
    info, arrays = described(frame, target)
    atoms.info |= {key: _typed(value) for key, value in info.items()}
    atoms.arrays |= arrays
    if target.energy_per_atom:
        atoms.info[target.energy_key] = (frame.energy or 0) / len(frame)
    else:
        stress = None if frame.stress is None else full_3x3_to_voigt_6_stress(frame.stress)
        atoms.calc = SinglePointCalculator(atoms, energy=frame.energy, forces=frame.forces, stress=stress)
    return atoms


def _typed(value: Any) -> Any:
    """Extended XYZ's values were kept as text."""
    if not isinstance(value, str) or not re.fullmatch(r"[-+.\deE TF]+", value):
        return value
    return key_val_str_to_dict(f'key="{value}"')["key"]


def _rows(frames: Iterator[Frame], target: Target) -> Iterator[list[Any]]:
    stress_names = [f"stress_{part}_ev_a3" for part in ("xx", "yy", "zz", "yz", "xz", "xy")]
    names = (
        ["energy_ev", "energy_ev_atom", "max_force_ev_a", *stress_names] if target.has_forces else [target.energy_key]
    )
    yield ["file", "frame", "id", "formula", "natoms", *names]
    for frame in frames:
        formula = "".join(f"{SYMBOLS[number]}{count}" for number, count in Counter(frame.numbers.tolist()).items())
        values: list[Any] = [(frame.energy or 0) / len(frame)]
        if target.has_forces:
            largest = None if frame.forces is None else float(np.linalg.norm(frame.forces, axis=1).max())
            stress = [None] * 6 if frame.stress is None else frame.stress[VOIGT].tolist()
            values = [frame.energy, *values, largest, *stress]
        yield [frame.source.path, frame.index, frame.name, formula, len(frame), *values]
