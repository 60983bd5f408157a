"""Quantum ESPRESSO's pw.x output. It is in Rydberg atomic units, and tells convergence."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from mlipflow.data.elements import element_in, symbols_of
from mlipflow.data.frame import Frame, LeftOut
from mlipflow.data.readers.labels import ReadOptions
from mlipflow.data.readers.steps import NOT_SCF, NUMBER, UNCONVERGED, Log, number_in, numbers_in, on

RYDBERG, BOHR = 13.60569193, 0.52917720859  # CODATA 2006, so that the numbers equal those that ASE reads
# One functional has several names, but one list of indices.
FUNCTIONALS = {(1, 1): "PZ", (1, 4): "PW", (1, 4, 3, 4): "PBE", (1, 4, 10, 8): "PBESOL", (1, 3, 1, 3): "BLYP"}


def read_espresso(path: Path, options: ReadOptions) -> Iterator[Frame | LeftOut]:
    return Espresso(path, options).entries()


class Espresso(Log):
    code = title = "Quantum ESPRESSO"
    keys = {"energy": "! total energy", "forces": "Forces acting on atoms", "stress": "total stress"}  # noqa: RUF012

    @on(r"Program PWSCF")
    def start(self) -> None:
        self.end_step()
        self.natoms, self.alat, self.electrons, self.threshold, self.finished = 0, 0.0, 0.0, np.inf, False
        self.valences: dict[str, float] = {}
        self.hubbard: dict[str, set[str]] = {}
        self.run.theory = {"code": self.code} | dict.fromkeys(("dispersion", "spin-orbit coupling"), "none")
        self.run.theory |= {"exact exchange": "0", "electric field": "none"}

    @on(r"number of atoms/cell *=(.*)")
    def size(self, text: str) -> None:
        self.end_step()  # a relaxation of the cell ends with a new run
        self.natoms = int(text)

    @on(r"number of electrons *=(.*)")
    def count_electrons(self, text: str) -> None:
        self.electrons = number_in(text)

    @on(r"(?:scf )?convergence threshold *=(.*)")
    def wanted_accuracy(self, text: str) -> None:
        self.threshold = number_in(text)

    @on(r"(kinetic-energy cutoff|charge density cutoff) *=(.*)")
    def cutoff(self, name: str, text: str) -> None:
        self.run.theory[name] = f"{number_in(text):g} Ry"

    @on(r"Exchange-correlation *= *([^(\n]*)(?:\(([-\d ]+)\))?")
    def functional(self, name: str, indices: str | None) -> None:
        self.run.theory["functional"] = " ".join(name.upper().split())
        self.indices(indices or "")

    @on(r"\(((?: +-?\d+){6,8})\)\s*$")
    def indices(self, text: str) -> None:
        if known := FUNCTIONALS.get(tuple(np.trim_zeros([int(each) for each in text.split()], "b"))):
            self.run.theory["functional"] = known

    @on(r"EXX-fraction *=(.*)")
    def exact_exchange(self, text: str) -> None:
        self.run.theory["exact exchange"] = f"{number_in(text):g}"

    @on(r"(DFT-D3) Dispersion|Dispersion (Correction|XDM|T-S)|(MBD) Correction")
    def dispersion(self, *names: str | None) -> None:
        self.run.theory["dispersion"] = "".join(filter(None, names)).replace("Correction", "DFT-D2")

    @on(r"Non ?(?:magnetic|collinear) calculation with spin-orbit")
    def spin_orbit(self) -> None:
        self.run.theory["spin-orbit coupling"] = "on"

    @on(r"E field amplitude.*:(.*)")
    def field(self, text: str) -> None:
        self.run.theory["electric field"] = f"{number_in(text):g} a.u." if number_in(text) else "none"

    @on(r"PseudoPot\. # *\d+ for +(\S+) +read from file:?(.*)")
    def pseudopotential(self, label: str, same_line: str) -> None:
        file, checksum = (same_line, "") if same_line.strip() else self.skip(2)
        known = re.search(r"MD5 check sum: ([0-9a-f]{8})", checksum)
        self.run.theory[f"pseudopotential of {element_in(label)}"] = (
            f"MD5 {known[1]}" if known else Path(file.strip()).name
        )

    @on(r"atomic species +valence")
    def species(self) -> None:
        self.valences = {row[1]: float(row[2]) for row in self.rows(rf"(\S+) +({NUMBER}) ")}

    @on(r"U\( *([A-Za-z]\w*)-\w+\) *=(.*)")
    def hubbard_u(self, label: str, text: str) -> None:
        if (u := number_in(text)) > 1e-3:
            self.hubbard.setdefault(element_in(label), set()).add(f"{u:.1f} eV")

    @on(r"atomic species +L +U")
    def older_hubbard_u(self) -> None:
        for row in self.rows(rf"(\S+) +\d +({NUMBER})"):
            self.hubbard_u(row[1], row[2])

    @on(r"celldm\(1\)=(.*)")
    def lattice_parameter(self, text: str) -> None:
        self.alat = number_in(text) * BOHR

    @on(r"crystal axes:")
    def first_cell(self) -> None:
        self.run.cell = self.table(r"a\(\d\) = \(") * self.alat

    @on(r"site n\. +atom +positions \((?:alat|a_0) units")
    def first_positions(self) -> None:
        rows = self.rows(r"[\d*]+ +(\S+) +tau\([ \d*]*\) = \((.*)", self.natoms)
        self.run.set_elements(labels := [row[1] for row in rows])
        self.step.positions = np.array([numbers_in(row[2], 3) for row in rows]) * self.alat
        if self.electrons and self.valences.keys() >= set(labels):
            self.run.charge = round(sum(self.valences[label] for label in labels) - self.electrons, 2) + 0.0
        for element in symbols_of(self.run.numbers):
            self.run.theory[f"U of {element}"] = " and ".join(sorted(self.hubbard.get(element, ["0.0 eV"])))

    @on(r"CELL_PARAMETERS *\((\w+)(?:= *([\d.]+))?\)")
    def cell(self, unit: str, alat: str | None) -> None:
        self.end_step()
        self.run.cell = self.table() * (float(alat) * BOHR if alat else self._length(unit))

    @on(r"ATOMIC_POSITIONS *(?:\((\w+)\))?\s*$")
    def positions(self, unit: str | None) -> None:
        self.end_step()
        table = self.table(r"[A-Za-z]\S* ", self.natoms)
        self.step.positions = table @ self.run.cell if unit == "crystal" else table * self._length(unit or "alat")

    def _length(self, unit: str) -> float:
        return {"alat": self.alat, "bohr": BOHR, "angstrom": 1.0}[unit]

    @on(r"!+ +total energy *=(.*)")
    def energy(self, text: str) -> None:
        """Some versions mark every SCF iteration so, and hybrids every outer loop. The last counts."""
        self.step.energy, self.step.problem, self.marked = number_in(text) * RYDBERG, "", True

    marked = False

    @on(r"estimated scf accuracy *<(.*)")
    def accuracy(self, text: str) -> None:
        """With scf_must_converge off, pw.x reports convergence whatever it reached."""
        if self.marked and number_in(text) > max(10 * self.threshold, 1e-7):
            self.step.problem = UNCONVERGED
        self.marked = False

    @on(r"convergence NOT achieved")
    def gave_up(self) -> None:
        self.step.problem = UNCONVERGED

    @on(r"End of band structure calculation")
    def bands(self) -> None:
        self.step.problem = NOT_SCF

    @on(r"Forces acting on atoms")
    def forces(self) -> None:
        self.step.forces = self.table(r"atom +[\d*]+ type +\d+ +force =", self.natoms) * RYDBERG / BOHR

    @on(r"total +stress +\(Ry/bohr")
    def stress(self) -> None:
        self.step.stress = -self.table() * RYDBERG / BOHR**3

    @on(r"JOB DONE|PWSCF +: .*CPU")
    def end(self) -> None:
        self.finished = True
