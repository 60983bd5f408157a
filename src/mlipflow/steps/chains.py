"""Steps that run together, in one process or Slurm job.

A chain says how each step's spec follows from the results before it. The process that does the work goes through it
running what is missing, and the driver goes through it only looking.
"""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, Protocol

from pydantic import Field

from mlipflow.data.sets import Pool
from mlipflow.evaluation.verdicts import Checks
from mlipflow.files import hash_value
from mlipflow.records import Record, Stored
from mlipflow.steps import read, split
from mlipflow.steps.check import Check
from mlipflow.steps.context import Context, Device, Frames, SplitData
from mlipflow.steps.labels import CheckLabels, Judged
from mlipflow.steps.predict import Predict
from mlipflow.steps.protocol import CHECKPOINT, folder_of
from mlipflow.steps.read import Read, WasRead
from mlipflow.steps.site import SiteFindings, TrySite
from mlipflow.steps.split import Split, WasSplit
from mlipflow.steps.step import DONE, Cache, Done, R, Step
from mlipflow.steps.train import MODEL, Train
from mlipflow.steps.zero_shot import ZeroShot
from mlipflow.study import Splitting
from mlipflow.targets import POTENTIAL, not_a_potential
from mlipflow.training.record import Runtime, Trained


class Obtain(Protocol):
    def __call__(self, step: Step[R]) -> Done[R]: ...


@dataclass(frozen=True)
class Examined:
    """A model, with all that was found by running it."""

    model: Stored
    predictions: dict[str, Stored]  # by set
    checks: Checks | None
    runtime: Runtime
    trained: Trained | None = None


@dataclass(frozen=True)
class Prepared:
    data: SplitData
    left_out: Stored
    read: WasRead
    split: WasSplit
    notes: list[str]
    zero_shot: dict[str, Examined]  # by the name of the references
    previous: Examined | None


class Examination(Record):
    """Predicting the scored sets, and the physical checks."""

    sets: dict[str, Frames]
    checked_on: Frames
    temperature: float | None  # of the checks' MD; None for no checks
    derivatives: bool
    device: Device

    @classmethod
    def of(cls, data: SplitData, like: "Preparation", fraction: float = 1.0, seed: int = 0) -> "Examination":
        """For a model that was trained on this fraction of the training set."""
        sets, target = data.open(), like.read.target
        names = [name for name in target.scored_sets if len(sets.indices(name))]
        return cls(
            sets={name: data.frames(name, "geometry", fraction, seed) for name in names},
            checked_on=data.frames("val", "geometry"),  # the checks have a say in the choice of a model
            temperature=like.temperature,
            derivatives=target.has_forces,
            device=like.device,
        )

    def checks(self, model: Stored, obtain: Obtain) -> Checks | None:
        if self.temperature is None:
            return None
        return obtain(
            Check(model=model, frames=self.checked_on, temperature=self.temperature, device=self.device)
        ).result

    def run(self, model: Stored, obtain: Obtain, trained: Trained | None = None) -> Examined:
        predicted = obtain(Predict(model=model, sets=self.sets, derivatives=self.derivatives, device=self.device))
        predictions = {name: predicted.stored(f"{name}.npz") for name in self.sets}
        runtime = trained.runtime if trained else predicted.result.runtime
        return Examined(model, predictions, self.checks(model, obtain), runtime, trained)


