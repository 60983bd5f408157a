"""SOAP (Vyas et al. 2024) and Adam, in a form that a replayed graph can hold.

SOAP is Adam in the eigenbasis of each weight matrix's gradients, so Adam is the case with no matrix rotated. All the
weights are views of one vector, with matrices of equal shape side by side, so that an update takes few operations.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from mlipflow import turns
from mlipflow.kernels.plain import Kernels
from mlipflow.kernels.replay import wait_for
from mlipflow.training.recipes import Recipe

BETAS = {"adam": (0.9, 0.999), "soap": (0.95, 0.95)}
EPSILON = 1e-8
FIRST_PERIOD = 10  # steps between new bases; they change fast at first


@dataclass
class Factor:
    """The rows or the columns of a stack of matrices."""

    covariance: Tensor  # of their gradients, [matrices, n, n]
    basis: Tensor  # its eigenvectors, as columns
    inverse: Tensor  # the transpose, stored since the kernels read by rows


@dataclass
class Stack:
    place: slice  # in the vector of all weights
    shape: tuple[int, ...]  # matrices, rows, columns
    rows: Factor | None
    columns: Factor | None

    def of(self, vector: Tensor) -> Tensor:
        return vector[self.place].view(self.shape)


class Optimizer:
    def __init__(self, weights: Sequence[Tensor], recipe: Recipe, kernels: Kernels) -> None:
        self.recipe, self.betas, self.product = recipe, BETAS[recipe.optimizer], kernels.product
        by_shape: dict[tuple[int, ...], list[Tensor]] = {}
        for weight in weights:
            rotated = weight.ndim == 2 and any(map(self._rotates, weight.shape))
            by_shape.setdefault(tuple(weight.shape) if rotated else (), []).append(weight)
        unrotated = by_shape.pop((), [])
        self.weights = [weight for group in (*by_shape.values(), unrotated) for weight in group]

        self.vector = torch.cat([weight.detach().flatten() for weight in self.weights])
        for weight, view in zip(self.weights, self.vector.split([each.numel() for each in self.weights]), strict=True):
            weight.data = view.view_as(weight)
        # Adam's two moments. Those of a stack are in its basis.
        self.mean, self.square = torch.zeros_like(self.vector), torch.zeros_like(self.vector)
        self.stacks, self._rotated = list[Stack](), 0
        for shape, group in by_shape.items():
            place = slice(self._rotated, self._rotated + len(group) * math.prod(shape))
            self.stacks.append(Stack(place, (len(group), *shape), *(self._factor(len(group), n) for n in shape)))
            self._rotated = place.stop

    def _rotates(self, length: int) -> bool:
        return self.recipe.optimizer == "soap" and 1 < length <= self.recipe.soap_width

    def _factor(self, matrices: int, length: int) -> Factor | None:
        if not self._rotates(length):
            return None
        identity = torch.eye(length).to(self.vector).repeat(matrices, 1, 1)
        return Factor(torch.zeros_like(identity), identity, identity.clone())

    def rates(self, step: int, lr: float) -> Tensor:
        """What `update` needs to know of a step, counted from 0: its size, its epsilon, and what the decay leaves."""
        soap = self.recipe.optimizer == "soap"
        if soap and step == 0:  # it only finds the first bases
            return torch.tensor([0.0, 1.0, 1.0], dtype=self.vector.dtype)
        first, second = (1 - beta ** (step + (not soap)) for beta in self.betas)
        epsilon = EPSILON * (1 if soap else second**0.5)
        rates = [lr * second**0.5 / first, epsilon, 1 - lr * self.recipe.weight_decay]
        return torch.tensor(rates, dtype=self.vector.dtype)

    def update(self, gradient: Tensor, rates: Tensor) -> None:
        """Clip `gradient`, a vector in the order of `weights`, and take a step. It is overwritten."""
        if self.recipe.clip:
            gradient *= (self.recipe.clip / (gradient.dot(gradient).sqrt() + 1e-6)).clamp(max=1)
        for stack in self.stacks:
            matrices, transposed = stack.of(gradient), stack.of(gradient).mT.contiguous()
            for factor, both in ((stack.rows, (matrices, transposed)), (stack.columns, (transposed, matrices))):
                if factor:
                    factor.covariance.lerp_(self.product(*both), 1 - self.betas[1])
        self._rotate(gradient)
        self.mean.lerp_(gradient, 1 - self.betas[0])
        self.square.lerp_(gradient.square_(), 1 - self.betas[1])
        change = torch.div(self.mean, torch.sqrt(self.square, out=gradient).add_(rates[1]), out=gradient)
        self._rotate(change, back=True)
        if self.recipe.weight_decay:
            self.vector *= rates[2]
        self.vector.addcmul_(change, rates[0], value=-1)

    def _rotate(self, vector: Tensor, back: bool = False) -> None:
        for stack in self.stacks:
            matrices = stack.of(vector)
            if stack.rows:
                matrices = self.product(stack.rows.basis if back else stack.rows.inverse, matrices)
            if stack.columns:
                matrices = self.product(matrices, stack.columns.inverse if back else stack.columns.basis)
            stack.of(vector).copy_(matrices)

    def after(self, step: int) -> None:
        """Renew the bases, if this step is one of those after which that is done."""
        if not self.stacks or not _is_due(step, self.recipe.soap_period):
            return
        self._rotate(self.mean, back=True)
        factors = [(stack, axis, factor) for stack in self.stacks for axis, factor in _factors(stack)]
        # On the host: a GPU takes small decompositions one by one, and waits after each.
        on_host = [
            [each.to("cpu", non_blocking=True) for each in (factor.covariance, factor.basis)] for *_, factor in factors
        ]
        wait_for(self.vector.device)
        with turns.waiting():
            renewed = [
                _first_basis(covariance) if step == 0 else _next_basis(covariance, old) for covariance, old in on_host
            ]
        for (stack, axis, factor), (basis, order) in zip(factors, renewed, strict=True):
            factor.basis.copy_(basis)
            factor.inverse.copy_(factor.basis.mT)
            squares = stack.of(self.square)
            squares.copy_(squares.gather(axis, order.to(squares.device).unsqueeze(3 - axis).expand_as(squares)))
        self._rotate(self.mean)
        if step == 0:
            self.mean.zero_()
            self.square.zero_()

    def state(self) -> list[Tensor]:
        """All that changes but the weights."""
        factors = (factor for stack in self.stacks for _, factor in _factors(stack))
        return [self.mean, self.square, *(tensor for factor in factors for tensor in vars(factor).values())]

    def restore(self, state: Any) -> None:
        for tensor, saved in zip(self.state(), state, strict=True):
            tensor.copy_(saved)


def _factors(stack: Stack) -> list[tuple[int, Factor]]:
    return [(axis, factor) for axis, factor in ((1, stack.rows), (2, stack.columns)) if factor]


def _is_due(step: int, longest: int) -> bool:
    period = FIRST_PERIOD
    while period < longest and step > 10 * period:
        period *= 2
    return step % period == 0


def _first_basis(covariance: Tensor) -> tuple[Tensor, Tensor]:
    """Eigenvectors by falling eigenvalue, and the order in which they follow the old ones."""
    vectors = torch.linalg.eigh(covariance.double()).eigenvectors.flip(2)
    return vectors.to(covariance.dtype), torch.arange(covariance.shape[1]).expand(covariance.shape[:2])


def _next_basis(covariance: Tensor, basis: Tensor) -> tuple[Tensor, Tensor]:
    """The same, by one round of power iteration."""
    stretched = covariance @ basis
    order = (basis * stretched).sum(1).argsort(dim=1, descending=True, stable=True)
    return torch.linalg.qr(stretched.gather(2, order[:, None].expand_as(stretched))).Q, order
