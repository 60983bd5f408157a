"""CP2K's log, with the positions, forces and cells that MD and relaxations write beside it.

It states its units, and tells convergence.
"""

import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np

from mlipflow import units
from mlipflow.data.elements import SYMBOLS, element_in
from mlipflow.data.frame import Frame, LeftOut
from mlipflow.data.readers.labels import ReadOptions
from mlipflow.data.readers.steps import NUMBER, UNCONVERGED, Log, number_in, numbers_in, on
from mlipflow.data.readers.xyz import blocks_of
from mlipflow.data.text import lines_of_log

FORCE_UNITS = {"a.u.": units.FORCE["Ha/Bohr"], "hartree/bohr": units.FORCE["Ha/Bohr"], "ev/angstrom": 1.0}
STRESS_UNITS = {"gpa": units.GPA, "bar": units.STRESS["bar"]}
NO_CELL = "cell not printed (set MOTION/PRINT/CELL)"
Written = tuple[int, list[str], np.ndarray]  # a frame of a file beside the log: its step, its atoms and their vectors


def read_cp2k(path: Path, options: ReadOptions) -> Iterator[Frame | LeftOut]:
    return Cp2k(path, options).entries()


class Cp2k(Log):
    code = title = "CP2K"
    keys = {"energy": "Total FORCE_EVAL", "forces": "atomic forces", "stress": "stress tensor"}  # noqa: RUF012
    unconverged = cell_moves = in_numerical_stress = False
    project = element = ""

    @on(r"CP2K\| version string")
    def start(self) -> None:
        self.end_step()
        self.finished, self.run.theory = False, {"code": self.code, "dispersion": "none"}

    @on(r"GLOBAL\| Project name +(.*\S)")
    def name(self, project: str) -> None:
        self.project = Path(project).name

    @on(r"(?:MD|MD_PAR)\| Ensemble [Tt]ype +(?:NP|MSST)")
    def ensemble(self) -> None:
        self.cell_moves = True

    @on(r"CELL(?:_TOP)?\| Vector ([abc]) \[angstrom(.*)")
    def cell(self, axis: str, text: str) -> None:
        """Its components have three decimals, and its length may have more."""
        self.end_step()
        *vector, length = numbers_in(text, 4)
        self.run.cell = self.run.cell.copy()
        self.run.cell["abc".index(axis)] = np.array(vector) * (length / np.linalg.norm(vector))

    @on(r"CELL(?:_TOP)?\| Periodicity +(\w+)")
    def periodicity(self, axes: str) -> None:
        self.run.pbc = np.array([axis in axes for axis in "XYZ"])

    @on(r"(?:CELL LNTHS|MD\| Cell lengths )\[bohr\] *=?(.*)")
    def cell_lengths(self, text: str) -> None:
        """After an MD step, whose cell may have come from a reference trajectory."""
        lengths = np.array(numbers_in(text, 3)) * units.BOHR
        if self.step.energy is not None and not np.allclose(lengths, np.linalg.norm(self.run.cell, axis=1), atol=2e-3):
            self.step.problem = NO_CELL

    @on(r"DFT\| Charge(.*)")
    def charge(self, text: str) -> None:
        self.run.charge = number_in(text)

    @on(r"FUNCTIONAL\| +([\w-]+):\s*$|HFX_INFO\| Fraction.*?([\d.]+)")
    def functional(self, name: str | None, exact_exchange: str | None) -> None:
        parts = {*self.run.theory.get("functional", "").split(" + "), name or f"{exact_exchange} exact exchange"}
        self.run.theory["functional"] = " + ".join(sorted(parts - {""}))

    @on(r"vdW POTENTIAL\| +(DFT-D\d|BJ Damping|Non-local)")
    def dispersion(self, name: str) -> None:
        self.run.theory["dispersion"] = name

    @on(r"QS\| (Method:|Density cutoff) +(?:\[a\.u\.\]:)? *(\S+)")
    def method(self, name: str, value: str) -> None:
        self.run.theory[name.lower().rstrip(":")] = value

    @on(r"\d+\. Atomic kind: (\S+)")
    def kind(self, label: str) -> None:
        self.element = element_in(label)
        self.run.theory[f"U of {self.element}"] = "0.0 eV"

    @on(r"(Orbital Basis Set|(?:GTH )?Potential information for) +(\S+)")
    def basis(self, what: str, name: str) -> None:
        self.run.theory[f"{'basis set' if 'Basis' in what else 'pseudopotential'} of {self.element}"] = name.upper()

    @on(r"U\(eff\) = \(U - J\) value in \[eV\]:(.*)")
    def hubbard(self, text: str) -> None:
        self.run.theory[f"U of {self.element}"] = f"{number_in(text):.1f} eV"

    @on(r"(?i:MODULE QUICKSTEP: +ATOMIC COORDINATES IN angstrom)")
    def first_positions(self) -> None:
        self.end_step()
        rows = self.rows(rf"\d+ +\d+ +\S+ +(\d+) +({NUMBER}.*)")
        self.run.set_elements([SYMBOLS[int(row[1])] for row in rows])
        self.step.positions = np.array([numbers_in(row[2], 3) for row in rows])

    @on(r"(?:\*+.*)?SCF run (NOT )?converged|outer SCF loop (FAILED)?|(Leaving) inner SCF loop")
    def convergence(self, *failures: str | None) -> None:
        self.unconverged = any(failures)

    @on(r"\*+ NUMERICAL STRESS( END)?")
    def numerical_stress(self, end: str | None) -> None:
        self.in_numerical_stress = not end

    @on(r"ENERGY\| Total FORCE_EVAL \( *(\w+) *\) energy [\[(](?:a\.u\.|hartree)[\])]:?(.*)")
    def energy(self, method: str, text: str) -> None:
        if self.in_numerical_stress:
            return
        self.end_step()
        step, hartree = self.step, number_in(text)
        step.energy = hartree * units.HARTREE
        number, labels, positions = _at(self._positions, hartree) or (-1, [], step.positions)
        if labels:
            self.run.set_elements(labels)
        step.positions, self.run.cell = positions, self._cells.get(number, self.run.cell)
        if written := _at(self._forces, hartree):
            step.forces = written[2] * FORCE_UNITS["a.u."]
        if not self.run.cell.any() or (self.cell_moves and number > 0 and number not in self._cells):
            step.problem = NO_CELL
        step.problem = "not DFT" if method != "QS" else UNCONVERGED if self.unconverged else step.problem

    @on(r"ATOMIC FORCES in \[(.*)\]|FORCES\| Atomic forces \[(.*)\]")
    def forces(self, older: str | None, newer: str | None) -> None:
        table = self.table(r"FORCES\| +\d+ |\d+ +\d+ +[A-Za-z]\S* ", len(self.run.numbers) or None)
        self.step.forces = table * FORCE_UNITS[(older or newer or "").lower()]

    @on(r"(?:NUMERICAL )?STRESS TENSOR \[(\w+)\]|STRESS\| \w+ stress tensor \[(\w+)\]")
    def stress(self, older: str | None, newer: str | None) -> None:
        self.step.stress = -self.table(r"(?:STRESS\| +)?[XYZxyz] ") * STRESS_UNITS[(older or newer or "").lower()]

    @on(r".*PROGRAM ENDED AT")
    def end(self) -> None:
        self.finished = True

    @cached_property
    def _positions(self) -> dict[int, Written]:
        return self._by_energy("pos")

    @cached_property
    def _forces(self) -> dict[int, Written]:
        return self._by_energy("frc")

    def _by_energy(self, kind: str) -> dict[int, Written]:
        """Not every step is written, so the energy must tell which it is."""
        found = {}
        for path in self._beside(rf"-{kind}-\d+\.xyz"):
            for _, (comment, *lines) in blocks_of(path):
                if match := re.search(r"i = *(\d+),.* E = *(\S+)", comment):
                    rows = [line.split()[:4] for line in lines]
                    numbers = np.array([row[1:] for row in rows], float)
                    found[round(float(match[2]) * 1e10)] = int(match[1]), [row[0] for row in rows], numbers
        return found

    @cached_property
    def _cells(self) -> dict[int, np.ndarray]:
        rows = (line.split() for path in self._beside(r"-\d+\.cell") for line in lines_of_log(path) if "#" not in line)
        return {int(row[0]): np.array(row[2:11], float).reshape(3, 3) for row in rows if row}

    def _beside(self, ending: str) -> list[Path]:
        name = re.compile(re.escape(self.project) + ending + r"(\.\w+)?")
        return sorted(path for path in self.path.parent.iterdir() if name.fullmatch(path.name))


def _at(frames: dict[int, Written], hartree: float) -> Written | None:
    key = round(hartree * 1e10)
    return frames.get(key) or frames.get(key - 1) or frames.get(key + 1)
