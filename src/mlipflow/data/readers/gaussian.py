"""Gaussian's log. Its units are fixed, and it tells convergence."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from mlipflow import units
from mlipflow.data.frame import Frame, LeftOut
from mlipflow.data.readers.labels import ReadOptions
from mlipflow.data.readers.steps import NUMBER, UNCONVERGED, Log, number_in, numbers_in, on

CELL_VECTOR = -2  # in place of an atomic number; a dummy atom has -1


def read_gaussian(path: Path, options: ReadOptions) -> Iterator[Frame | LeftOut]:
    return Gaussian(path, options).entries()


class Gaussian(Log):
    code = title = "Gaussian"
    keys = {"energy": "SCF Done, or the last method's energy", "forces": "Forces"}  # noqa: RUF012
    as_input = unconverged = has_ghosts = False

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        self.run.theory |= dict.fromkeys(("dispersion", "solvent", "method beyond SCF"), "none")

    @on(r"Charge = *(-?\d+) Multiplicity = *(\d+)\s*(?:$|in supermolecule|for low +level calculation on real)")
    def state(self, charge: str, multiplicity: str) -> None:
        self.end_step()
        self.run.charge, self.run.spin, self.finished = float(charge), float(multiplicity), False

    @on(r"Standard basis: (\S+)")
    def basis(self, name: str) -> None:
        self.run.theory["basis set"] = name.upper()

    @on(r"R6Disp: +(Grimme-\S+)")
    def dispersion(self, name: str) -> None:
        self.run.theory["dispersion"] = name

    @on(r"Solvent +: *([^,\n]+)")
    def solvent(self, name: str) -> None:
        self.run.theory["solvent"] = name

    @on(r"(Input|Z-Matrix|Standard) orientation:")
    def positions(self, orientation: str) -> None:
        """Forces are printed for the input's orientation, which large molecules get only on request."""
        self.end_step()
        if orientation == "Standard" and self.step.positions is not None and self.as_input:
            return
        rows = self.rows(rf"\d+ +(-?\d+) +(?:(\d+) +)?({NUMBER}.*)")
        numbers, table = np.array([int(row[1]) for row in rows]), np.array([numbers_in(row[3], 3) for row in rows])
        self.as_input, self.has_ghosts = (
            orientation != "Standard",
            any(row[1] == "0" or row[2] == "1000" for row in rows),
        )
        self.run.numbers, self.step.positions = numbers[numbers >= 0], table[numbers >= 0]
        vectors = table[numbers == CELL_VECTOR]
        self.run.cell, self.run.pbc = np.vstack([vectors, np.zeros((3 - len(vectors), 3))]), np.arange(3) < len(vectors)

    @on(r">+ Convergence criterion not met")
    def gave_up(self) -> None:
        self.unconverged = True

    @on(r"SCF Done: +E\((\S+)\) *= *(\S+)")
    def scf_energy(self, method: str, number: str) -> None:
        self.run.theory["functional"] = re.sub("^(RO|R|U)", "", method)
        self.step.energy = number_in(number) * units.HARTREE
        self.step.problem = "ghost atoms" if self.has_ghosts else UNCONVERGED if self.unconverged else ""
        self.unconverged = False

    @on(
        r"(?:(?:E[2-4]|DEMP5) ?[=(].* (?:E?U?(MP[2-5])(?:\(\w+\))?|E\((\w+)\))|(CCSD\(T\)|QCISD\(T\))"
        r"|Wavefunction amplitudes converged\. E\((Corr|CI)\)|Total Energy, E\((\S+)\)"
        r"|(Counterpoise):? corrected energy|(ONIOM): extrapolated energy) *= *(\S+)"
    )
    def later_energy(self, *found: str | None) -> None:
        method, number = filter(None, found)
        self.run.theory["method beyond SCF"], self.step.energy = method, number_in(number) * units.HARTREE

    @on(r"Center +Atomic +Forces \(Hartrees/Bohr\)")
    def forces(self) -> None:
        if self.as_input and self.step.forces is None:
            self.step.forces = self.table(r"\d+ +\d+ ", len(self.run.numbers)) * units.FORCE["Ha/Bohr"]

    @on(r"Normal termination")
    def end(self) -> None:
        self.end_step()
        self.step.positions, self.finished = None, True
