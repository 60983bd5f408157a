"""ABACUS's running_*.log, with INPUT and MD_dump beside it. Its units are fixed, and it tells convergence."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np

from mlipflow import units
from mlipflow.data.elements import element_in
from mlipflow.data.frame import Frame, LeftOut
from mlipflow.data.readers.labels import ReadOptions
from mlipflow.data.readers.steps import NOT_SCF, UNCONVERGED, Log, number_in, numbers_in, on
from mlipflow.data.text import lines_of_log

SETTINGS = {"ecutwfc": "cutoff", "basis_type": "basis", "vdw_method": "dispersion", "lspinorb": "spin-orbit coupling"}


def read_abacus(path: Path, options: ReadOptions) -> Iterator[Frame | LeftOut]:
    return Abacus(path, options).entries()


class Abacus(Log):
    code = title = "ABACUS"
    keys = {"energy": "final etot", "forces": "TOTAL-FORCE", "stress": "TOTAL-STRESS"}  # noqa: RUF012

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        self.constant, self.neutral = 0.0, 0.0
        self.fractions: np.ndarray | None = None
        self.elements, self.input = list[str](), dict[str, list[str]]()
        if path.with_name("INPUT").is_file():
            lines = (line.partition("#")[0].split() for line in lines_of_log(path.with_name("INPUT")))
            self.input = {words[0]: words[1:] for words in lines if len(words) > 1}
        self.run.theory |= {name: self.input[key][0] for key, name in SETTINGS.items() if key in self.input}
        self.natoms: int | None = None
        self.md_step: int | None = 0 if "_md." in path.name else None

    def _given(self, key: str, default: str = "0") -> str:
        return self.input.get(key, [default])[0]

    @on(r"(?i:lattice constant \(Bohr\)) *=(.*)")
    def lattice_constant(self, text: str) -> None:
        self.constant = number_in(text) * units.BOHR

    @on(r"(?i:atom label) *= *(\S+)")
    def species(self, label: str) -> None:
        self.elements.append(element_in(label))
        us = self.input.get("hubbard_u", []) if self._given("dft_plus_u") != "0" else []
        u = float(us[len(self.elements) - 1]) if len(us) >= len(self.elements) else 0
        self.run.theory[f"U of {self.elements[-1]}"] = f"{u:.1f} eV"

    @on(r"Read in pseudopotential file is (\S+)")
    def pseudopotential(self, file: str) -> None:
        if self.elements:
            self.elements.append(element := self.elements.pop(0))  # they come in the species' order
            self.run.theory[f"pseudopotential of {element}"] = Path(file).name

    @on(r"(?i:exchange-correlation functional) *= *(\S+)")
    def functional(self, of_pseudopotential: str) -> None:
        chosen = self._given("dft_functional", "default")
        self.run.theory["functional"] = (of_pseudopotential if chosen == "default" else chosen).upper()

    @on(r"(?i:total electron number of element) \S+ *=(.*)")
    def electrons(self, text: str) -> None:
        self.neutral += number_in(text)
        electrons = (float(self._given("nelec")) or self.neutral) + float(self._given("nelec_delta"))
        self.run.charge = round(self.neutral - electrons, 3) + 0.0

    @on(r"TOTAL ATOM NUMBER *= *(\d+)")
    def size(self, count: str) -> None:
        self.natoms = int(count)

    @on(r"(CARTESIAN|DIRECT) COORDINATES")
    def positions(self, kind: str) -> None:
        self.end_step()
        rows = self.rows(r"(?:tau[cd]_)?([A-Z]\S*) +([-+]?\d.*)", self.natoms)
        self.run.set_elements([row[1] for row in rows])
        table = np.array([numbers_in(row[2], 3) for row in rows])
        self.fractions = table if kind == "DIRECT" else None
        self.step.positions = table * self.constant if self.fractions is None else table @ self.run.cell

    @on(r"Lattice vectors: \(Cartesian")
    def cell(self) -> None:
        """It follows the positions."""
        self.run.cell = np.array([numbers_in(row[0], 3) for row in self.rows(r"[-+\d].*", 3)]) * self.constant
        if self.fractions is not None and self.step.energy is None:
            self.step.positions = self.fractions @ self.run.cell

    @on(r"STEP OF MOLECULAR DYNAMICS *: *(\d+)")
    def number_step(self, number: str) -> None:
        """Older versions print it after the step, and not always."""
        if not self.run.count and self.step.energy is None and not self.step.problem:
            self.md_step = int(number)

    @on(r"STEP OF (?:RELAXATION|ION RELAXATION)|#?RELAX STEP")
    def relaxation_step(self) -> None:
        if self.step.energy is not None or self.step.problem == UNCONVERGED:
            self.end_step()

    @on(r"(?:final etot is|#TOTAL ENERGY#) +(\S+) eV")
    def energy(self, text: str) -> None:
        """Hybrids print one for each outer loop."""
        self._begin_results()
        self.step.energy, self.step.problem = number_in(text), NOT_SCF if "nscf" in self.path.name else ""

    @on(r"\W*(?i:convergence has not been achieved|SCF IS NOT CONVERGED)")
    def gave_up(self) -> None:
        self._begin_results()
        self.step.problem = UNCONVERGED

    def _begin_results(self) -> None:
        if self.step.forces is not None:
            self.end_step()

    @on(r"\W*TOTAL-FORCE \(eV/Angstrom\)")
    def forces(self) -> None:
        rows = self.rows(r"[A-Z][a-z]?\w*\d +([-+\d].*)", len(self.run.numbers))
        self.step.forces = np.array([numbers_in(row[1], 3) for row in rows])
        if self.md_step is not None and (dumped := self._dumped.get(self.md_step + self.run.count)):
            cell, positions, forces = dumped
            if forces is None or np.allclose(forces, self.step.forces, atol=1e-3):  # then it is the same step
                self.run.cell, self.step.positions = cell, positions

    @on(r"\W*(?i:TOTAL-STRESS \(KBAR\))")
    def stress(self) -> None:
        rows = self.rows(r"[-+]?\d.*", 3)
        self.step.stress = -np.array([numbers_in(row[0], 3) for row in rows]) * units.STRESS["kbar"]

    @on(r"Total +Time +:")
    def end(self) -> None:
        self.finished = True

    @cached_property
    def _dumped(self) -> dict[int, tuple[np.ndarray, np.ndarray, np.ndarray | None]]:
        """The cell, the positions and perhaps the forces of MD steps."""
        found, path = {}, self.path.with_name("MD_dump")
        lines, number, constant, cell = lines_of_log(path) if path.is_file() else iter(()), 0, 1.0, np.zeros((3, 3))
        for line in lines:
            if line.startswith("MDSTEP"):
                number = int(line.split()[1])
            elif line.startswith("LATTICE_CONSTANT"):
                constant = number_in(line) * (1 if "Angstrom" in line else units.BOHR)
            elif line.startswith("LATTICE_VECTORS"):
                cell = np.array([numbers_in(next(lines, ""), 3) for _ in range(3)]) * constant
            elif line.startswith("INDEX"):
                table = np.array([numbers_in(" ".join(next(lines, "").split()[2:]), 6) for _ in self.run.numbers])
                positions = table[:, :3] * (1 if "POSITION (Angstrom)" in line else constant)
                found[number] = cell, positions, table[:, 3:] if "FORCE" in line else None
        return found
