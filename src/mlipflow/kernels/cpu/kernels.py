"""The operations as numba kernels."""

from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor

from mlipflow.kernels.cpu import edges, formulas, messages
from mlipflow.kernels.cpu.products import Matrices, multiply
from mlipflow.kernels.cpu.splines import spline_of, spline_of_basis
from mlipflow.kernels.derivatives import Compiled
from mlipflow.kernels.irreps import RANK
from mlipflow.kernels.links import Links
from mlipflow.kernels.plain import Kernels, Layer, Surroundings, Topology
from mlipflow.kernels.programs import Formula, traced
from mlipflow.kernels.series import Curves, Series

SMALL_PRODUCT = 1_500_000  # multiplications; below it, torch's own product costs less than calling ours


class CpuKernels(Kernels):
    name = "numba"

    def linear(self, weight: Tensor, bias: Tensor | None = None) -> Layer:
        plain, ours = super().linear(weight, bias), Matrices(weight, np.zeros(1, int), bias)
        if weight.shape[1] % 16:
            return plain
        return lambda x: plain(x) if len(x) * weight.numel() < SMALL_PRODUCT else ours(x)

    def by_rank(self, weights: Tensor) -> Layer:
        return Matrices(weights, RANK.array)

    def product(self, a: Tensor, b: Tensor) -> Tensor:
        return multiply(a, b, np.arange(len(a)))

    def pointwise(self, formula: Formula, *inputs: Tensor) -> tuple[Tensor, ...]:
        return Compiled.apply(formulas.run, traced(formula, tuple(map(len, inputs))), *inputs)

    def send(self, filters: Tensor, x: Tensor, pairs: Links) -> Tensor:
        return messages.send(filters, x, pairs)

    def overlap(self, a: Tensor, b: Tensor, pairs: Links) -> Tensor:
        return messages.overlap(a, b, pairs)

    def at_ends(self, own: Tensor, other: Tensor, edges: Links) -> Tensor:
        return messages.at_ends(own, other, edges)

    def forces(self, *arguments: Any) -> tuple[Tensor, Tensor]:
        return edges.forces(*arguments)

    def topology(self, edges: Links, frozen: bool) -> Topology:
        return Topology(edges) if frozen else Topology(edges, *edges.merged())

    def surroundings(self, series: Series, topology: Topology, i: Tensor, j: Tensor, vectors: Tensor) -> Surroundings:
        return CpuSurroundings(self, series, topology, i, j, vectors)


class CpuSurroundings(Surroundings):
    def moments(self, radial: Curves, slot: Tensor, slots: int) -> tuple[Tensor, Tensor]:
        if radial.coefficients.requires_grad:  # a spline is fixed
            return super().moments(radial, slot, slots)
        assert self.topology.edges
        return edges.moments(self.vectors, spline_of(radial), self.topology.edges, slot, slots)

    def messages(self, filters: Curves, x: Tensor) -> Tensor:
        if self.topology.pairs:
            return super().messages(filters, x)
        return messages.SendThroughSpline.apply(x, self.distances, spline_of(filters), self.topology.edges)

    @cached_property
    def basis_by_pair(self) -> Tensor:
        pairs, pair = self.topology.pairs, self.topology.pair
        assert pairs and pair is not None
        return edges.basis_by_pair(
            self.distances, spline_of_basis(self.series, self.vectors.dtype), pair, len(pairs.first)
        )
