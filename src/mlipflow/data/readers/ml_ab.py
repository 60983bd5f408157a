"""The DFT frames that VASP keeps for its own force field. Its units are fixed; it tells no settings or convergence."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from mlipflow.data.frame import Frame, LeftOut
from mlipflow.data.readers.labels import VASP_STRESS, ReadOptions, to_stress
from mlipflow.data.readers.steps import Log, number_in, numbers_in, on


def read_ml_ab(path: Path, options: ReadOptions) -> Iterator[Frame | LeftOut]:
    for entry in MlAb(path, options).entries():
        if isinstance(entry, Frame):
            entry.group = ""  # a file collects many runs
        yield entry


class MlAb(Log):
    code, title = "VASP", "ML_AB"
    keys = {"energy": "Total energy", "forces": "Forces", "stress": "Stress"}  # noqa: RUF012
    promised = 0

    @on(r"The number of configurations")
    def size(self) -> None:
        self.promised = int(self.rows(r"\d+", 1)[0][0])

    @on(r"Atom types and atom numbers")
    def elements(self) -> None:
        rows = self.rows(r"([A-Z]\S*)\s+(\d+)")
        self.run.set_elements([row[1] for row in rows], [int(row[2]) for row in rows])

    @on(r"Primitive lattice vectors")
    def cell(self) -> None:
        self.run.cell = self.table()

    @on(r"Atomic positions")
    def positions(self) -> None:
        self.step.positions = self.table(count=len(self.run.numbers))

    @on(r"Total energy")
    def energy(self) -> None:
        self.step.energy = number_in(self.skip(2)[-1])

    @on(r"Forces")
    def forces(self) -> None:
        self.step.forces = self.table(count=len(self.run.numbers))

    @on(r"XX YY ZZ")
    def stress(self) -> None:
        if len(lines := self.skip(6)) < 6:
            raise EOFError("it ends inside a stress")
        six = np.array(numbers_in(lines[1], 3) + numbers_in(lines[5], 3))
        self.step.stress = to_stress(six, *VASP_STRESS, 1.0, "xy,yz,xz")
        self.end_step(always=True)
        self.finished = self.run.count >= self.promised