class Preparation(Record):
    """Read, check and split the data, and examine the models that need no training."""

    kind: Literal["prepare"] = "prepare"
    read: Read
    foundation: Stored | None
    previous_model: Stored | None
    splitting: Splitting
    label_check: Literal["stop", "note", "none"]
    temperature: float | None
    device: Device

    def run(self, obtain: Obtain) -> Prepared:
        was_read = obtain(self.read)
        pool, target, judged = was_read.stored(read.POOL), self.read.target, Judged()
        if foundation := self.foundation:
            frames = Pool.open(Path(pool.path)).data
            everything = {"the data": Frames(path=pool.path, digest=frames.digest(slice(None), "geometry"))}
            predicted = obtain(
                Predict(model=foundation, sets=everything, derivatives=target.has_forces, device=self.device)
            )
            if predicted.result.learnt not in (POTENTIAL, target) or not predicted.result.has_references:
                raise not_a_potential(foundation.path)
            predictions = predicted.stored("the data.npz")
            if self.label_check != "none":
                skip, only_note = self.read.reading.skip_bad_frames, self.label_check == "note"
                check = CheckLabels(pool=pool, predictions=predictions, skip_bad_frames=skip, only_note=only_note)
                judged = obtain(check).result

        was_split = obtain(self._split(was_read, judged))
        data = SplitData(pool=pool, split=was_split.stored(split.SPLIT))
        examination, zero_shot = Examination.of(data, self), {}
        if foundation:
            energies = was_read.result.atom_energies
            shifted = obtain(
                ZeroShot(
                    foundation=foundation,
                    predictions=predictions,
                    data=data,
                    atom_energies=energies,
                    target=target,
                    device=self.device,
                )
            )
            checks = examination.checks(foundation, obtain)
            for name in shifted.result.names:
                by_set = {each: shifted.stored(f"{name}/{each}.npz") for each in examination.sets}
                zero_shot[name] = Examined(shifted.stored(f"{name}/model"), by_set, checks, predicted.result.runtime)
        return Prepared(
            data=data,
            left_out=was_split.stored(split.LEFT_OUT),
            read=was_read.result,
            split=was_split.result,
            notes=was_read.result.notes + judged.notes + was_split.result.notes,
            zero_shot=zero_shot,
            previous=examination.run(self.previous_model, obtain) if self.previous_model else None,
        )

    def _split(self, was_read: Done[WasRead], judged: Judged) -> Split:
        named = self.read.reading.group_key and self.splitting.split == "grouped"
        return Split(
            pool=was_read.stored(read.POOL),
            unread=was_read.stored(read.LEFT_OUT),
            wild=judged.wild,
            foundation=self.foundation,
            method="named" if named else self.splitting.split,
            val_fraction=self.splitting.val_fraction,
            test_fraction=self.splitting.test_fraction,
            seed=self.read.selection.split_seed,
        )


class TrainedCase(Record):
    """Train a model, and examine it as it was saved."""

    kind: Literal["train"] = "train"
    train: Train
    examination: Examination

    def run(self, obtain: Obtain) -> Examined:
        trained = obtain(self.train)
        return self.examination.run(trained.stored(MODEL), obtain, trained.result)


class SiteCheck(Record):
    kind: Literal["check"] = "check"
    step: TrySite

    def run(self, obtain: Obtain) -> SiteFindings:
        return obtain(self.step).result


class _Missing(Exception):
    pass


class Order(Record):
    """A chain as a runner hands it to a process."""

    chain: Annotated[Preparation | TrainedCase | SiteCheck, Field(discriminator="kind")]
    cache: Cache
    label: str  # for people
    has_gpu: bool = False

    @property
    def name(self) -> str:
        """Of its Slurm job, and of the folder with its log and its progress."""
        return f"{self.chain.kind}-{hash_value([self.cache.code, self.chain.content_hash()])[:20]}"

    @property
    def folder(self) -> Path:
        return folder_of(self.name)

    def run(self, context: Context) -> None:
        self.chain.run(lambda step: self.cache.obtain(step, context))

    def look_up(self, step: Step[R]) -> Done[R]:
        """For `chain.run` once the order is done."""
        if done := self.cache.find(step):
            return done
        raise _Missing(f"The result of the step {step.kind} has vanished from {self.cache.folder(step)}.")

    def is_done(self) -> bool:
        try:
            self.chain.run(self.look_up)
        except _Missing:
            return False
        return True

    def progress_on_disk(self) -> list[tuple[Path, int]]:
        """Changes whenever a step has ended or training has saved a checkpoint."""
        marks: list[Path] = []

        def marking(step: Step[R]) -> Done[R]:
            marks.extend(self.cache.folder(step) / name for name in (DONE, CHECKPOINT))
            return self.look_up(step)

        with suppress(_Missing):
            self.chain.run(marking)
        return [(path, path.stat().st_mtime_ns) for path in marks if path.exists()]
