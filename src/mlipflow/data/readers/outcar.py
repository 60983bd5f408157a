"""VASP's OUTCAR. Its units are fixed, and it tells convergence."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from mlipflow.data.frame import Frame, LeftOut
from mlipflow.data.readers import vasp
from mlipflow.data.readers.labels import VASP_STRESS, ReadOptions, to_stress
from mlipflow.data.readers.steps import UNCONVERGED, Log, Step, number_in, numbers_in, on

TAGS = (
    "NELM|NELECT|ENCUT|METAGGA|GGA|XC|LHFCALC|AEXX|HFSCREEN|IVDW|LVDW|LUSE_VDW|LASPH|LSORBIT|LSOL|EFIELD"
    "|ICHARG|IALGO|ISIF|IBRION|LEPSILON|LCALCEPS"
)


def read_outcar(path: Path, options: ReadOptions) -> Iterator[Frame | LeftOut]:
    return Outcar(path, options).entries()


class Outcar(Log):
    code, title = "VASP", "OUTCAR"
    keys = {"energy": "free energy TOTEN", "forces": "TOTAL-FORCE", "stress": "in kB"}  # noqa: RUF012

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        self.start()

    @on(r"vasp\.\d")
    def start(self) -> None:
        """A file may hold several runs."""
        self.tags, self.potcars, self.valences, self.counts = vasp.Tags({}), list[str](), list[float](), list[int]()
        self.step, self.cycles, self.is_first, self.after_scf, self.finished = Step(), 0, True, False, False
        self.run.charge, self.learned = 0.0, False

    @on(r"POTCAR:\s*(\S.*)")
    def potcar(self, title: str) -> None:
        self.potcars.append(title)

    @on(r"POMASS *=.*; *ZVAL *=(.*)")
    def valence(self, text: str) -> None:
        self.valences.append(number_in(text))

    @on(r"ZVAL *=(.*)")
    def all_valences(self, text: str) -> None:
        self.valences = self.valences or numbers_in(text)

    @on(r"ions per type =(.*)")
    def ions(self, text: str) -> None:
        """Each POTCAR has been named twice. The counts are four wide, and ten to a line in older versions."""
        self.potcars, self.counts = self.potcars[: max(len(self.potcars) // 2, 1)], []
        while True:
            self.counts += [int(each) for word in text.split() for each in re.findall(r"\d{1,4}?(?=(?:\d{4})*$)", word)]
            if len(self.counts) >= len(self.potcars):
                break
            text = self.rows(r"[\d\s]+$", 1)[0][0]
        if len(self.counts) != len(self.potcars):
            raise ValueError("its ions per type don't match its POTCARs")
        self.run.set_elements([vasp.potcar_element(each) for each in self.potcars], self.counts)

    @on(rf"({TAGS}) *= *([^\s;]+)(.*)")
    def tag(self, name: str, value: str, rest: str) -> None:
        """The last value is the one that VASP used; earlier ones echo the INCAR."""
        if "non-selfconsistent MetaGGA" not in rest:  # that is another, obsolete switch
            self.tags.values[name] = value

    @on(r"(?:angular momentum|[UJ] \(eV\))? *for each species (LDAU[LUJ]) *=(.*)")
    def hubbard(self, name: str, values: str) -> None:
        while len(numbers_in(values)) < len(self.counts):
            values += " " + self.rows(r"[-\d.\s]+$", 1)[0][0]
        self.tags.values |= {"LDAU": True, name: values}

    @on(r"-+ *Iteration +[\d*]+\( *(\d+)\)")
    def iteration(self, cycle: str) -> None:
        self._finish()
        self.cycles = int(cycle)

    @on(r"-+ aborting loop (?:EDIFF was not reached|.*unconverged)")
    def gave_up(self) -> None:
        self.step.problem = UNCONVERGED

    @on(r"in kB(.*)")
    def stress(self, text: str) -> None:
        self.step.stress = to_stress(np.array(numbers_in(text, 6)), *VASP_STRESS, 1.0, "xy,yz,xz")

    @on(r"direct lattice vectors")
    def cell(self) -> None:
        self.run.cell = self.table()

    @on(r"POSITION +TOTAL-FORCE")
    def atoms(self) -> None:
        table = self.table(count=len(self.run.numbers), columns=6)
        self.step.positions, self.step.forces = table[:, :3].copy(), table[:, 3:].copy()
        self._finish()

    @on(r"(ML )?FREE ENERGIE OF THE ION-ELECTRON")
    def energy(self, learned: str | None) -> None:
        """It comes after the forces, or before them up to VASP 5.2."""
        self._finish()
        self.step.energy = number_in(self.rows(r"free +energy.*TOTEN *=(.*)", 1)[0][1])
        self.learned = bool(learned)
        if self.step.positions is not None:
            self._finish()

    @on(r"General timing")
    def end(self) -> None:
        self._finish()
        self.step, self.finished = Step(), True

    def _finish(self) -> None:
        if self.step.energy is None:
            return
        if not self.learned:
            vasp.set_up(self.run, self.tags, self.potcars, self.counts, self.valences)
            self.step = vasp.judged(self.step, self.tags, self.cycles, self.is_first)
        elif self.after_scf:  # the force field only repeats that step
            self.step = Step()
        else:
            self.step.problem = vasp.MACHINE_LEARNED
        self.end_step()
        self.cycles, self.is_first, self.after_scf = 0, False, not self.learned
