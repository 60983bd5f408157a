"""3 × 3 tensors as nine orthonormal components: one scalar, three antisymmetric, five symmetric and traceless.

Features are laid out `[9, atoms, channels]`, so a squared Frobenius norm is a sum of squares over the first axis.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mlipflow.models.matmul import matmul

RANK = (0, 1, 1, 1, 2, 2, 2, 2, 2)  # of each component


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


def by_rank(x: Tensor, weights: Iterable[Tensor]) -> Tensor:
    """Multiply the last axis by one matrix for each rank."""
    ranks = x.flatten(0, 1).split([count * x.shape[1] for count in (1, 3, 5)])
    return torch.cat([matmul(rank, weight) for rank, weight in zip(ranks, weights, strict=True)]).view(
        9, x.shape[1], -1
    )


def mix(x: Tensor, layers: Iterable[Any]) -> Tensor:
    return by_rank(x, (layer.weight.T for layer in layers))


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor) -> Tensor:
        ctx.save_for_backward(a, b)
        out = torch.mul(a[:, :1], b[0], out=a.new_empty(a.shape))
        return out.addcmul_(a[:, 1:2], b[1]).addcmul_(a[:, 2:], b[2])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        a, b = ctx.saved_tensors
        return product(grad, b.transpose(0, 1)), product(a.transpose(0, 1), grad)


def product(a: Tensor, b: Tensor) -> Tensor:
    """The matrix product over the first two axes."""
    return _Product.apply(a, b)


def normalised(x: Tensor) -> Tensor:
    return x * ((x * x).sum(0) + 1).reciprocal()
