"""What a recipe minimises, and at what rate."""

import math

import torch
from torch import Tensor
from torch.nn.functional import huber_loss

from mlipflow import units
from mlipflow.models.network import Network
from mlipflow.training.batches import Part
from mlipflow.training.recipes import Recipe

WARM_UP = 0.05  # of the steps


def loss_and_errors(network: Network, part: Part, recipe: Recipe, derivatives: bool) -> Tensor:
    """This part's share of the loss, then of the mean absolute errors in eV/atom, eV/Å and GPa."""
    energy, forces, stress = network(part.batch, derivatives)
    differences = [energy / part.batch.natoms - part.labels[0]]
    if derivatives:
        differences += [forces - part.labels[1], (stress - part.labels[2]) / units.GPA]
    # A property model's loss is on standardised targets.
    scale = network.scale if network.per_atom else 1.0
    terms = list(zip(differences, part.weights, strict=False))
    assert recipe.energy_weight is not None, "the recipe is not sized"
    importance = (recipe.energy_weight, recipe.force_weight, recipe.stress_weight)
    losses = [w * (_penalty(d / scale, recipe) * share).sum() for (d, share), w in zip(terms, importance, strict=False)]
    return torch.stack([torch.stack(losses).sum(), *((d.detach().abs() * share).sum() for d, share in terms)])


def _penalty(difference: Tensor, recipe: Recipe) -> Tensor:
    if recipe.loss == "huber":
        return huber_loss(difference, torch.zeros_like(difference), reduction="none", delta=recipe.huber_delta)
    return difference.abs() if recipe.loss == "l1" else difference.square()


def learning_rate(recipe: Recipe, step: int, steps_per_epoch: int) -> float:
    """A function of the step alone, so that it can't be stepped twice or restart."""
    floor = recipe.final_lr_fraction
    if recipe.schedule == "cosine":
        left = (1 + math.cos(math.pi * (step // steps_per_epoch) / recipe.epochs)) / 2
        return recipe.lr * (floor + (1 - floor) * left)
    total = recipe.epochs * steps_per_epoch
    return recipe.lr * min((step + 1) / (WARM_UP * total), floor + (1 - floor) * (1 - step / total))
