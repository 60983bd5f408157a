"""Quantum ESPRESSO's pw.x output."""

import io
import re
from collections.abc import Iterator
from pathlib import Path

from ase.io.espresso import read_espresso_out

from mlipflow.data.frame import Frame, LeftOut, Source
from mlipflow.data.readers.labels import ReadOptions
from mlipflow.data.readers.vasp import UNCONVERGED, from_results
from mlipflow.data.text import lines_of

ENERGY = re.compile(r"^!+\s+total energy", re.MULTILINE)


def read_espresso(path: Path, options: ReadOptions) -> Iterator[Frame | LeftOut]:
    steps = re.split(r"(?=ATOMIC_POSITIONS|Program PWSCF)", "".join(lines_of(path)))
    finished = "JOB DONE" in steps[-1]
    steps = [_last_energy_only(step) for step in steps[: None if finished else -1]]
    computed = [step for step in steps if ENERGY.search(step) or "convergence NOT achieved" in step]
    parsed = read_espresso_out(io.StringIO("".join(steps)), slice(None))
    results = (atoms for atoms in parsed if atoms.calc.results.get("energy") is not None)
    keys = {"energy": "! total energy", "forces": "Forces acting on atoms", "stress": "total stress"}
    source = Source(str(path), "Quantum ESPRESSO", keys)
    for index, step in enumerate(computed):
        atoms = next(results) if ENERGY.search(step) else None
        if "convergence NOT achieved" in step:
            yield LeftOut(str(path), index, UNCONVERGED)
        else:
            yield from_results(atoms, source, index, options)
    if not finished:
        raise EOFError("it has no 'JOB DONE'")


def _last_energy_only(step: str) -> str:
    """Some versions mark every SCF iteration's energy, and hybrids every outer loop's; ASE takes the first."""
    *earlier, last = ENERGY.split(step)
    return "     total energy".join(earlier) + "!    total energy" + last if earlier else step
