"""The steps that download from the hub."""

from pathlib import Path

from mlipflow import hub
from mlipflow.records import Record, TargetField
from mlipflow.steps.context import Context
from mlipflow.steps.step import Nothing, Step
from mlipflow.study import Selection
from mlipflow.targets import POTENTIAL


class Pinned(Record):
    name: str  # with the commit


class FetchModel(Step[Pinned]):
    kind, result_type = "prefetch-model", Pinned

    name: str

    def run(self, folder: Path, context: Context) -> Pinned:
        return Pinned(name=hub.fetch_foundation(self.name, folder))


class FetchData(Step[Nothing]):
    """Leaves `pool.jsonl.gz`; for a potential also `atoms.jsonl`, and `other.jsonl.gz` if there is other chemistry."""

    kind, result_type = "prefetch-data", Nothing

    target: TargetField
    selection: Selection

    def run(self, folder: Path, context: Context) -> Nothing:
        (hub.fetch_matpes if self.target is POTENTIAL else hub.fetch_eform)(self.selection, folder)
        return Nothing()
