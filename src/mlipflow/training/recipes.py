"""The two recipes. `docs/recipes.md` has the measurements behind the default one."""

import math
from dataclasses import dataclass, replace

from mlipflow.data.dataset import Dataset
from mlipflow.targets import FORMATION_ENERGY, POTENTIAL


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

# By recipe, target and kind of case.
RECIPES = {
    ("reference", POTENTIAL, "fine-tuned"): _REFERENCE,
    ("reference", POTENTIAL, "scratch"): replace(_REFERENCE, lr=1e-3),
    ("reference", FORMATION_ENERGY, "fine-tuned"): replace(_REFERENCE_EFORM, lr=2e-4),
    ("reference", FORMATION_ENERGY, "scratch"): _REFERENCE_EFORM,
    ("default", POTENTIAL, "fine-tuned"): Recipe(most_epochs=50, energy_weight=None, soap_width=128, soap_period=40),
    ("default", POTENTIAL, "scratch"): Recipe(
        energy_weight=None, lr=6e-3, weight_decay=0.25, radial_functions=5, elements_alike=True
    ),
    ("default", FORMATION_ENERGY, "fine-tuned"): Recipe(lr=3e-4, epochs=35, batch_atoms=700, deep_radial_functions=8),
    ("default", FORMATION_ENERGY, "scratch"): Recipe(lr=1e-2, epochs=60, batch_atoms=2000, elements_alike=True),
}
FEWEST_STEPS = 150
MOST_ATOM_PASSES = 3_000_000  # but never fewer than ten epochs


def sized(recipe: Recipe, train: Dataset) -> Recipe:
    """Settle what follows the data.

    Few atoms of each of many elements are soon overfitted, and want a short, gentle run near the foundation. Many
    atoms of a few elements keep gaining from longer and bolder training, more weight on energies and more radial
    functions. The powers below pass through the best settings found for both kinds of data.
    """
    hundreds_per_element = len(train.atoms) / len(train.elements) / 100
    depth = min(max(hundreds_per_element, 1), 100)
    batch_size = recipe.batch_size or _batch_size(recipe, train, depth)
    steps_per_epoch = math.ceil(len(train) / batch_size)
    epochs = recipe.epochs or _epochs(recipe, train, depth, steps_per_epoch)
    steps = max(epochs * steps_per_epoch, FEWEST_STEPS)
    is_deep = depth >= 5
    return replace(
        recipe,
        lr=recipe.lr or 3e-4 * depth**0.27,  # up to 1e-3
        batch_size=batch_size,
        epochs=epochs,
        weight_decay=recipe.weight_decay * 1000 / steps,
        energy_weight=depth**0.15 if recipe.energy_weight is None else recipe.energy_weight,  # up to 2
        radial_functions=max(recipe.radial_functions, recipe.deep_radial_functions if is_deep else 0),
    )


def _batch_size(recipe: Recipe, train: Dataset, depth: float) -> int:
    """In structures: about `batch_atoms`, but at most about a quarter of the data."""
    fraction = min(recipe.batch_atoms / len(train.atoms), 1 / 4)
    return math.ceil(fraction * len(train) * depth**0.05)


def _epochs(recipe: Recipe, train: Dataset, depth: float, steps_per_epoch: int) -> int:
    useful = 32 * depth**0.3
    affordable = max(MOST_ATOM_PASSES / len(train.atoms), 10)
    needed = FEWEST_STEPS / steps_per_epoch
    return round(max(min(useful, affordable, recipe.most_epochs), needed))
