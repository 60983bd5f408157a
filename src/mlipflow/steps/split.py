"""The step that splits the pool."""

from dataclasses import asdict
from pathlib import Path
from typing import Literal

from mlipflow.data.frame import LeftOut
from mlipflow.data.roles import Subset
from mlipflow.data.seen import Seen
from mlipflow.data.sets import ALL_DATA, SET_NAMES, Pool
from mlipflow.files import read_json, write_json
from mlipflow.models.folder import seen_structures
from mlipflow.records import Record, Stored
from mlipflow.steps.context import Context, unchanged
from mlipflow.steps.step import Step

SPLIT, LEFT_OUT = "split.npy", "left-out.json"


class WasSplit(Record):
    counts: dict[str, int]  # of each of `SET_NAMES`
    new_in_training: int  # structures that no previous round had
    notes: list[str]
    level_of_theory: str
    unseen_elements: list[str]  # that the test set has and the training set lacks


class Split(Step[WasSplit]):
    kind, result_type, libraries = "split", WasSplit, ("vesin", "numba")

    pool: Stored
    unread: Stored  # what reading left out
    wild: dict[int, str]
    foundation: Stored | None  # what it was trained on is never held out
    method: Literal["grouped", "named", "random"]
    val_fraction: float
    test_fraction: float
    seed: int

    def run(self, folder: Path, context: Context) -> WasSplit:
        from mlipflow.data.assign import Assignment
        from mlipflow.data.collect import summary
        from mlipflow.data.theory import level_of_theory

        context.report("splitting")
        pool, remembered = Pool.open(Path(self.pool.path)), Seen()
        if self.foundation:
            with unchanged(self.foundation):
                remembered = seen_structures(Path(self.foundation.path))
        assignment = Assignment(pool, remembered, list(self.wild))
        sets = assignment.sets((self.val_fraction, self.test_fraction), self.seed, self.method)
        sets.save(folder / SPLIT)

        left_out = [LeftOut(**entry) for entry in read_json(Path(self.unread.path))]
        left_out += [pool.data[k].left_out(reason, fault=True) for k, reason in self.wild.items()] + assignment.left_out
        write_json(folder / LEFT_OUT, [asdict(entry) for entry in left_out])
        trained_elements = sets.take("train").elements
        return WasSplit(
            counts={name: len(sets.indices(name)) for name in SET_NAMES},
            new_in_training=int((pool.earlier[sets.indices("train")] == Subset.UNASSIGNED).sum()),
            notes=assignment.notes + ([f"Left out: {summary(left_out)}."] if left_out else []),
            level_of_theory=level_of_theory(sets.take(ALL_DATA).used_sources),
            unseen_elements=[element for element in sets.take("test").elements if element not in trained_elements],
        )
