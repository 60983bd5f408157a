"""What a recipe minimises, and at what rate."""

import math

import torch
from torch import Tensor
from torch.nn.functional import huber_loss

from mlipflow import units
from mlipflow.models.network import Network
from mlipflow.training.batches import MicroBatch
from mlipflow.training.recipes import Recipe

WARM_UP = 0.05  # of the steps


def loss_and_errors(network: Network, micro_batch: MicroBatch, recipe: Recipe, derivatives: bool) -> Tensor:
    """The loss, then the mean absolute errors in eV/atom, eV/Å and GPa: `[4]`, or `[2]` without derivatives.

    Each is this micro-batch's contribution, so they add up over a step.
    """
    assert recipe.energy_weight is not None, "the recipe is not sized"
    predicted = network(micro_batch.batch, derivatives)
    energy, forces, stress = micro_batch.labels
    differences = [predicted.energy / micro_batch.batch.natoms - energy]
    if derivatives:
        differences += [predicted.forces - forces, (predicted.stress - stress) / units.GPA]

    spread = network.scale if network.per_atom else 1.0  # a property model's loss is on standardised targets
    importances = recipe.energy_weight, recipe.force_weight, recipe.stress_weight
    losses, errors = [], []
    for difference, weights, importance in zip(differences, micro_batch.weights, importances, strict=False):
        losses.append(importance * (_penalty(difference / spread, recipe) * weights).sum())
        errors.append((difference.detach().abs() * weights).sum())
    return torch.stack([torch.stack(losses).sum(), *errors])


def _penalty(difference: Tensor, recipe: Recipe) -> Tensor:
    if recipe.loss == "huber":
        return huber_loss(difference, torch.zeros_like(difference), reduction="none", delta=recipe.huber_delta)
    return difference.abs() if recipe.loss == "l1" else difference.square()


def learning_rate(recipe: Recipe, step: int, steps_per_epoch: int) -> float:
    """A function of the step alone, so that it can't be stepped twice or restart."""
    floor = recipe.final_lr_fraction
    if recipe.schedule == "cosine":
        epoch = step // steps_per_epoch
        remaining = (1 + math.cos(math.pi * epoch / recipe.epochs)) / 2
        return recipe.lr * (floor + (1 - floor) * remaining)
    steps = recipe.epochs * steps_per_epoch
    rising = (step + 1) / (WARM_UP * steps)
    falling = floor + (1 - floor) * (1 - step / steps)
    return recipe.lr * min(rising, falling)
