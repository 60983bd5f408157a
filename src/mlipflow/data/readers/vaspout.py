"""VASP's vaspout.h5, with the layout that py4vasp documents. Its units are fixed; newer versions tell convergence."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from mlipflow import limits
from mlipflow.data.frame import Frame, LeftOut, Source
from mlipflow.data.readers import vasp
from mlipflow.data.readers.labels import ReadOptions
from mlipflow.data.readers.steps import UNCONVERGED, Run, Step
from mlipflow.data.text import seekable

KEYS = {"energy": "TOTEN", "forces": "forces", "stress": "stress"}


def read_vaspout(path: Path, options: ReadOptions) -> Iterator[Frame | LeftOut]:
    with seekable(path) as plain, h5py.File(plain, "r", locking=False) as file:
        run, steps = Run(Source(str(path), "vaspout.h5", dict(KEYS)), options), file["intermediate/ion_dynamics"]
        tags = _set_up(run, file)
        count, positions = len(steps["energies"]), steps["position_ions"]
        if positions.shape[1:] != (len(run.numbers), 3) or positions.size > 3 * limits.ATOMS_PER_DATA_SET:
            raise ValueError("its positions don't match its atoms, or are over the limit")
        column = next(k for k, tag in enumerate(_whole(steps["energies_tags"])) if b"TOTEN" in tag)
        scale = _whole(steps["scale"]) if "scale" in steps else 1.0
        for k, cycles in zip(range(count), _cycles(steps, count), strict=False):
            run.cell = scale * _whole(steps["lattice_vectors"], k)
            step = Step(positions[k] @ run.cell, float(steps["energies"][k, column]), _whole(steps["forces"], k))
            step.stress = _whole(steps["stress"], k) * vasp.KBAR if "stress" in steps else None
            if tags.text("ML_LMLFF"):  # it doesn't say which steps are DFT; ML_ABN has those
                step.problem = vasp.MACHINE_LEARNED
            elif "electronic_step_converged" in steps and np.any(steps["electronic_step_converged"][k]):  # 0 is yes
                step.problem = UNCONVERGED
            yield run.entry(vasp.judged(step, tags, cycles, k == 0))
        if "results/positions" not in file:
            raise EOFError("VASP had not finished")


def _set_up(run: Run, file: h5py.File) -> vasp.Tags:
    incar = {name: _whole(each) for name, each in file["input/incar"].items() if isinstance(each, h5py.Dataset)}
    tags = vasp.Tags({name: each.decode() if isinstance(each, bytes) else each for name, each in incar.items()})
    counts = _whole(file["input/poscar/number_ion_types"]).tolist()
    potcar = _whole(file["input/potcar/content"]).decode() if "input/potcar/content" in file else ""
    potcars = re.findall(r"TITEL *= *(.*)", potcar)
    labels = [vasp.potcar_element(each) for each in potcars] or [
        each.decode().strip() for each in _whole(file["input/poscar/ion_types"])
    ]
    run.set_elements(labels, counts)
    vasp.set_up(run, tags, potcars, counts, [float(each) for each in re.findall(r"ZVAL *= *([\d.]+)", potcar)])
    return tags


def _cycles(steps: h5py.Group, count: int) -> list[int]:
    """The SCF iterations of each step, or 0 where the file doesn't tell."""
    if "oszicar" in steps:
        iteration = _whole(steps["oszicar"], (slice(None), 0))
        last = iteration[np.r_[iteration[1:] == 1, True]]
        if len(last) == count:
            return last.tolist()
    return [0] * count


def _whole(array: h5py.Dataset, index: Any = ()) -> Any:
    """A small file can declare an enormous array."""
    rows = array.shape[0] if isinstance(index, int) else 1
    if array.nbytes > limits.BYTES_PER_RECORD * rows:
        raise ValueError(f"{array.name} has over {limits.BYTES_PER_RECORD:,} bytes, which is the limit")
    return array[index]
