"""The fast TensorNet. `docs/performance.md` explains why it equals MatGL's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mlipflow.kernels.derivatives import FirstOrder
from mlipflow.kernels.links import Links
from mlipflow.kernels.plain import Surroundings, Topology, sum_by
from mlipflow.kernels.series import Curves, Series, start_below
from mlipflow.models.graphs import Batch, Graph
from mlipflow.models.network import Network
from mlipflow.models.tensornet import algebra
from mlipflow.models.tensornet.weights import Weights, exact_filters, padded_count, radial_curves


@dataclass
class Layout:
    series: Series
    topology: Topology
    elements: Tensor  # [slots], the types in the batch; the embedding sums each one's edges apart
    slot: Tensor  # [atoms], the place of each atom's type among them


class FastTensorNet(Network):
    def __init__(self, stock: Any, scale: float = 1.0, shift: float = 0.0) -> None:
        super().__init__(stock, scale, shift)
        self._radial_is_fixed = not any(weight.requires_grad for weight in stock.bond_expansion.parameters())
        self._slot_step = 16 // math.gcd(padded_count(stock.tensor_embedding.distance_proj1.in_features), 16)
        self._fitted: dict[float, Series] = {}  # by start
        self._widest: Series | None = None
        self._radial: dict[Series, tuple[Tensor, Curves]] = {}
        self._frozen_weights: dict[Series, Weights] = {}

    def weights_changed(self) -> None:
        self._fitted.clear()

    def forget(self) -> None:
        super().forget()
        self._frozen_weights.clear()
        self._widest = None

    def pack(self, graphs: Sequence[Graph]) -> Batch:
        batch = super().pack(graphs)
        types = batch.types.numpy()
        present = np.bincount(types) > 0
        slots = self._slot_step * math.ceil(present.sum() / self._slot_step)
        batch.extra = Layout(
            series=self._series(min(graph.shortest for graph in graphs)),
            topology=self.kernels.topology(Links.of(batch.i, batch.j, len(types)), self.frozen),
            elements=torch.from_numpy(np.resize(np.flatnonzero(present), slots)),
            slot=torch.from_numpy((np.cumsum(present) - 1)[types]),
        )
        return batch

    def readout(self, batch: Batch, vectors: Tensor) -> Tensor:
        layout: Layout = batch.extra
        pointwise, weights = self.kernels.pointwise, self._weights(layout.series)
        around = self.kernels.surroundings(layout.series, layout.topology, batch.i, batch.j, FirstOrder.apply(vectors))
        interact = (
            algebra.interaction_o3 if self.stock.equivariance_invariance_group == "O(3)" else algebra.interaction_so3
        )
        beginnings = [algebra.normalised] * len(weights.interactions) + [algebra.norms_by_rank]

        # x is [9, atoms, channels] until the last formula, which gives its norms, [3, atoms, channels].
        (x,) = pointwise(algebra.followed_by(algebra.gated, beginnings[0]), *self._embed(batch, around, weights))
        for block, beginning in zip(weights.interactions, beginnings[1:], strict=True):
            own = block.mix_before(x)
            (product,) = pointwise(interact, own, around.messages(block.filters, own))
            (x,) = pointwise(algebra.followed_by(algebra.updated, beginning), x, block.mix_after(product))
        return sum_by(weights.readout(x.transpose(0, 1).flatten(1)).view(-1), batch.owner, len(batch.natoms))

    def _embed(self, batch: Batch, around: Surroundings, weights: Weights) -> tuple[Tensor, Tensor]:
        """The features `[9, atoms, channels]`, and their gates `[3, atoms, channels]`."""
        layout: Layout = batch.extra
        by_element, overall = around.moments(self._radial_at(layout.series)[1], layout.slot, len(layout.elements))
        others = weights.other.index_select(0, layout.elements)[:, None] * weights.projections[:, None]
        from_others = self.kernels.by_rank(others.flatten(1, 2))(by_element)
        own = weights.own.index_select(0, batch.types)[None]
        x, norm = self.kernels.pointwise(algebra.embedded, from_others, weights.project(overall), own)
        gates = weights.gates(norm.squeeze(0))
        return weights.mix(x), gates.view(len(gates), -1, 3).permute(2, 0, 1).contiguous()

    def _series(self, shortest: float) -> Series:
        """One that covers this distance, in Å, and suits the weights."""
        # Each new series needs new graphs, so in training it only ever widens.
        widest = self._widest if self.acceleration.capture and not self.frozen else None
        start = min(start_below(shortest, self.cutoff), widest.start if widest else math.inf)
        if start not in self._fitted:
            with torch.no_grad():
                self._fitted[start] = Series.fitting(self._all_at_nodes, start, self.cutoff, self.dtype)
        series = self._fitted[start]
        self._widest = replace(series, length=widest.length) if widest and widest.length > series.length else series
        return self._widest

    def _all_at_nodes(self, series: Series) -> Tensor:
        radial = self._radial_at(series)[0]
        return torch.cat([radial, *(exact_filters(block, radial) for block in self.stock.layers)], 1)

    def _radial_at(self, series: Series) -> tuple[Tensor, Curves]:
        """The radial functions at the nodes, in float64, and as curves."""
        if series in self._radial:
            return self._radial[series]
        values = self.stock.bond_expansion(series.nodes.like(torch.empty(0, dtype=torch.float64, device=self.device)))
        curves = radial_curves(series, values)
        both = values, replace(curves, coefficients=curves.coefficients.to(self.dtype))
        if self._radial_is_fixed or self.frozen:
            self._radial[series] = both
        return both

    def _weights(self, series: Series) -> Weights:
        if series in self._frozen_weights:
            return self._frozen_weights[series]
        weights = Weights.of(self.stock, series, self._radial_at(series)[0].to(self.dtype), self.kernels)
        if self.frozen:  # as in MD, where this would dominate
            self._frozen_weights[series] = weights
        return weights
