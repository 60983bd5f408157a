"""The step that holds the labels against the foundation's predictions."""

from pathlib import Path

from mlipflow.data.predictions import Predictions
from mlipflow.data.sets import Pool
from mlipflow.errors import UserError
from mlipflow.records import Record, Stored
from mlipflow.steps.context import Context
from mlipflow.steps.step import Step

OVERRULE = "\nIf the labels are right as they are, pass --no-label-check."


class Judged(Record):
    wild: dict[int, str] = {}  # noqa: RUF012 (pydantic copies it); frames to leave out, with the reasons
    notes: list[str] = []  # noqa: RUF012


class CheckLabels(Step[Judged]):
    kind, result_type = "labels", Judged

    pool: Stored
    predictions: Stored
    skip_bad_frames: bool
    only_note: bool  # on the hub's data: the user could mend nothing, and the reference study kept every structure

    def run(self, folder: Path, context: Context) -> Judged:
        from mlipflow.data.collect import stop_at_faults
        from mlipflow.evaluation.label_check import check_given_labels

        pool = Pool.open(Path(self.pool.path))
        findings = check_given_labels(pool.data, Predictions.load(Path(self.predictions.path)), pool.role)
        faults = [pool.data[k].left_out(reason, fault=True) for k, reason in findings.wild.items()]
        if self.only_note:
            return Judged(notes=[*findings.causes, *map(str, faults)])
        if findings.causes:
            raise UserError("\n".join(findings.causes) + OVERRULE)
        if not self.skip_bad_frames:
            stop_at_faults(faults, OVERRULE)
        return Judged(wild=findings.wild)
