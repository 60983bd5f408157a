"""MEGNet's function from MatGL's own parameters, with equivalent atoms and bonds computed once.

MEGNet sees only elements and distances, so atoms with the same surroundings carry the same features through every
block. In a relaxed crystal most atoms and bonds have such twins. Each class is kept once, with its count as a weight.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear

from mlipflow.data.fingerprints import scramble
from mlipflow.data.frame import Frame
from mlipflow.data.neighbours import Edges, Search, find_edges
from mlipflow.kernels.padding import PaddedWith
from mlipflow.models.graphs import Batch, Graph, joined
from mlipflow.models.network import Network
from mlipflow.models.pooling import Members

SAME_DISTANCE = 1e-4  # Å, about what a CIF's rounding moves a bond; twins take their mean, so the error is second order


@dataclass
class Counts:
    atoms: Annotated[Tensor, PaddedWith(0)]  # [classes of atoms, 1]
    edges: Annotated[Tensor, PaddedWith(0)]


class FastMegnet(Network):
    micro_batch_size = 60_000

    @staticmethod
    def covers(stock: Any) -> bool:
        plain_state = stock.include_state_embedding and stock.embedding.ntypes_state is None
        return plain_state and not stock.dropout and not stock.is_classification

    def graph(self, frame: Frame, search: Search = find_edges) -> Graph:
        full = super().graph(frame, search)
        i, j, _, r = full.edges
        order = np.argsort(r)
        length = np.empty(len(r), np.uint64)
        length[order] = _runs(r[order])
        i, j, r, length = np.r_[i, j], np.r_[j, i], np.r_[r, r], scramble(np.r_[length, length])

        colour = scramble(full.types.astype(np.uint64))
        for _ in self.stock.blocks:
            around = scramble(colour)
            np.add.at(around, i, scramble(colour[j] + length))
            colour = scramble(around)
        _, atom, kind, atoms = np.unique(colour, return_index=True, return_inverse=True, return_counts=True)
        bonds = scramble(colour[i] + length) + colour[j]
        _, edge, twin, edges = np.unique(bonds, return_index=True, return_inverse=True, return_counts=True)
        r = np.bincount(twin, r, len(edges)) / edges
        merged = Edges(kind[i[edge]], kind[j[edge]], r[:, None] * [1.0, 0, 0], r)
        return Graph(full.types[atom], merged, full.natoms, full.volume, full.shortest, (atoms, edges))

    def pack(self, graphs: Sequence[Graph]) -> Batch:
        batch = super().pack(graphs)
        batch.extra = Counts(*(joined(graph.extra[k] for graph in graphs).to(self.dtype)[:, None] for k in (0, 1)))
        return batch

    def readout(self, batch: Batch, vectors: Tensor) -> Tensor:
        stock, count = self.stock, len(batch.natoms)
        atoms = Members(batch.owner, batch.extra.atoms, count)
        edges = Members(batch.owner.index_select(0, batch.i), batch.extra.edges, count)
        bonds = Members(batch.i, batch.extra.edges, len(batch.types))
        e = stock.edge_encoder(stock.bond_expansion(vectors[:, 0]))
        v = stock.node_encoder(stock.embedding.layer_node_embedding.weight.index_select(0, batch.types))
        u = stock.state_encoder(vectors.new_zeros(count, stock.state_encoder.in_features))
        for block in stock.blocks:
            de, dv, du = block.edge_func(e), block.node_func(v), block.state_func(u)
            state = du.index_select(0, batch.owner)
            de = _update_edges(block.conv.edge_func.layers, batch, de, dv, state)
            dv = block.conv.node_func(torch.cat([dv, bonds.mean(de), state], 1))
            du = block.conv.state_func(torch.cat([du, edges.mean(de), atoms.mean(dv)], 1))
            e, v, u = e + de, v + dv, u + du
        over_atoms = atoms.set2set(v, stock.node_s2s.lstm, stock.node_s2s.n_iters)
        over_edges = edges.set2set(e, stock.edge_s2s.lstm, stock.edge_s2s.n_iters)
        return stock.output_proj(torch.cat([over_atoms, over_edges, u], 1)).view(-1)


def _runs(ordered: np.ndarray) -> np.ndarray:
    """Number sorted distances so that equal numbers mean nearly equal distances."""
    gaps = np.diff(ordered, prepend=-1.0) > SAME_DISTANCE
    # In a large disordered cell distances follow each other without a gap, so long runs are cut as well.
    since_gap = ordered - ordered[gaps][np.cumsum(gaps) - 1]
    return np.cumsum(gaps | (np.diff(since_gap // (3 * SAME_DISTANCE), prepend=0) > 0))


def _update_edges(layers: Any, batch: Batch, e: Tensor, v: Tensor, state: Tensor) -> Tensor:
    """The first layer reads both atoms, the edge and the state; all but the edge's share is computed per atom."""
    first, *rest = layers
    for_i, for_j, for_edge, for_state = first.weight.chunk(4, 1)
    at_i = linear(v, for_i, first.bias) + linear(state, for_state)
    e = linear(e, for_edge) + at_i.index_select(0, batch.i) + linear(v, for_j).index_select(0, batch.j)
    for layer in rest:
        e = layer(e)
    return e
