"""FHI-aims's standard output. It is in eV and Å, and tells convergence."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from mlipflow.data.frame import Frame, LeftOut
from mlipflow.data.readers.labels import ReadOptions
from mlipflow.data.readers.steps import UNCONVERGED, Log, Step, number_in, numbers_in, on


def read_aims(path: Path, options: ReadOptions) -> Iterator[Frame | LeftOut]:
    return Aims(path, options).entries()


class Aims(Log):
    code = title = "FHI-aims"
    keys = {"energy": "Electronic free energy", "forces": "Total atomic forces", "stress": "stress tensor"}  # noqa: RUF012
    element, restarts = "", False

    @on(r"Invoking FHI-aims")
    def start(self) -> None:
        self.end_step()
        self.finished, self.run.theory = False, {"code": self.code, "dispersion": "none"}

    @on(r"(xc|relativistic) +([^#\n]*\w)")
    def setting(self, name: str, value: str) -> None:
        """The output repeats control.in."""
        self.run.theory["functional" if name == "xc" else "relativistic treatment"] = " ".join(value.upper().split())

    @on(r"(vdw_correction_hirshfeld|many_body_dispersion\w*|vdw_ts|d3|xdm)\b(?!.*false)")
    def dispersion(self, name: str) -> None:
        self.run.theory["dispersion"] = name

    @on(r"species +(\S+)\s*$")
    def species(self, label: str) -> None:
        self.element = label
        self.run.theory[f"U of {label}"] = "0.0 eV"

    @on(r"plus_u +\d +\w +(\S+)")
    def hubbard(self, u: str) -> None:
        self.run.theory[f"U of {self.element}"] = f"{number_in(u):.1f} eV"

    @on(r"charge +([-+\d.]+)\s*$")
    def charge(self, text: str) -> None:
        self.run.charge = number_in(text)

    @on(r"cut_pot +([\d.]+)")
    def basis(self, radius: str) -> None:
        """The light and the tight defaults differ in this."""
        self.run.theory[f"basis radius of {self.element}"] = f"{float(radius):g} Å"

    @on(r"\| Unit cell:")
    def first_cell(self) -> None:
        self.run.cell = self.table(r"\|")

    @on(r"\| Atomic structure:")
    def first_positions(self) -> None:
        rows = self.rows(r"\| *\d+: Species +(\S+) (.*)")
        self.run.set_elements([row[1] for row in rows])
        self.step.positions = np.array([numbers_in(row[2], 3) for row in rows])

    @on(r"Updated atomic structure|Atomic structure .* (preceding) time step")
    def positions(self, of_this_step: str | None) -> None:
        if not of_this_step:
            self.end_step()
        pattern, count = r"(lattice_vector|atom) +(.*)", len(self.run.numbers)
        rows = self.rows(pattern, 1)
        rows += self.rows(pattern, 2) if rows[0][1] == "lattice_vector" else []
        if len(rows) == 3:
            self.run.cell, rows = np.array([numbers_in(row[2], 3) for row in rows]), []
        while len(rows) < count:  # one by one, since velocities lie between them
            rows += self.rows(pattern, 1)
        self.step.positions = np.array([numbers_in(row[2], 3) for row in rows])

    @on(r"Begin self-consistency loop: Re-init")
    def next_step(self) -> None:
        if self.restarts:
            self.step, self.restarts = Step(self.step.positions), False
        self.end_step()

    @on(r"Self-consistency cycle not yet converged - restarting")
    def restart(self) -> None:
        """Results are printed all the same, before it goes on with these atoms."""
        self.restarts = True

    @on(r"\W*(?i:WARNING! SELF-CONSISTENCY CYCLE DID NOT CONVERGE)")
    def gave_up(self) -> None:
        self.step.problem, self.finished = UNCONVERGED, True

    @on(r"Energy and forces in a compact form")
    def energy(self) -> None:
        self.step.energy = number_in(self.rows(r"\| Electronic free energy +:(.*)", 1)[0][1])

    @on(r"Total atomic forces \(")
    def forces(self) -> None:
        self.step.forces = self.table(r"\| *\d+ ", len(self.run.numbers))

    @on(r"\| +(?:Analytical stress tensor - Symmetrized|Numerical stress tensor)")
    def stress(self) -> None:
        self.step.stress = self.table(r"\| +[xyz] ")

    @on(r"Have a nice day")
    def end(self) -> None:
        self.finished = True
