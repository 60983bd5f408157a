"""Functions of distance alone, as Chebyshev series.

The edge networks are evaluated at a few nodes instead of at every edge. The series' length follows from the actual
weights, and its interval from the shortest distance in the batch.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from mlipflow.errors import UserError

STARTS = (0.0, 0.7, 1.4)  # Å; filters are sharpest at short range, so a later start needs fewer terms
TOLERANCE = {torch.float32: 1e-6, torch.float64: 1e-11}  # on the first coefficients left out, relative to the largest
MOST_NODES = 4096


class TooSharp(UserError):
    """No series of reasonable length fits the filters."""


def start_below(shortest: float, cutoff: float) -> float:
    # The margin keeps distances away from the interval's end, where the slope is a ratio of two small numbers.
    return max(start for start in STARTS if start == 0 or start + 0.02 < min(shortest, cutoff / 2))


@dataclass
class Series:
    start: float
    end: float
    nodes: Tensor  # distances, in float64
    transform: Tensor  # values at the nodes -> coefficients

    @classmethod
    def of_length(cls, length: int, start: float, end: float, like: Tensor) -> "Series":
        k = torch.arange(length, dtype=torch.float64, device=like.device)
        angles = math.pi * (k + 0.5) / length
        transform = torch.cos(k[:, None] * angles) * (2 / length)
        transform[0] /= 2
        return cls(start, end, start + (end - start) * (angles.cos() + 1) / 2, transform.to(like.dtype))

    @classmethod
    def fitting(cls, values: Callable[[Tensor], Tensor], start: float, end: float, like: Tensor) -> "Series":
        """The shortest series that represents `values` (float64 in, float64 out) to the precision of `like`."""
        probe = 128
        while probe <= MOST_NODES:
            series = cls.of_length(probe, start, end, like.double())
            sizes = (series.transform @ values(series.nodes)).abs().amax(1)
            large = (sizes > TOLERANCE[like.dtype] * sizes.max()).nonzero().flatten().tolist()
            needed = max(large, default=0) + 1
            if needed <= probe - 16:
                return cls.of_length(8 * math.ceil(needed / 8), start, end, like)
            probe *= 2
        raise TooSharp("The model's radial filters are too sharp to be those of a sound potential. Retrain it.")

    def basis(self, r: Tensor) -> Tensor:
        """The polynomials times TensorNet's cosine cutoff, `[edges, length]`, with exact first derivatives in `r`."""
        exact = r.detach().double()[:, None]
        half = (self.end - self.start) / 2
        angle = torch.acos(((exact - self.start) / half - 1).clamp(-1 + 1e-15, 1 - 1e-15))
        phase = math.pi / self.end * exact
        envelope = (phase.cos() + 1) / 2
        k = torch.arange(len(self.nodes), dtype=r.dtype, device=r.device)
        angles = angle.to(r.dtype) * k
        cosines = angles.cos()
        values = cosines * envelope.to(r.dtype)
        if not r.requires_grad:
            return values
        slopes = angles.sin_().mul_(k).mul_((envelope / (half * angle.sin())).to(r.dtype))
        slopes.addcmul_(cosines, (-math.pi / (2 * self.end) * phase.sin()).to(r.dtype))
        return torch.addcmul(values, slopes, (r - r.detach())[:, None])
