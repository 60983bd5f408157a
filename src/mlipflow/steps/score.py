"""The step that scores stored predictions. It runs in the driver."""

from pathlib import Path

from mlipflow.data.predictions import Predictions
from mlipflow.evaluation.errors import CaseScores, force_slope, score
from mlipflow.records import Stored, TargetField
from mlipflow.steps.context import Context, Frames
from mlipflow.steps.step import Step


class Score(Step[CaseScores]):
    kind, result_type = "score", CaseScores

    sets: dict[str, Frames]
    predictions: dict[str, Stored]  # for each set
    target: TargetField

    def run(self, folder: Path, context: Context) -> CaseScores:
        scores, slope = {}, None
        for name, frames in self.sets.items():
            data, predicted = frames.load(), Predictions.load(Path(self.predictions[name].path))
            scores[name] = score(data, predicted, frames.groups(), self.target)
            slope = force_slope(data, predicted) if name == "test" else slope
        return CaseScores(sets=scores, force_slope=slope)
