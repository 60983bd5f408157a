"""The two recipes. `docs/recipes.md` has the measurements behind the default one."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from mlipflow.study import BaseStudy, Tuning

if TYPE_CHECKING:
    from mlipflow.data.dataset import Dataset


@dataclass(frozen=True)
class Recipe:
    """An `lr`, `epochs` or `batch_size` of 0, or an `energy_weight` of None, follows the data: see `sized`."""

    lr: float = 0.0
    epochs: int = 0
    most_epochs: int = 130
    batch_size: int = 0
    batch_atoms: int = 150
    optimizer: str = "soap"
    soap_width: int = 1024  # a matrix's longer sides go without a preconditioner, which costs their cube
    soap_period: int = 10  # steps between new bases, at most; it starts at 10
    loss: str = "l1"
    huber_delta: float = 1.0
    energy_weight: float | None = 1.0
    force_weight: float = 1.0
    stress_weight: float = 0.1
    schedule: str = "linear"  # warm-up and linear decay, each step; or "cosine", each epoch
    final_lr_fraction: float = 0.0
    weight_decay: float = 0.0  # decoupled, for a run of 1,000 steps: `sized` keeps its total effect
    clip: float | None = 1.0
    references: str = "fitted"
    radial_functions: int = 0  # a foundation with fewer smooth Bessel functions gets this many
    deep_radial_functions: int = 10  # the same, where there are many atoms of each element
    elements_alike: bool = False  # for random weights: start neighbouring elements' embeddings alike


_REFERENCE = Recipe(
    lr=2e-4,
    epochs=150,
    batch_size=16,
    optimizer="adam",
    loss="huber",
    schedule="cosine",
    final_lr_fraction=0.01,
    clip=None,
    references="atoms",
    deep_radial_functions=0,
)
_REFERENCE_EFORM = replace(_REFERENCE, lr=1e-3, epochs=200, batch_size=64, loss="mse", references="fitted")

# By recipe, by whether the target is a formation energy, and by kind of case.
RECIPES = {
    ("reference", False, "fine-tuned"): _REFERENCE,
    ("reference", False, "scratch"): replace(_REFERENCE, lr=1e-3),
    ("reference", True, "fine-tuned"): replace(_REFERENCE_EFORM, lr=2e-4),
    ("reference", True, "scratch"): _REFERENCE_EFORM,
    ("default", False, "fine-tuned"): Recipe(most_epochs=50, energy_weight=None, soap_width=128, soap_period=40),
    ("default", False, "scratch"): Recipe(
        energy_weight=None, lr=6e-3, weight_decay=0.25, radial_functions=5, elements_alike=True
    ),
    ("default", True, "fine-tuned"): Recipe(lr=3e-4, epochs=35, batch_atoms=700, deep_radial_functions=8),
    ("default", True, "scratch"): Recipe(lr=1e-2, epochs=60, batch_atoms=2000, elements_alike=True),
}
FEWEST_STEPS = 150
MOST_ATOM_PASSES = 3_000_000  # but never fewer than ten epochs


def recipe_for(study: BaseStudy, kind: str) -> Recipe:
    changes: dict[str, Any] = study.only(Tuning) | {
        "lr": study.lr_finetune if kind == "fine-tuned" else study.lr_scratch
    }
    return replace(RECIPES[study.recipe, study.formation, kind], **{k: v for k, v in changes.items() if v is not None})


def sized(recipe: Recipe, train: "Dataset") -> Recipe:
    """Settle what follows the data.

    Few atoms of each of many elements are soon overfitted, and want a short, gentle run near the foundation. Many
    atoms of a few elements keep gaining from longer and bolder training, more weight on energies and more radial
    functions.
    """
    atoms = len(train.atoms)
    depth = min(max(atoms / len(train.elements) / 100, 1), 100)
    batch_size = recipe.batch_size or math.ceil(min(recipe.batch_atoms / atoms, 1 / 4) * len(train) * depth**0.05)
    steps = math.ceil(len(train) / batch_size)
    wanted = min(32 * depth**0.3, recipe.most_epochs, max(MOST_ATOM_PASSES / atoms, 10))
    epochs = recipe.epochs or round(max(wanted, FEWEST_STEPS / steps))
    return replace(
        recipe,
        lr=recipe.lr or 3e-4 * depth**0.27,
        batch_size=batch_size,
        weight_decay=recipe.weight_decay * 1000 / max(epochs * steps, FEWEST_STEPS),
        energy_weight=depth**0.15 if recipe.energy_weight is None else recipe.energy_weight,
        epochs=epochs,
        radial_functions=max(recipe.radial_functions, recipe.deep_radial_functions * (depth >= 5)),
    )
