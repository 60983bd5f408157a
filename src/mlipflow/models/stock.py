"""Any MatGL model, through its own forward pass."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matgl
import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from mlipflow.data.frame import Frame
from mlipflow.data.neighbours import Search, find_edges
from mlipflow.models.graphs import Batch, Graph, joined
from mlipflow.models.network import Network


@dataclass
class Directed:
    """Both directions of each edge, sorted by their first atom as MatGL's three-body code expects."""

    order: Tensor
    ends: Tensor
    images: Tensor


class StockNetwork(Network):
    micro_batch_size = 8_000
    uses_kernels = False

    def graph(self, frame: Frame, search: Search = find_edges) -> Graph:
        graph = super().graph(frame, search)
        i, j, vectors, _ = graph.edges
        # CHGNet tells an edge's reverse from its other images by the cell offset.
        offsets = vectors - frame.positions[j] + frame.positions[i]
        graph.extra = np.rint(offsets @ np.linalg.pinv(frame.cell))
        return graph

    def pack(self, graphs: Sequence[Graph]) -> Batch:
        batch = super().pack(graphs)
        ends = torch.stack([torch.cat([batch.i, batch.j]), torch.cat([batch.j, batch.i])])
        order = ends[0].argsort(stable=True)
        images = joined(graph.extra for graph in graphs).to(self.dtype)
        batch.extra = Directed(order, ends[:, order], torch.cat([images, -images])[order])
        return batch

    def readout(self, batch: Batch, vectors: Tensor) -> Tensor:
        state = vectors.new_zeros(len(batch.natoms), 2)
        with _matgl_in(self.dtype):
            return self.stock(g=matgl_graph(batch, vectors), state_attr=state).reshape(-1)


class RepulsiveNetwork(StockNetwork):
    """A potential saved with MatGL's ZBL term."""

    def __init__(self, stock: Any, scale: float, shift: float, repulsion: torch.nn.Module) -> None:
        super().__init__(stock, scale, shift)
        self.repulsion = repulsion

    def energy(self, batch: Batch, vectors: Tensor) -> Tensor:
        graph = matgl_graph(batch, vectors)
        # MatGL's term loses count of trailing atoms that have no edge, so the last gets one beyond the cutoff.
        last = graph.edge_index.new_full((2, 1), len(batch.types) - 1)
        graph.edge_index = torch.cat([graph.edge_index, last], 1)
        graph.bond_dist = torch.cat([graph.pbc_offshift.norm(dim=1), vectors.new_full((1,), 2 * self.cutoff)])
        with torch.device(vectors.device), _matgl_in(self.dtype):
            return super().energy(batch, vectors) + self.repulsion(self.elements, graph).reshape(-1)


@contextmanager
def _matgl_in(dtype: torch.dtype) -> Iterator[None]:
    """MatGL's forward passes make constants in a precision that is set for the whole process."""
    before, torchs = matgl.float_th, torch.get_default_dtype()
    matgl.set_default_dtype("float", torch.finfo(dtype).bits)
    try:
        yield
    finally:
        matgl.set_default_dtype("float", torch.finfo(before).bits)
        torch.set_default_dtype(torchs)


def matgl_graph(batch: Batch, vectors: Tensor) -> Data:
    """All atoms sit at the origin and each offset is the whole edge, so the energy is a function of `vectors`."""
    directed: Directed = batch.extra
    return Data(
        num_nodes=len(batch.types),
        num_graphs=len(batch.natoms),
        node_type=batch.types,
        batch=batch.owner,
        pos=vectors.new_zeros(len(batch.types), 3),
        edge_index=directed.ends,
        pbc_offset=directed.images,
        pbc_offshift=torch.cat([vectors, -vectors])[directed.order],
    )
