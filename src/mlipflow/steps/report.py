"""The step that writes all that an output folder holds. It runs in the driver."""

from pathlib import Path

from mlipflow.files import read_json
from mlipflow.records import Stored
from mlipflow.report.outcomes import Findings
from mlipflow.steps.context import Context, SplitData
from mlipflow.steps.step import Nothing, Step

OUTPUT = "output"


class Report(Step[Nothing]):
    kind, result_type, also_uses = "report", Nothing, ("report/*.jinja",)

    findings: Findings
    data: SplitData
    left_out: Stored

    def run(self, folder: Path, context: Context) -> Nothing:
        from mlipflow.report.build import build_report

        build_report(folder / OUTPUT, self.findings, self.data.open(), read_json(Path(self.left_out.path)))
        return Nothing()
