"""The step that runs the physical checks."""

from pathlib import Path

from mlipflow.evaluation.verdicts import Checks
from mlipflow.records import Stored
from mlipflow.steps.context import MODEL_LIBRARIES, Context, Device, Frames
from mlipflow.steps.step import Step


class Check(Step[Checks]):
    kind, result_type, libraries = "check", Checks, MODEL_LIBRARIES

    model: Stored
    frames: Frames
    temperature: float  # K
    device: Device

    def run(self, folder: Path, context: Context) -> Checks:
        from mlipflow.evaluation.physics import physical_checks

        context.report("physical checks", 1.0)
        return physical_checks(context.predictor(self.model, self.device), self.frames.load(), self.temperature)
