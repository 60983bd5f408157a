"""3 × 3 tensors as nine orthonormal components: one scalar, three antisymmetric, five symmetric and traceless.

Features are laid out `[9, atoms, channels]`, so a squared Frobenius norm is a sum of squares over the first axis.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor


def _basis() -> np.ndarray:
    x, y, z = axes = np.eye(3)
    skew = [np.cross(axes, axis) for axis in axes]
    shear = [np.outer(a, b) + np.outer(b, a) for a, b in ((x, y), (y, z), (x, z))]
    basis = np.array([axes, *skew, *shear, np.diag([1, -1, 0]), np.diag([-1, -1, 2])]).reshape(9, 9)
    return basis / np.linalg.norm(basis, axis=1, keepdims=True)


class Constant:
    """A fixed array that is copied to each device once, since a replayed graph can't copy from the host."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array
        self._copies: dict[tuple[torch.device, torch.dtype], Tensor] = {}

    def like(self, other: Tensor) -> Tensor:
        """On the device of `other`, and in its precision unless the array holds indices."""
        key = other.device, other.dtype if self.array.dtype.kind == "f" else torch.int64
        if key not in self._copies:
            with torch.inference_mode(False):
                self._copies[key] = torch.tensor(self.array).to(*key)
        return self._copies[key]

    def __matmul__(self, x: Any) -> Any:
        """Takes a tensor, or the array of symbols with which a formula is traced."""
        return (self.like(x) if isinstance(x, Tensor) else self.array) @ x


RANK = Constant(np.array([0, 1, 1, 1, 2, 2, 2, 2, 2]))  # of each component
PARITY = Constant(np.where(RANK.array == 1, -1.0, 1.0))  # the sign of each under reversal of a direction
SUM_BY_RANK = Constant(np.eye(3)[:, RANK.array])  # [3, 9]
REPEAT_BY_RANK = Constant(SUM_BY_RANK.array.T)
TO_COMPONENTS = Constant(_basis())  # from a flattened matrix
TO_MATRIX = Constant(_basis().T)


def directions(unit: Tensor) -> Tensor:
    """TensorNet's identity, skew and traceless tensors, `[edges, 9]`, of unit vectors `[edges, 3]`.

    For two directions at an angle θ, the products of the components add up to 3, 2 cos θ and cos² θ - 1/3, by rank.
    """
    outer = (unit[:, :, None] * unit[:, None, :]).flatten(1)
    return torch.cat([unit.new_full((len(unit), 1), 3**0.5), 2**0.5 * unit, outer @ TO_MATRIX.like(unit)[:, 4:]], 1)
