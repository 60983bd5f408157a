"""3 × 3 tensors as nine orthonormal components: one scalar, three antisymmetric, five symmetric and traceless.

Features are laid out `[9, atoms, channels]`, so a squared Frobenius norm is a sum of squares over the first axis.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mlipflow.models.matmul import matmul

RANK = (0, 1, 1, 1, 2, 2, 2, 2, 2)  # of each component
SIZES = (1, 3, 5)  # of each rank


def _basis() -> np.ndarray:
    x, y, z = axes = np.eye(3)
    skew = [np.cross(axes, axis) for axis in axes]
    shear = [np.outer(a, b) + np.outer(b, a) for a, b in ((x, y), (y, z), (x, z))]
    basis = np.array([axes, *skew, *shear, np.diag([1, -1, 0]), np.diag([-1, -1, 2])]).reshape(9, 9)
    return basis / np.linalg.norm(basis, axis=1, keepdims=True)


class Irreps(nn.Module):
    basis: Tensor
    rank: Tensor
    of_rank: Tensor
    parity: Tensor

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        rank = torch.tensor(RANK)
        self.register_buffer("basis", torch.tensor(_basis(), dtype=dtype), persistent=False)
        self.register_buffer("rank", rank, persistent=False)
        self.register_buffer("of_rank", (torch.arange(3)[:, None] == rank).to(dtype), persistent=False)
        self.register_buffer("parity", torch.where(rank == 1, -1, 1).to(dtype), persistent=False)

    def directions(self, unit: Tensor) -> Tensor:
        """TensorNet's identity, skew and traceless tensors of unit vectors, `[edges, 9]`."""
        outer = (unit[:, :, None] * unit[:, None, :]).flatten(1)
        return torch.cat([unit.new_full((len(unit), 1), 3**0.5), 2**0.5 * unit, outer @ self.basis[4:].T], 1)

    def spread(self, per_rank: Tensor) -> Tensor:
        """Repeat three entries along the first axis, to one for each component."""
        return per_rank.index_select(0, self.rank)

    def norms(self, x: Tensor) -> Tensor:
        """The squared norm of each rank, `[3, atoms, channels]`."""
        return (self.of_rank @ (x * x).flatten(1)).view(3, *x.shape[1:])

    def matrices(self, x: Tensor) -> Tensor:
        return (self.basis.T @ x.flatten(1)).view(3, 3, *x.shape[1:])

    def components(self, matrices: Tensor) -> Tensor:
        return (self.basis @ matrices.reshape(9, -1)).view(9, *matrices.shape[2:])


def by_rank(x: Tensor, weights: Iterable[Tensor], times: Callable[[Tensor, Tensor], Tensor] = matmul) -> Tensor:
    """Multiply the last axis by one matrix for each rank."""
    ranks = x.flatten(0, 1).split([count * x.shape[1] for count in SIZES])
    return torch.cat([times(rank, weight) for rank, weight in zip(ranks, weights, strict=True)]).view(9, x.shape[1], -1)


def mix(x: Tensor, layers: Iterable[Any]) -> Tensor:
    return by_rank(x, (layer.weight.T for layer in layers))


class _Products(torch.autograd.Function):
    """A sum of matrix products over the first two axes, of factors given two by two."""

    @staticmethod
    def forward(ctx: Any, *factors: Tensor) -> Tensor:
        ctx.save_for_backward(*factors)
        terms = (
            term
            for a, b in zip(factors[::2], factors[1::2], strict=True)
            for term in zip(a.split(1, 1), b.unbind(), strict=True)
        )
        out = torch.mul(*next(terms), out=factors[0].new_empty(factors[0].shape))
        for column, row in terms:
            out.addcmul_(column, row)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        factors = ctx.saved_tensors
        # A factor that occurs twice gets its whole gradient in its first place, which saves a pass.
        terms: list[list[Tensor]] = [[] for _ in factors]
        for k, factor in enumerate(factors):
            partner = factors[k ^ 1].transpose(0, 1)
            first = next(n for n, each in enumerate(factors) if each is factor)
            terms[first] += (partner, grad) if k % 2 else (grad, partner)
        return tuple(products(*each) if each else None for each in terms)


def products(*factors: Tensor) -> Tensor:
    """`products(a, b, c, d)` is ab + cd."""
    return _Products.apply(*factors)


class _SquaredNorm(torch.autograd.Function):
    """Autograd's own would take three passes over `x` to go back, not one."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        return (x * x).sum(0)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return ctx.saved_tensors[0] * (2 * grad)


def squared_norm(x: Tensor) -> Tensor:
    return _SquaredNorm.apply(x)


def normalised(x: Tensor) -> Tensor:
    return x * (squared_norm(x) + 1).reciprocal()
