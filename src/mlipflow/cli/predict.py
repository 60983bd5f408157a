"""`mlipflow predict`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mlipflow.cli.common import counted, model_folder, need_new_file, need_paths, open_model, warn
from mlipflow.data.discover import Input, discover
from mlipflow.data.elements import SYMBOLS
from mlipflow.data.frame import Frame, LeftOut
from mlipflow.data.readers import read_input
from mlipflow.data.readers.labels import VOIGT, Wanted
from mlipflow.data.writers import XYZ_SUFFIXES, write_extxyz
from mlipflow.errors import UserError
from mlipflow.files import replacing
from mlipflow.spreadsheet import write_csv
from mlipflow.study import Computing

if TYPE_CHECKING:
    from mlipflow.models.model import Model


def run_predict(name: str, paths: Sequence[str], out: Path, computing: Computing) -> None:
    need_paths(paths)
    need_new_file(out, (*XYZ_SUFFIXES, ".csv"))
    inputs = discover(paths, labelled=False)
    model = open_model(model_folder(name), computing)
    skipped: list[LeftOut] = []
    frames = counted(_predicted(model, _usable(model, inputs, skipped)))
    with replacing(out) as temporary:
        if out.suffix.lower() == ".csv":
            write_csv(temporary, _rows(frames, model.formation))
        else:
            write_extxyz(temporary, frames, model.formation)
    if skipped:
        lines = "".join(f"\n  {entry}" for entry in skipped[:20])
        raise UserError(f"{out} is written, but has no prediction for {len(skipped)} of the structures:{lines}")
    print(f"Wrote {out}")


def _usable(model: "Model", inputs: list[Input], skipped: list[LeftOut]) -> Iterator[Frame]:
    warned: set[str] = set()
    for frame in (frame for item in inputs for frame in read_input(item, Wanted(labels="none"))):
        if isinstance(frame, LeftOut):
            skipped.append(frame)
        elif (unseen := model.unseen(frame.numbers.tolist())) and model.formation:
            skipped.append(frame.left_out(model.unseen_message(unseen)))
        else:
            if not warned.issuperset(unseen):
                warn(model.unseen_message([element for element in unseen if element not in warned]))
                warned.update(unseen)
            yield frame


def _predicted(model: "Model", frames: Iterator[Frame]) -> Iterator[Frame]:
    for part, (energies, forces, stresses) in model.stream(frames):
        each = np.split(forces, np.cumsum([len(frame) for frame in part]))
        for frame, energy, force, stress in zip(part, energies, each, stresses, strict=False):
            known = None if model.formation else force, None if np.isnan(stress[0, 0]) else stress
            yield replace(frame, energy=float(energy), forces=known[0], stress=known[1])


def _rows(frames: Iterator[Frame], formation: bool) -> Iterator[list[Any]]:
    stress_names = [f"stress_{part}_ev_a3" for part in ("xx", "yy", "zz", "yz", "xz", "xy")]
    names = (
        ["formation_energy_per_atom"] if formation else ["energy_ev", "energy_ev_atom", "max_force_ev_a", *stress_names]
    )
    yield ["file", "frame", "id", "formula", "natoms", *names]
    for frame in frames:
        formula = "".join(f"{SYMBOLS[number]}{count}" for number, count in Counter(frame.numbers.tolist()).items())
        values: list[Any] = [(frame.energy or 0) / len(frame)]
        if frame.forces is not None:
            stress = [None] * 6 if frame.stress is None else frame.stress[VOIGT].tolist()
            values = [frame.energy, *values, float(np.linalg.norm(frame.forces, axis=1).max()), *stress]
        yield [frame.source.path, frame.index, frame.name, formula, len(frame), *values]
