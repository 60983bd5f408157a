"""The step that reads all of a study's files into one pool of frames."""

from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from mlipflow.data.dataset import Dataset
from mlipflow.data.discover import Input, digests, discover
from mlipflow.data.formats import CSV
from mlipflow.data.roles import LEARNT_FROM, OWN, Role, Subset
from mlipflow.data.sets import Pool
from mlipflow.errors import UserError, listing
from mlipflow.files import as_hashed, write_json
from mlipflow.records import Record, TargetField
from mlipflow.steps.context import Context
from mlipflow.steps.step import Step
from mlipflow.study import Reading, Selection

if TYPE_CHECKING:
    from mlipflow.data.collect import Collection

POOL, LEFT_OUT = "pool", "left-out.json"


class EarlierSets(Record):
    """Where the previous round's three sets are."""

    written: dict[str, str]  # their files, by name; results from before `sets/` have none
    split_csv: str | None = None  # which then lists frames of these files:
    listed: list[str] = []  # noqa: RUF012 (pydantic copies it)
    reading: Reading
    atom_energies: dict[str, float]


class Files(Record):
    by_role: dict[str, list[str]]  # under each role's setting
    atom_energies: str | None = None
    earlier: EarlierSets | None = None

    def find(self) -> list[Input]:
        found = [discover(self.by_role.get(role.setting, []), role.labelled) for role in Role]
        found.append(discover([self.atom_energies] if self.atom_energies else []))
        if earlier := self.earlier:
            found.append(discover([*earlier.written.values(), *earlier.listed]))
            found.append([Input(Path(earlier.split_csv), CSV)] if earlier.split_csv else [])
        return list(chain(*found))


class WasRead(Record):
    atom_energies: dict[str, float]  # of isolated atoms, in eV; empty unless each element has one
    notes: list[str]
    cautions: list[str]


class Read(Step[WasRead]):
    kind, result_type = "read", WasRead
    libraries, also_uses = ("ase", "pymatgen-core", "dpdata", "vesin", "numba"), ("data/readers/*.py",)

    files: Files
    digests: dict[str, str]  # of those files
    target: TargetField
    reading: Reading
    selection: Selection
    needs_atom_energies: bool

    def run(self, folder: Path, context: Context) -> WasRead:
        context.report("reading the data")
        inputs = self.files.find()
        with as_hashed(
            [f for each in inputs for f in each.files()], lambda: digests(inputs) == self.digests, "The data"
        ):
            found = self._collected()
            pool, notes = self._pooled(found)
            self._refuse_mixed_levels(pool)
            energies = self._atom_energies(found, pool, notes)
            if self.files.find() != inputs:
                raise UserError("Data files came or went while they were read. Run the study again.")
        pool.save(folder / POOL)
        write_json(folder / LEFT_OUT, [asdict(entry) for each in found.values() for entry in each.left_out])
        cautions = [caution for each in found.values() for caution in each.cautions]
        return WasRead(atom_energies=energies, notes=notes, cautions=cautions)

    def _collected(self) -> dict[Role, "Collection"]:
        from mlipflow.data.collect import collect, refuse_faults
        from mlipflow.data.readers.labels import ReadOptions

        found = {}
        for role in Role:
            if names := self.files.by_role.get(role.setting):
                to_split = role == Role.DATA
                reading = self.reading if to_split else self.reading.model_copy(update={"group_key": None})
                options = ReadOptions(reading, self.target if role.labelled else None, is_main=to_split)
                found[role] = collect(names, options, self.selection if to_split else None)
                refuse_faults(found[role], names, self.reading)
        return found

    def _refuse_mixed_levels(self, pool: Pool) -> None:
        from mlipflow.data.contradictions import conflicts

        for one_level in (OWN, (Role.OTHER_DATA,)) if not self.reading.mix_settings else ():
            if clashes := conflicts(pool.data.take(np.flatnonzero(pool.has_role(*one_level)))):
                raise UserError("\n".join(clashes))

    def _pooled(self, found: dict[Role, "Collection"]) -> tuple[Pool, list[str]]:
        from mlipflow.data import rounds
        from mlipflow.data.readers.labels import ReadOptions

        each = [collection.data for collection in found.values()]
        data = each[0] if len(each) == 1 else Dataset.from_frames(chain(*each))
        pool = Pool(data, np.repeat(list(found), list(map(len, each))), np.full(len(data), Subset.UNASSIGNED))
        if not (earlier := self.files.earlier):
            return pool, []
        options = ReadOptions(earlier.reading, self.target, is_main=False)
        if earlier.split_csv:
            return rounds.with_earlier(pool, rounds.listed_sets(Path(earlier.split_csv), options))
        return rounds.with_earlier(pool, rounds.written_sets(earlier.written, options))

    def _atom_energies(self, found: dict[Role, "Collection"], pool: Pool, notes: list[str]) -> dict[str, float]:
        """A test set has no say in them."""
        from mlipflow.data import theory

        if file := self.files.atom_energies:
            energies = theory.read_atom_energies(Path(file), self.reading)
        else:
            energies = theory.energies_of_isolated(
                [f for role in LEARNT_FROM if role in found for f in found[role].isolated]
            )
            energies = (self.files.earlier.atom_energies if self.files.earlier else {}) | energies

        def lacking(*roles: Role) -> str:
            elements = pool.data.take(np.flatnonzero(pool.has_role(*roles))).elements if energies else []
            return listing(element for element in elements if element not in energies)

        if missing := lacking(*LEARNT_FROM):
            if file or self.needs_atom_energies:
                raise UserError(f"{file or 'The data'} has no isolated-atom energy for {missing}. Add what is missing.")
            notes.append(f"The data has isolated atoms, but none of {missing}, so none is used.")
            return {}
        if missing := lacking(Role.TEST_DATA, Role.OTHER_DATA):
            notes.append(f"There is no isolated-atom energy for {missing}, which only test structures have.")
        return energies
