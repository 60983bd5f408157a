"""The step that predicts, with a model as it was saved."""

from collections.abc import Iterator
from pathlib import Path

from mlipflow.data.dataset import Dataset
from mlipflow.data.frame import Frame
from mlipflow.records import Record, Stored, TargetField
from mlipflow.steps.context import MODEL_LIBRARIES, Context, Device, Frames
from mlipflow.steps.step import Step
from mlipflow.training.record import Runtime


class Predicted(Record):
    learnt: TargetField  # by the model
    has_references: bool  # as a potential does, and a model that pools its atoms doesn't
    runtime: Runtime


class Predict(Step[Predicted]):
    """Leaves `NAME.npz` for each of its `sets`."""

    kind, result_type, libraries = "predict", Predicted, MODEL_LIBRARIES

    model: Stored
    sets: dict[str, Frames]
    derivatives: bool
    device: Device

    def run(self, folder: Path, context: Context) -> Predicted:
        def reported(data: Dataset, name: str) -> Iterator[Frame]:
            for k, frame in enumerate(data):
                context.report(f"predicting {name}", k / len(data))
                yield frame

        model = context.predictor(self.model, self.device)
        for name, frames in self.sets.items():
            model.predict(reported(frames.load(), name), self.derivatives).save(folder / f"{name}.npz")
        family = context.family(self.model, self.device)
        return Predicted(
            learnt=model.target, has_references=family.has_references(model), runtime=family.runtime(model)
        )
