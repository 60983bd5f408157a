"""From a study to its steps, each keyed on just what decides its result."""

from dataclasses import asdict, dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from mlipflow.files import hash_path
from mlipflow.flows.inputs import Inputs
from mlipflow.steps.prepared import Prepared
from mlipflow.steps.protocol import Step
from mlipflow.study import Computing, EformStudy, Reading, Selection, Splitting
from mlipflow.tasks.keys import key_of
from mlipflow.training.recipes import recipe_for

ZERO_SHOT_NAMES = {"foundation": "own references", "atoms": "atom energies", "fitted": "fitted references"}
MODEL_NAMES = {"megnet": "MEGNet", "m3gnet": "M3GNet"}


@dataclass(frozen=True)
class Case:
    entry: dict[str, Any]  # how the results describe it
    fraction: float | None
    step: Step | None  # None for a zero-shot case, which the preparation has done
    predictions: Path
    model: Path


def prepare_step(inputs: Inputs, environment: Any) -> Step:
    study = inputs.study
    spec = study.only(Computing) | {
        "inputs": inputs.data,
        "foundation": inputs.foundation,
        "atom_energies": inputs.atom_energies,
        "needs_atom_energies": recipe_for(study, "fine-tuned").references == "atoms",
        "formation": study.formation,
        "from_hub": not study.data,
        "reading": study.only(Reading),
        "selection": study.only(Selection),
        "splitting": study.only(Splitting),
        "label_check": getattr(study, "label_check", False),
        "md_temperature": getattr(study, "md_temperature", None),
    }
    return Step("prepare", "prepare", key_of("prepare", **spec, hashes=inputs.hashes, environment=environment), spec)


@dataclass
class Plan:
    inputs: Inputs
    prepare: Step
    summary: dict[str, Any]  # the preparation's result
    environment: Any

    def __post_init__(self) -> None:
        self.study, self.prepared = self.inputs.study, Prepared.open(self.prepare.folder)

    def zero_shot(self) -> list[Case]:
        cases = []
        for references in self.summary["zero_shot"] if "zero-shot" in self.study.cases else ():
            entry = {
                "name": f"zero-shot, {ZERO_SHOT_NAMES[references]}",
                "kind": "zero-shot",
                "architecture": "foundation",
                "references": references,
                "n_train": 0,
                "seed": None,
                "steps": 0,
                "train_seconds": 0.0,
                "checks": self.summary["checks"],
                "runtime": self.summary["runtime"],
            }
            folder = self.prepare.folder / references
            cases.append(Case(entry, 1.0, None, folder, folder / "model"))
        return cases

    def trained(self) -> list[Case]:
        study = self.study
        models = [("fine-tuned", "foundation"), ("scratch", "foundation")]
        if isinstance(study, EformStudy):
            models = [
                ("fine-tuned" if name == "foundation" else "scratch", name) for name in dict.fromkeys(study.model)
            ]
        # On little data two fractions can come to the same structures.
        fractions = {len(self.prepared.training(fraction, 0)): fraction for fraction in sorted(study.fractions)}
        combinations = product(fractions.values(), models, dict.fromkeys(study.seeds))
        return [
            self._case(kind, name, share, seed) for share, (kind, name), seed in combinations if kind in study.cases
        ]

    def refit(self, chosen: Case, result: dict[str, Any]) -> Case:
        """The chosen case again on all the data, stopped at the same point of its schedule."""
        entry, stop_at = chosen.entry, result["best_epoch"] / result["recipe"]["epochs"]
        case = self._case(entry["kind"], entry["architecture"], None, entry["seed"], stop_at)
        return replace(case, entry=case.entry | {"from": entry["name"]})

    def _case(
        self, kind: str, architecture: str, fraction: float | None, seed: int, stop_at: float | None = None
    ) -> Case:
        study, prepared, data = self.study, self.prepared, self.prepared.data
        train = prepared.training(fraction, seed)
        replay = kind == "fine-tuned" and len(prepared.indices("replay")) > 0
        settings = study.only(Computing) | {
            "case_kind": kind,
            "architecture": architecture,
            "formation": study.formation,
            "seed": seed,
            "stop_at": stop_at,
            "recipe": asdict(recipe_for(study, kind)),
            "atom_energies": self.summary["atom_energies"],
        }
        training = key_of(
            "train",
            **settings,
            train=data.digest(train),
            val=fraction and data.digest(prepared.indices("val")),
            replay=replay and data.digest(prepared.indices("replay"), "geometry"),
            foundation=architecture == "foundation" and self.inputs.foundation_hash,
            environment=self.environment,
        )
        temperature = self.prepare.spec["md_temperature"]
        sets = {name: data.digest(each, "geometry") for name, each in prepared.scored(train, study.formation).items()}
        trained = Step("model", "", training).folder
        name = f"{MODEL_NAMES.get(architecture, kind)}, {'all data' if fraction is None else f'{100 * fraction:.6g}%'}"
        spec = settings | {
            "prepared": str(self.prepare.folder),
            "trained": str(trained),
            "foundation": self.inputs.foundation,
            "fraction": fraction,
            "replay": replay,
            "md_temperature": temperature,
        }
        label = f"{name}, seed {seed}" if len(set(study.seeds)) > 1 else name
        step = Step("train", label, key_of("train", training=training, sets=sets, temperature=temperature), spec)
        entry = {"name": name, "kind": kind, "architecture": architecture, "n_train": len(train), "seed": seed}
        return Case(entry, fraction, step, step.folder, trained / "model")

    def evaluate_step(self, case: Case) -> Step:
        assert case.fraction is not None
        seed = case.entry["seed"] or 0
        sets = self.prepared.scored(self.prepared.training(case.fraction, seed), self.study.formation)
        content = {
            name: [self.prepared.data.digest(each), self.prepared.groups[each].tolist(), _hash(case, name)]
            for name, each in sets.items()
        }
        spec = {
            "prepared": str(self.prepare.folder),
            "predictions": str(case.predictions),
            "formation": self.study.formation,
            "fraction": case.fraction,
            "seed": seed,
        }
        label = case.step.label if case.step else case.entry["name"]
        return Step("evaluate", f"evaluate {label}", key_of("evaluate", content=content), spec)


def _hash(case: Case, name: str) -> str:
    return hash_path(case.predictions / f"{name}.npz")
