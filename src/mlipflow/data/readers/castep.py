"""CASTEP's .castep output. It states its units, of which the default ones are read, and tells convergence."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from mlipflow import units
from mlipflow.data.elements import element_in
from mlipflow.data.frame import Frame, LeftOut
from mlipflow.data.readers.labels import ReadOptions
from mlipflow.data.readers.steps import NUMBER, UNCONVERGED, Log, number_in, numbers_in, on


def read_castep(path: Path, options: ReadOptions) -> Iterator[Frame | LeftOut]:
    return Castep(path, options).entries()


class Castep(Log):
    code = title = "CASTEP"
    keys = {"energy": "Final free energy", "forces": "Forces", "stress": "Stress Tensor"}  # noqa: RUF012

    @on(r"\W*(?:Welcome to .*CASTEP|Materials Studio.*CASTEP)")
    def start(self) -> None:
        """CASTEP appends each run to the file."""
        self.end_step()
        self.finished, self.run.theory = False, {"code": self.code, "dispersion": "none"}

    @on(r"(using functional|plane wave basis set cut-off|SEDC with|relativistic treatment) *: *(.*\S)")
    def setting(self, name: str, value: str) -> None:
        names = {"using functional": "functional", "plane wave basis set cut-off": "cutoff", "SEDC with": "dispersion"}
        self.run.theory[names.get(name, name)] = " ".join(value.split())

    @on(r"net charge of system *:(.*)")
    def charge(self, text: str) -> None:
        self.run.charge = number_in(text)

    @on(r"Files used for pseudopotentials")
    def pseudopotentials(self) -> None:
        for row in self.rows(r"(\S+) +(\S.*\S)"):
            self.run.theory[f"pseudopotential of {element_in(row[1])}"] = row[2]

    @on(r"! *([A-Z][a-z]?)\S* +\d+ +([-\d.]+ +[-\d.]+ +[-\d.]+ +[-\d.]+) *!")
    def hubbard(self, element: str, by_orbital: str) -> None:
        self.run.theory[f"U of {element}"] = f"{max(numbers_in(by_orbital)):.1f} eV"

    @on(r"Real Lattice\((\w+)\)")
    def cell(self, unit: str) -> None:
        self.end_step()
        _need(unit, "A")
        self.run.cell = self.table()

    @on(r"x +Element +Atom +Fractional coordinates")
    def positions(self) -> None:
        self.end_step()
        rows = self.rows(rf"x +(\S+) +\d+ +({NUMBER}.*)")
        self.run.set_elements([row[1] for row in rows])
        self.step.positions = np.array([numbers_in(row[2], 3) for row in rows]) @ self.run.cell

    @on(r".*(?:has not reached the groundstate|electronic minimisation did not converge)")
    def gave_up(self) -> None:
        self.step.problem = UNCONVERGED

    @on(r"(?:Dispersion corrected f|F)inal (?:free )?energy[^=]*= *(\S+) +(\w+)")
    def energy(self, number: str, unit: str) -> None:
        """They come in this order: without, then with the entropy; without, then with dispersion."""
        _need(unit, "eV")
        self.step.energy = number_in(number)

    @on(r"\*+ (?:\w+ )*Forces \*+")
    def forces(self) -> None:
        _need(self.rows(r"\* +Cartesian components \((.*)\)", 1)[0][1], "eV/A")
        rows = self.rows(r"\* +\S+ +\d+ +(.*\d.*)", len(self.run.numbers))
        components = [re.findall(r"(-?\d*\.\d+) *(\(cons'd\))?", row[1])[:3] for row in rows]
        self.step.forces = np.array([[float(value) for value, _ in atom] for atom in components])
        self.step.free = np.array([[not mark for _, mark in atom] for atom in components])

    @on(r"\*+ (?:\w+ )*Stress Tensor \*+")
    def stress(self) -> None:
        _need(self.rows(r"\* +Cartesian components \((.*)\)", 1)[0][1], "GPa")
        self.step.stress = self.table(r"\* +[xyz] ") * units.GPA

    @on(r"Total time +=")
    def end(self) -> None:
        self.finished = True


def _need(unit: str, default: str) -> None:
    if unit != default:
        raise ValueError(f"it prints in {unit}, and only CASTEP's default, {default}, is read")
