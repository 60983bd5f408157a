"""ORCA's output. Its units are fixed, and it tells convergence."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from mlipflow import units
from mlipflow.data.frame import Frame, LeftOut
from mlipflow.data.readers.labels import ReadOptions
from mlipflow.data.readers.steps import NUMBER, UNCONVERGED, Log, number_in, numbers_in, on


def read_orca(path: Path, options: ReadOptions) -> Iterator[Frame | LeftOut]:
    return Orca(path, options).entries()


class Orca(Log):
    code = title = "ORCA"
    keys = {"energy": "FINAL SINGLE POINT ENERGY", "forces": "CARTESIAN GRADIENT"}  # noqa: RUF012

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        self.functional: dict[str, str] = {}
        self.run.theory |= {"functional": "HF", "dispersion": "none", "solvent": "none", "method beyond SCF": "none"}

    @on(r"(Exchange Functional|Correlation Functional|Fraction HF Exchange) +\w+ +\.+ +(\S+)")
    def part_of_functional(self, part: str, value: str) -> None:
        self.functional[part] = f"{float(value):g} exact exchange" if "HF" in part else value
        self.run.theory["functional"] = " + ".join(self.functional.values())

    @on(r"Your calculation utilizes the basis: *(\S+)")
    def basis(self, name: str) -> None:
        self.run.theory["basis set"] = name.upper()

    @on(r"(DFTD[34]) V")
    def dispersion(self, name: str) -> None:
        self.run.theory["dispersion"] = name

    @on(r"CPCM SOLVATION MODEL")
    def solvent(self) -> None:
        self.run.theory["solvent"] = f"ε = {number_in(self.rows(r'Epsilon +[.]+(.*)', 1)[0][1]):g}"

    @on(r"ORCA[ -]+(MP2|MATRIX DRIVEN CI|TD-DFT|CASSCF|CIS)\b")
    def method(self, name: str) -> None:
        self.run.theory["method beyond SCF"] = name

    @on(r"(Total Charge +Charge|Multiplicity +Mult) +\.+(.*)")
    def state(self, name: str, text: str) -> None:
        setattr(self.run, "charge" if "Charge" in name else "spin", number_in(text))

    @on(r"CARTESIAN COORDINATES \(ANGSTROEM\)")
    def positions(self) -> None:
        self.end_step()
        rows = self.rows(rf"([A-Za-z]\S*) *(:?) +({NUMBER}.*)")
        self.has_ghosts = any(":" in row[1] + row[2] for row in rows)
        self.run.set_elements([row[1] for row in rows])
        self.step.positions = np.array([numbers_in(row[3], 3) for row in rows])

    @on(r"\W*SCF NOT CONVERGED")
    def gave_up(self) -> None:
        self.step.problem = UNCONVERGED

    @on(r"\W*SCF CONVERGED AFTER")
    def converged(self) -> None:
        self.step.problem = ""

    @on(r"FINAL SINGLE POINT ENERGY +(\S+)(.*)")
    def energy(self, number: str, remark: str) -> None:
        if self.step.energy is None:  # later ones are of displaced atoms, for numerical derivatives
            self.step.energy = number_in(number) * units.HARTREE
            self.step.problem = UNCONVERGED if "not fully converged" in remark else self.step.problem
            self.step.problem = "ghost atoms" if self.has_ghosts else self.step.problem

    @on(r"CARTESIAN GRADIENT|The final MP2 gradient")
    def forces(self) -> None:
        if self.step.forces is None:
            self.step.forces = -self.table(r"\d+ *[A-Za-z]* *:", len(self.run.numbers)) * units.FORCE["Ha/Bohr"]

    @on(r"\W*ORCA TERMINATED NORMALLY")
    def end(self) -> None:
        self.finished = True
