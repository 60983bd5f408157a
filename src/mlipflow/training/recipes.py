"""The two recipes. `docs/recipes.md` has the measurements behind the default one."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from mlipflow.study import BaseStudy, Tuning

if TYPE_CHECKING:
    from mlipflow.data.dataset import Dataset


@dataclass(frozen=True)
class Recipe:
    lr: float
    epochs: int = 0  # 0: follow the data
    batch_size: int = 0
    optimizer: str = "soap"
    loss: str = "l1"
    huber_delta: float = 1.0
    energy_weight: float = 1.0
    force_weight: float = 1.0
    stress_weight: float = 0.1
    schedule: str = "linear"  # warm-up and linear decay, each step; or "cosine", each epoch
    final_lr_fraction: float = 0.0
    clip: float | None = 1.0
    weight_decay: float = 0.0
    references: str = "fitted"
    radial_functions: int = 0  # give a foundation with fewer smooth Bessel functions this many
    batch_atoms: int = 128
    effort: float = 1.0  # multiplies the epochs that follow from the data


_REFERENCE = Recipe(
    lr=2e-4,
    epochs=150,
    batch_size=16,
    optimizer="adam",
    loss="huber",
    energy_weight=1.0,
    schedule="cosine",
    final_lr_fraction=0.01,
    clip=None,
    references="atoms",
)
_REFERENCE_EFORM = replace(_REFERENCE, lr=1e-3, epochs=200, batch_size=64, loss="mse", references="fitted")

# By recipe, by whether the target is a formation energy, and by kind of case.
RECIPES = {
    ("reference", False, "fine-tuned"): _REFERENCE,
    ("reference", False, "scratch"): replace(_REFERENCE, lr=1e-3),
    ("reference", True, "fine-tuned"): replace(_REFERENCE_EFORM, lr=2e-4),
    ("reference", True, "scratch"): _REFERENCE_EFORM,
    ("default", False, "fine-tuned"): Recipe(lr=3e-4),
    ("default", False, "scratch"): Recipe(lr=3e-3),
    ("default", True, "fine-tuned"): Recipe(lr=1e-3, batch_atoms=1000),
    ("default", True, "scratch"): Recipe(lr=3e-3, batch_atoms=2000),
}


def recipe_for(study: BaseStudy, kind: str) -> Recipe:
    changes: dict[str, Any] = study.only(Tuning) | {
        "lr": study.lr_finetune if kind == "fine-tuned" else study.lr_scratch
    }
    return replace(RECIPES[study.recipe, study.formation, kind], **{k: v for k, v in changes.items() if v is not None})


def sized(recipe: Recipe, train: "Dataset") -> Recipe:
    """Settle the batch size and the epochs."""
    atoms = len(train.atoms)
    batch_size = recipe.batch_size or max(1, round(recipe.batch_atoms * len(train) / atoms))
    return replace(recipe, batch_size=batch_size, epochs=recipe.epochs or round(30 * recipe.effort))
