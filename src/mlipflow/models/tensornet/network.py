"""The fast TensorNet. `docs/performance.md` explains why it equals MatGL's."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear

from mlipflow.models.graphs import Batch, Graph, sum_by
from mlipflow.models.lanes import MOST_LANES
from mlipflow.models.matmul import dense, matmul, padded
from mlipflow.models.network import Network
from mlipflow.models.tensornet.irreps import Irreps, by_rank, mix, normalised, products, squared_norm
from mlipflow.models.tensornet.messages import Block, plan, send
from mlipflow.models.tensornet.radial import Series, start_below

CPU_BLOCK = 2048  # pairs


@dataclass
class Layout:
    """Where each edge's terms are summed: into its pair of atoms, and into each end's slot for the other's element."""

    pair: Tensor  # [edges]
    pairs: int
    blocks: list[Block]
    elements: Tensor  # the types in the batch; each atom has a slot for each
    slot_at_i: Tensor  # [edges]
    slot_at_j: Tensor
    types: Tensor  # [atoms]
    start: float  # of the radial series


class Tables(NamedTuple):
    """What follows from the weights alone."""

    radial: Tensor  # the series' coefficients for the radial functions and a constant, which stands for biases
    filters: list[Tensor]  # the same for each layer's filters
    projections: Tensor  # [3, radial functions, channels]
    own: Tensor  # [types, channels]; the embedding of a couple is one atom's `own` plus the other's `other`
    other: Tensor


class FastTensorNet(Network):
    def __init__(self, stock: Any, scale: float = 1.0, shift: float = 0.0) -> None:
        super().__init__(stock, scale, shift)
        self.irreps = Irreps(self.dtype)
        self._series: dict[float, Series] = {}
        self._frozen: dict[float, Tables] = {}

    @property
    def lanes(self) -> int:
        return min(torch.get_num_threads(), MOST_LANES) if self.device.type == "cpu" else 1

    def weights_changed(self) -> None:
        self._series.clear()
        self._frozen.clear()

    def pack(self, graphs: Sequence[Graph]) -> Batch:
        batch = super().pack(graphs)
        i, j, types = (tensor.numpy() for tensor in (batch.i, batch.j, batch.types))
        keys, pair = np.unique(np.minimum(i, j) * len(types) + np.maximum(i, j), return_inverse=True)
        elements, slot = np.unique(types, return_inverse=True)
        shortest = min(graph.edges.distances.min(initial=np.inf) for graph in graphs)
        batch.extra = Layout(
            pair=torch.from_numpy(pair),
            pairs=padded(len(keys)),  # padding is pairs, and atoms below, that no edge touches
            blocks=plan(*np.divmod(keys, len(types)), CPU_BLOCK if self.device.type == "cpu" else 64 * CPU_BLOCK),
            elements=torch.from_numpy(elements),
            slot_at_i=torch.from_numpy(i * len(elements) + slot[j]),
            slot_at_j=torch.from_numpy(j * len(elements) + slot[i]),
            types=torch.from_numpy(np.resize(types, padded(len(types)))),
            start=start_below(shortest, self.cutoff),
        )
        return batch

    def readout(self, batch: Batch, vectors: Tensor) -> Tensor:
        layout: Layout = batch.extra
        series = self._series_from(layout.start)
        tables = self._frozen.get(layout.start) or self._tables(series)
        r = (vectors * vectors).sum(1).sqrt()
        basis = series.basis(r)
        x = self._embed(layout, tables, basis @ tables.radial, vectors / r[:, None])
        per_pair = sum_by(basis, layout.pair, layout.pairs)
        for layer, coefficients in zip(self.stock.layers, tables.filters, strict=True):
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

    def _tables(self, series: Series) -> Tables:
        block, width = self.stock.tensor_embedding, self.stock.units
        radial = self.stock.bond_expansion(series.nodes).to(series.transform.dtype)
        filters = (series.transform @ _filter(layer, radial) for layer in self.stock.layers)
        projections = (block.distance_proj1, block.distance_proj2, block.distance_proj3)
        tables = Tables(
            radial=series.transform @ torch.cat([radial, torch.ones_like(radial[:, :1])], 1),
            filters=[each.view(len(radial), width, 3).mT.flatten(1) for each in filters],
            projections=torch.stack([torch.cat([p.weight.T, p.bias[None]]) for p in projections]),
            own=linear(block.emb.weight, block.emb2.weight[:, :width], block.emb2.bias),
            other=linear(block.emb.weight, block.emb2.weight[:, width:]),
        )
        if not any(weight.requires_grad for weight in self.parameters()):  # as in MD, where this would dominate
            self._frozen[series.start] = tables
        return tables

    def _embed(self, layout: Layout, tables: Tables, radial: Tensor, unit: Tensor) -> Tensor:
        block, irreps = self.stock.tensor_embedding, self.irreps
        atoms, slots, width, functions = len(layout.types), len(layout.elements), self.stock.units, radial.shape[1]

        terms = (irreps.directions(unit)[:, :, None] * radial[:, None, :]).flatten(1)
        outward, inward = (
            sum_by(terms, slot, atoms * slots).view(-1, 9, functions) for slot in (layout.slot_at_i, layout.slot_at_j)
        )
        moments = torch.addcmul(outward, inward, irreps.parity[:, None]).transpose(0, 1).reshape(9, atoms, slots, -1)
        by_element = tables.other.index_select(0, layout.elements)[:, None] * tables.projections[:, None]
        x = torch.addcmul(
            by_rank(moments.flatten(2), by_element.flatten(1, 2), torch.mm),  # too many shapes for oneDNN
            by_rank(moments.sum(2), tables.projections, torch.mm),
            tables.own.index_select(0, layout.types),
        )

        gates = block.init_norm(squared_norm(x))
        for layer in block.linears_scalar:
            gates = block.act(dense(layer, gates))
        return mix(x, block.linears_tensor) * irreps.spread(gates.view(atoms, width, 3).permute(2, 0, 1))

    def _interact(self, layer: Any, x: Tensor, filters: Tensor, blocks: list[Block]) -> Tensor:
        irreps = self.irreps
        x = normalised(x)
        y = mix(x, list(layer.linears_tensor)[:3])
        own, message = irreps.matrices(y), irreps.matrices(send(filters, y, blocks))
        mirrored = (message, own) if layer.equivariance_invariance_group == "O(3)" else (own, message)
        both = products(own, message, *mirrored)
        change = mix(normalised(irreps.components(both)), list(layer.linears_tensor)[3:])
        square = irreps.matrices(change)
        return x + change + irreps.components(products(square, square))


def _filter(layer: Any, radial: Tensor) -> Tensor:
    """An interaction's edge network before the cutoff, in the precision of `radial`."""
    for step in layer.linears_scalar:
        radial = layer.act(matmul(radial, step.weight.T.to(radial.dtype)) + step.bias)
    return radial
