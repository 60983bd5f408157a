"""The fast TensorNet. `docs/performance.md` explains why it equals MatGL's."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear

from mlipflow.models.graphs import Batch, Graph, sum_by
from mlipflow.models.matmul import dense, matmul, padded
from mlipflow.models.network import Network
from mlipflow.models.tensornet.irreps import Irreps, normalised, product
from mlipflow.models.tensornet.messages import Block, plan, send
from mlipflow.models.tensornet.radial import Series, start_below

CPU_BLOCK = 2048  # pairs


@dataclass
class Layout:
    """Where each edge's terms are summed: into its pair of atoms, and into each end's slot for the other's element."""

    pair: Tensor  # [edges]
    pairs: int
    blocks: list[Block]
    slot_at_i: Tensor  # [edges]
    slot_at_j: Tensor
    slot_types: Tensor  # [atoms, slots]
    types: Tensor  # [atoms]
    start: float  # of the radial series


class FastTensorNet(Network):
    def __init__(self, stock: Any, scale: float = 1.0, shift: float = 0.0) -> None:
        super().__init__(stock, scale, shift)
        self.irreps = Irreps(self.dtype)
        self._series: dict[float, Series] = {}

    def weights_changed(self) -> None:
        self._series.clear()

    def pack(self, graphs: Sequence[Graph]) -> Batch:
        batch = super().pack(graphs)
        i, j, types, owner = (tensor.numpy() for tensor in (batch.i, batch.j, batch.types, batch.owner))
        keys, pair = np.unique(np.minimum(i, j) * len(types) + np.maximum(i, j), return_inverse=True)
        size = CPU_BLOCK if self.device.type == "cpu" else 64 * CPU_BLOCK

        present = np.zeros((len(graphs), len(self.elements)), bool)
        present[owner, types] = True
        slot = (present.cumsum(1) - 1)[owner, types]
        slots = slot.max() + 1
        slot_types = np.zeros((len(graphs), slots), np.int64)
        slot_types[owner, slot] = types

        shortest = min(graph.edges.distances.min(initial=np.inf) for graph in graphs)
        # Padding is atoms and pairs that no edge touches.
        rows = np.arange(padded(len(types))).clip(max=len(types) - 1)
        batch.extra = Layout(
            torch.from_numpy(pair),
            padded(len(keys)),
            plan(*np.divmod(keys, len(types)), size),
            slot_at_i=torch.from_numpy(i * slots + slot[j]),
            slot_at_j=torch.from_numpy(j * slots + slot[i]),
            slot_types=torch.from_numpy(slot_types[owner[rows]]),
            types=torch.from_numpy(types[rows]),
            start=start_below(shortest, self.cutoff),
        )
        return batch

    def readout(self, batch: Batch, vectors: Tensor) -> Tensor:
        layout: Layout = batch.extra
        series = self._series_from(layout.start)
        r = (vectors * vectors).sum(1).sqrt()
        basis = series.basis(r)
        radial = self.stock.bond_expansion(series.nodes).to(r.dtype)

        # A constant stands beside the radial functions, for the bias of the layers that read them.
        per_edge = basis @ (series.transform @ torch.cat([radial, torch.ones_like(radial[:, :1])], 1))
        x = self._embed(layout, per_edge, vectors / r[:, None])
        per_pair = sum_by(basis, layout.pair, layout.pairs)
        for layer in self.stock.layers:
            coefficients = (series.transform @ _filter(layer, radial)).view(len(radial), -1, 3).mT.flatten(1)
            x = self._interact(layer, x, matmul(per_pair, coefficients).view(-1, 3, x.shape[2]), layout.blocks)

        features = self.irreps.norms(x).transpose(0, 1).flatten(1)
        energies = self.stock.final_layer(dense(self.stock.linear, self.stock.out_norm(features)))
        return sum_by(energies.view(-1)[: len(batch.owner)], batch.owner, len(batch.natoms))

    def _series_from(self, start: float) -> Series:
        def values(r: Tensor) -> Tensor:
            radial = self.stock.bond_expansion(r)
            return torch.cat([radial, *(_filter(layer, radial) for layer in self.stock.layers)], 1)

        if start not in self._series:
            with torch.no_grad():
                self._series[start] = Series.fitting(values, start, self.cutoff, self.irreps.basis)
        return self._series[start]

    def _embed(self, layout: Layout, radial: Tensor, unit: Tensor) -> Tensor:
        block, irreps = self.stock.tensor_embedding, self.irreps
        (atoms, slots), width, functions = layout.slot_types.shape, self.stock.units, radial.shape[1]

        terms = (irreps.directions(unit)[:, :, None] * radial[:, None, :]).flatten(1)
        outward, inward = (
            sum_by(terms, slot, atoms * slots).view(-1, 9, functions) for slot in (layout.slot_at_i, layout.slot_at_j)
        )
        moments = torch.addcmul(outward, inward, irreps.parity[:, None]).transpose(0, 1)

        projections = (block.distance_proj1, block.distance_proj2, block.distance_proj3)
        weights = irreps.spread(torch.stack([torch.cat([p.weight.T, p.bias[None]]) for p in projections]))
        own = linear(block.emb.weight, block.emb2.weight[:, :width], block.emb2.bias)
        other = linear(block.emb.weight, block.emb2.weight[:, width:])
        couples = other.index_select(0, layout.slot_types.flatten()).view(atoms, slots, width)
        couples = couples + own.index_select(0, layout.types)[:, None]
        x = (torch.bmm(moments, weights).view(9, atoms, slots, width) * couples).sum(2)

        gates = block.init_norm((x * x).sum(0))
        for layer in block.linears_scalar:
            gates = block.act(dense(layer, gates))
        return irreps.mix(x, block.linears_tensor) * irreps.spread(gates.view(atoms, width, 3).permute(2, 0, 1))

    def _interact(self, layer: Any, x: Tensor, filters: Tensor, blocks: list[Block]) -> Tensor:
        irreps = self.irreps
        x = normalised(x)
        y = irreps.mix(x, layer.linears_tensor[:3])
        own, message = irreps.matrices(y), irreps.matrices(send(filters, y, blocks))
        both = product(own, message)
        both = both + (product(message, own) if layer.equivariance_invariance_group == "O(3)" else both)
        change = irreps.mix(normalised(irreps.components(both)), layer.linears_tensor[3:])
        square = irreps.matrices(change)
        return x + change + irreps.components(product(square, square))


def _filter(layer: Any, radial: Tensor) -> Tensor:
    """An interaction's edge network before the cutoff, in the precision of `radial`."""
    for step in layer.linears_scalar:
        radial = layer.act(matmul(radial, step.weight.T.to(radial.dtype)) + step.bias)
    return radial
