"""Functions of distance as tables of short polynomials, so that an edge costs a few operations whatever the series."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numba.extending import register_jitable
from torch import Tensor

from mlipflow.kernels.cpu.vectors import as_vectors, is_single, load
from mlipflow.kernels.series import Curves, Series

SINGLE_TERMS, DOUBLE_TERMS = 5, 9  # of each polynomial
TERMS = {torch.float32: SINGLE_TERMS, torch.float64: DOUBLE_TERMS}
SLOPE_TOLERANCE = {torch.float32: 3e-6, torch.float64: 1e-10}  # relative to the largest slope
MOST_INTERVALS = 2048
Grid = tuple[float, float]  # where the first interval starts, in Å, and intervals per Å


@dataclass
class Spline:
    table: Tensor  # [intervals, terms, functions]: polynomials in t, which runs from -1 to 1; highest power first
    grid: Grid

    @classmethod
    def of(cls, polynomials: Tensor, series: Series, dtype: torch.dtype) -> "Spline":
        """A last interval of zeros stands for all distances beyond the cutoff."""
        table = torch.cat([polynomials, torch.zeros_like(polynomials[:1])]).to(dtype)
        return cls(table, _grid(series, len(polynomials)))

    def vectors(self, width: int) -> np.ndarray:
        return as_vectors(self.table, width)


def spline_of(curves: Curves) -> Spline:
    """The coarsest table that has the curves' slopes. A small one stays in the processor's cache."""
    if "spline" not in curves.derived:
        series, dtype, exact = curves.series, curves.coefficients.dtype, curves.coefficients.detach().double()
        intervals = 32
        while True:
            table = _polynomials(lambda r: series.basis(r) @ exact, series, intervals, TERMS[dtype])
            if intervals >= MOST_INTERVALS or _kink(table) < SLOPE_TOLERANCE[dtype]:
                break
            intervals = intervals * 3 // 2
        curves.derived["spline"] = Spline.of(table, series, dtype)
    return curves.derived["spline"]


@lru_cache(maxsize=8)
def spline_of_basis(series: Series, dtype: torch.dtype) -> Spline:
    """It is rough for the last polynomials, but only their sums count, which are as smooth as the filters."""
    intervals = min(8 * series.length, MOST_INTERVALS)
    return Spline.of(_polynomials(series.basis, series, intervals, TERMS[dtype]), series, dtype)


def _grid(series: Series, intervals: int) -> Grid:
    return float(series.start), intervals / (series.end - series.start)


def _polynomials(function: Callable[[Tensor], Tensor], series: Series, intervals: int, terms: int) -> Tensor:
    """Interpolate at points that include each interval's ends, so that the pieces join."""
    t = np.cos(np.linspace(np.pi, 0, terms))
    start, density = _grid(series, intervals)
    r = start + (np.arange(intervals)[:, None] + (t + 1) / 2) / density
    values = function(torch.tensor(r.ravel())).view(intervals, terms, -1)
    return torch.tensor(np.linalg.inv(np.vander(t))) @ values  # a copy, since MKL rounds by alignment


def _kink(table: Tensor) -> float:
    """The error in the slopes, which is largest at the intervals' ends, as estimated from the highest terms.

    The jump in slope between intervals would not do: with an odd number of terms, both sides err alike.
    """
    terms = table.shape[1]
    next_term = table[:, 0].diff(dim=0).abs().max() / (2 * terms)
    return float(next_term * (terms - 1) * 2.0 ** (3 - terms) / table[:, -2].abs().max().clamp(min=1e-300))


@register_jitable(forceinline=True)
def locate(table: np.ndarray, grid: Grid, r: float) -> tuple[Any, float]:
    """The interval and its t."""
    x = (r - grid[0]) * grid[1]
    x = min(x, len(table) - 1.0) if x > 0 else 0.0
    interval = np.intp(x)
    return np.uintp(interval), 2 * (x - interval) - 1


@register_jitable(forceinline=True)
def evaluate(table: np.ndarray, interval: int, t: float, block: int) -> tuple[Any, Any]:
    """A vector of the functions, and their slopes in t. The compiler drops the slopes where they are not used."""
    slope = load(table[interval, 0, block])
    value = slope * t + load(table[interval, 1, block])
    for term in range(2, SINGLE_TERMS if is_single(table) else DOUBLE_TERMS):
        slope = slope * t + value
        value = value * t + load(table[interval, np.uintp(term), block])
    return value, slope
