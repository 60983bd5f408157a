"""From a study's settings to the specs of its steps."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Literal

from mlipflow.data.sets import ALL_DATA
from mlipflow.flows.inputs import Inputs
from mlipflow.report.outcomes import Case
from mlipflow.steps.chains import Examination, Examined, Preparation, Prepared, TrainedCase
from mlipflow.steps.context import Device
from mlipflow.steps.read import Read
from mlipflow.steps.score import Score
from mlipflow.steps.train import Train
from mlipflow.study import BaseStudy, Computing, EformStudy, Reading, Selection, Splitting, Tuning
from mlipflow.training.recipes import RECIPES, Recipe

ZERO_SHOT_NAMES = {"foundation": "own references", "atoms": "atom energies", "fitted": "fitted references"}
MODEL_NAMES = {"megnet": "MEGNet", "m3gnet": "M3GNet"}
TrainedKind = Literal["fine-tuned", "scratch"]


def recipe_for(study: BaseStudy, kind: str) -> Recipe:
    changes: dict[str, Any] = study.only(Tuning)
    changes["lr"] = study.lr_finetune if kind == "fine-tuned" else study.lr_scratch
    return replace(RECIPES[study.recipe, study.learns, kind], **{k: v for k, v in changes.items() if v is not None})


def preparation(inputs: Inputs) -> Preparation:
    study = inputs.study
    return Preparation(
        read=Read(
            files=inputs.files,
            digests=inputs.digests,
            target=study.learns,
            reading=Reading(**study.only(Reading)),
            selection=Selection(**study.only(Selection)),
            needs_atom_energies=recipe_for(study, "fine-tuned").references == "atoms",
        ),
        foundation=inputs.foundation,
        previous_model=inputs.previous.model if inputs.previous else None,
        splitting=Splitting(**study.only(Splitting)),
        label_check="none" if not getattr(study, "label_check", False) else "stop" if study.data else "note",
        temperature=getattr(study, "md_temperature", None),
        device=Device(**study.only(Computing)),
    )


@dataclass(frozen=True)
class ToTrain:
    case: Case
    label: str  # with the seed, if there are several
    chain: TrainedCase


@dataclass
class Plan:
    inputs: Inputs
    preparation: Preparation
    prepared: Prepared

    def zero_shot(self) -> list[tuple[Case, Examined]]:
        """The preparation has examined these already."""
        zero_shot = self.prepared.zero_shot if "zero-shot" in self.inputs.study.cases else {}
        return [
            (
                Case(
                    name=f"zero-shot, {ZERO_SHOT_NAMES[name]}",
                    kind="zero-shot",
                    architecture="foundation",
                    n_train=0,
                    references=name,
                ),
                examined,
            )
            for name, examined in zero_shot.items()
        ]

    def to_train(self) -> list[ToTrain]:
        study, sets = self.inputs.study, self.prepared.data.open()
        models: list[tuple[TrainedKind, str]] = [("fine-tuned", "foundation"), ("scratch", "foundation")]
        if isinstance(study, EformStudy):
            models = [
                ("fine-tuned" if name == "foundation" else "scratch", name) for name in dict.fromkeys(study.model)
            ]
        # On little data two fractions can come to the same structures.
        fractions = {len(sets.indices("train", fraction)): fraction for fraction in sorted(study.fractions)}
        combinations = product(fractions.values(), models, dict.fromkeys(study.seeds))
        return [self._case(kind, name, each, seed) for each, (kind, name), seed in combinations if kind in study.cases]

    def refit(self, chosen: ToTrain, stop_at: float) -> ToTrain:
        """The chosen case again on all the data, stopped at this fraction of its schedule."""
        train = chosen.chain.train
        return self._case(
            "scratch" if train.from_scratch else "fine-tuned", train.architecture, None, train.seed, stop_at
        )

    def _case(
        self, kind: TrainedKind, architecture: str, fraction: float | None, seed: int, stop_at: float | None = None
    ) -> ToTrain:
        """With no fraction it learns from all the study's own data, and is neither validated nor scored."""
        study, data, is_refit = self.inputs.study, self.prepared.data, fraction is None
        frames = data.frames(ALL_DATA if is_refit else "train", "content", fraction or 1.0, seed)
        replayed = kind == "fine-tuned" and self.prepared.split.counts["replay"]
        train = Train(
            target=study.learns,
            foundation=self.inputs.foundation if architecture == "foundation" else None,
            architecture=architecture,
            from_scratch=kind == "scratch",
            train=frames,
            val=None if is_refit else data.frames("val", "content"),
            replay=data.frames("replay", "geometry") if replayed else None,
            atom_energies=self.prepared.read.atom_energies,
            recipe=recipe_for(study, kind),
            seed=seed,
            stop_at=stop_at,
            device=self.preparation.device,
        )
        examination = Examination.of(data, self.preparation, fraction or 1.0, seed)
        if is_refit:
            examination = examination.model_copy(update={"sets": {}})
        name = f"{MODEL_NAMES.get(architecture, kind)}, {ALL_DATA if fraction is None else f'{100 * fraction:.6g}%'}"
        count = len(data.open().indices(frames.name, frames.fraction, seed))
        case = Case(name=name, kind=kind, architecture=architecture, n_train=count, seed=seed)
        label = f"{name}, seed {seed}" if len(set(study.seeds)) > 1 else name
        return ToTrain(case, label, TrainedCase(train=train, examination=examination))

    def score(self, examined: Examined, fraction: float = 1.0, seed: int = 0) -> Score:
        sets = {name: self.prepared.data.frames(name, "groups", fraction, seed) for name in examined.predictions}
        return Score(sets=sets, predictions=examined.predictions, target=self.inputs.study.learns)
