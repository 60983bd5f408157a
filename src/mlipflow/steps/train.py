"""The step that trains one model."""

from contextlib import nullcontext
from pathlib import Path

import numpy as np

from mlipflow.data.dataset import Dataset
from mlipflow.data.seen import Seen
from mlipflow.errors import UserError
from mlipflow.models.folder import seen_structures, write_notes
from mlipflow.records import Stored, TargetField
from mlipflow.steps.context import MODEL_LIBRARIES, Context, Device, Frames, unchanged
from mlipflow.steps.protocol import CHECKPOINT
from mlipflow.steps.step import Step
from mlipflow.training.recipes import Recipe, sized
from mlipflow.training.record import History, Trained

MODEL = "model"


class Train(Step[Trained]):
    """It names no test set, so another one doesn't train the model again."""

    kind, result_type, libraries = "model", Trained, (*MODEL_LIBRARIES, "lightning")

    target: TargetField
    foundation: Stored | None
    architecture: str
    from_scratch: bool
    train: Frames
    val: Frames | None
    replay: Frames | None
    atom_energies: dict[str, float]
    recipe: Recipe
    seed: int
    stop_at: float | None  # a fraction of the schedule
    device: Device

    def run(self, folder: Path, context: Context) -> Trained:
        from mlipflow.families.family import TrainingJob

        family, train = context.family(self.foundation, self.device), self.train.load()
        if not train.rows["weight"].any():
            raise UserError("Every training structure has a weight of 0. Check config_weight or --weight-key.")
        recipe = sized(self.recipe, train)
        job = TrainingJob(
            target=self.target,
            foundation=Path(self.foundation.path) if self.foundation else None,
            architecture=self.architecture,
            from_scratch=self.from_scratch,
            train=train,
            val=self.val.load() if self.val else None,
            replay=self.replay.load() if self.replay else None,
            atom_energies=self.atom_energies,
            recipe=recipe,
            seed=self.seed,
            epochs=None if self.stop_at is None else round(self.stop_at * recipe.epochs),
        )

        def progress(history: History, epochs: float) -> None:
            loss = history.curve[-1].get("val_loss")
            detail = f"epoch {int(epochs)}/{recipe.epochs}" + ("" if loss is None else f", validation loss {loss:.4g}")
            context.report("training", epochs / recipe.epochs, detail)

        context.report("starting")
        with unchanged(self.foundation) if self.foundation else nullcontext():
            inherited = seen_structures(job.foundation) if job.foundation and not self.from_scratch else Seen()
            model = family.start(job)
        history, runtime = family.train(model, job, folder / MODEL, folder / CHECKPOINT, progress)
        if not all(np.isfinite(list(history.curve[0].values()))):
            raise UserError(
                "The starting model's validation loss is not finite. Check the data with `mlipflow inspect`."
            )
        seen = sum((Seen.of(each) for each in (job.train, job.val, job.replay) if each), inherited)
        write_notes(folder / MODEL, {"target": self.target.name, "elements": train.elements}, seen)
        (folder / CHECKPOINT).unlink(missing_ok=True)
        return Trained(
            steps=history.epochs * -(-len(train) // recipe.batch_size),
            train_seconds=round(history.seconds, 2),
            epochs=history.epochs,
            best_epoch=history.best_epoch,
            stopped=history.stopped,
            curve=history.curve,
            recipe=recipe,
            elements=train.elements,
            undetermined_references=_undetermined(train),
            runtime=runtime,
        )


def _undetermined(train: Dataset) -> bool:
    """Whether the compositions leave some combination of element references free, as one stoichiometry does."""
    counts = train.composition[np.flatnonzero(train.has("energy"))]
    return bool(np.linalg.matrix_rank((counts.T @ counts).toarray()) < len(train.elements))
