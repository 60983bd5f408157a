"""Functions of distance alone, as Chebyshev series.

The edge networks are evaluated at a few nodes instead of at every edge. The series' length follows from the actual
weights, and its interval from the shortest distance in the batch.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mlipflow.errors import UserError
from mlipflow.kernels.irreps import Constant

STARTS = (0.0, 0.7, 1.4)  # Å; filters are sharpest at short range, so a later start needs fewer terms
TOLERANCE = {torch.float32: 1e-6, torch.float64: 1e-11}  # on the first coefficients left out, relative to the largest
MOST_NODES = 4096
LENGTH_STEP = 16  # lengths are multiples of it, which suits the kernels


class TooSharp(UserError):
    """No series of reasonable length fits the filters."""


def start_below(shortest: float, cutoff: float) -> float:
    # The margin keeps distances away from the interval's end, where the slope is a ratio of two small numbers.
    return max(start for start in STARTS if start == 0 or start + 0.02 < min(shortest, cutoff / 2))


@dataclass(frozen=True)
class Series:
    start: float  # Å
    end: float  # the cutoff
    length: int

    @classmethod
    def fitting(cls, values: Callable[["Series"], Tensor], start: float, end: float, dtype: torch.dtype) -> "Series":
        """The shortest series with the precision of `dtype`, for functions given by float64 `values` at nodes."""
        probe = 128
        while probe <= MOST_NODES:
            series = cls(start, end, probe)
            sizes = series.coefficients(values(series)).abs().amax(1).cpu()
            large = (sizes > TOLERANCE[dtype] * sizes.max()).nonzero().flatten().tolist()
            needed = max(large, default=0) + 1
            if needed <= probe - 16:
                return cls(start, end, LENGTH_STEP * math.ceil(needed / LENGTH_STEP))
            probe *= 2
        raise TooSharp("The model's radial filters are too sharp to be those of a sound potential. Retrain it.")

    @property
    def nodes(self) -> Constant:
        """The distances at which functions are sampled, `[length]`."""
        return _nodes(self)

    def coefficients(self, values: Tensor) -> Tensor:
        """`[length, functions]`, from the functions' values at the nodes."""
        return _transform(self.length) @ values

    def basis(self, r: Tensor) -> Tensor:
        """The polynomials times TensorNet's cosine cutoff, `[edges, length]`, and 0 beyond the cutoff.

        Only the first derivative in `r` is right.
        """
        exact = r.detach().double().clamp(max=self.end)[:, None]
        half = (self.end - self.start) / 2
        angle = torch.acos(((exact - self.start) / half - 1).clamp(-1 + 1e-15, 1 - 1e-15))
        phase = math.pi / self.end * exact
        envelope = (phase.cos() + 1) / 2
        k = torch.arange(self.length, dtype=r.dtype, device=r.device)
        angles = angle.to(r.dtype) * k
        cosines = angles.cos()
        values = cosines * envelope.to(r.dtype)
        if not r.requires_grad:
            return values
        slopes = angles.sin_().mul_(k).mul_((envelope / (half * angle.sin())).to(r.dtype))
        slopes.addcmul_(cosines, (-math.pi / (2 * self.end) * phase.sin()).to(r.dtype))
        return torch.addcmul(values, slopes, (r - r.detach())[:, None])


@dataclass(eq=False)
class Curves:
    """Several functions of distance, each times the cutoff."""

    series: Series
    coefficients: Tensor  # [length, functions]
    derived: dict[str, Any] = field(default_factory=dict)  # what kernels have worked out from the coefficients


def _angles(length: int) -> np.ndarray:
    return np.pi * (np.arange(length) + 0.5) / length


@cache
def _nodes(series: Series) -> Constant:
    return Constant(series.start + (series.end - series.start) * (np.cos(_angles(series.length)) + 1) / 2)


@cache
def _transform(length: int) -> Constant:
    transform = np.cos(np.arange(length)[:, None] * _angles(length)) * (2 / length)
    transform[0] /= 2
    return Constant(transform)
