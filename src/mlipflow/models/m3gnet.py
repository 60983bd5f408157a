"""M3GNet's function from MatGL's own parameters, with no list of triples.

The angular functions are Legendre polynomials of the angle between two edges. By the addition theorem each is a product
of the two edges' `directions`, so the sum over an atom's other edges is made once for the atom, not for each edge.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from matgl.utils.cutoff import polynomial_cutoff
from torch import Tensor
from torch.nn.functional import pad

from mlipflow.kernels.irreps import RANK, Constant, directions
from mlipflow.kernels.links import Links
from mlipflow.kernels.plain import sum_by
from mlipflow.kernels.programs import Formula, sigmoid
from mlipflow.models.graphs import FAR, Batch, Graph
from mlipflow.models.layers import as_function
from mlipflow.models.network import Network
from mlipflow.models.pooling import Members

LEGENDRE = np.array([1 / 3, 1 / 2, 3 / 2])  # by rank: the polynomial over the product of two `directions`


class FastM3gnet(Network):
    def __init__(self, stock: Any, scale: float = 1.0, shift: float = 0.0) -> None:
        super().__init__(stock, scale, shift)
        self.micro_batch_size = 48_000 if self.per_atom else 12_000  # training on forces keeps four times as much

    @staticmethod
    def covers(stock: Any) -> bool:
        settings = stock._init_args
        plain = not (stock.include_state or settings["use_phi"] or settings["dropout"]) and stock.field == "node_feat"
        return plain and stock.max_l <= 3 and stock.task_type == "regression"

    def pack(self, graphs: Sequence[Graph]) -> Batch:
        batch = super().pack(graphs)
        batch.extra = Links.of(batch.i, batch.j, len(batch.types))
        return batch

    def readout(self, batch: Batch, vectors: Tensor) -> Tensor:
        stock, links = self.stock, batch.extra
        r = torch.linalg.vector_norm(vectors, dim=1)
        # From here on edges are directed: each of the batch's is followed by its reverse.
        source, target = links.ends()
        radial = _both_ways(_widened(stock.bond_expansion(r) * (r < FAR)[:, None]))
        angles = _Angles(stock, r, vectors / r[:, None], source, len(batch.types))

        nodes = stock.embedding.layer_node_embedding.weight.index_select(0, batch.types)
        embed, activation = stock.embedding.layer_edge_embedding.layers
        edges = activation(self._narrow(embed, radial))
        for three_body, block in zip(stock.three_body_interactions, stock.graph_layers, strict=True):
            triples = _widened(angles.summed(three_body.update_network_atom(nodes).index_select(0, target)))
            bond, conv = three_body.update_network_bond, block.conv
            edges = self._each(
                _plus_gated, edges, *(self._narrow(each[0], triples) for each in (bond.layers, bond.gates))
            )
            change = self._branches(conv.edge_update_func, nodes, edges, links)
            edges = self._each(_plus_weighted, edges, *change, self._narrow(conv.edge_weight_func, radial))
            change = self._branches(conv.node_update_func, nodes, edges, links)
            nodes = nodes.index_add(
                0, source, self._each(_weighted, *change, self._narrow(conv.node_weight_func, radial))
            )
        return self._pooled(batch, nodes)

    def _branches(self, network: Any, nodes: Tensor, edges: Tensor, links: Links) -> Iterator[Tensor]:
        """A gated network's values and gates, before their last activations, `[edges, channels]`.

        The first layers read both atoms and the edge; the atoms' shares are computed per atom.
        """
        kernels, width = self.kernels, nodes.shape[1]
        for branch in (network.layers, network.gates):
            first, *hidden, last = (layer for layer in branch if isinstance(layer, torch.nn.Linear))
            for_source, for_target, for_edge = first.weight.split([width, width, edges.shape[1]], 1)
            at_source, at_target = kernels.linear(for_source.T, first.bias)(nodes), kernels.linear(for_target.T)(nodes)
            from_atoms = kernels.at_ends(at_source, at_target, links)
            x = self._each(_silu_of_sum, kernels.linear(for_edge.T)(edges), from_atoms)
            for layer in hidden:
                x = self._each(_silu_of_sum, as_function(layer, kernels)(x))
            yield as_function(last, kernels)(x)

    def _narrow(self, layer: torch.nn.Linear, x: Tensor) -> Tensor:
        """A layer of a few inputs, given `_widened`."""
        return self.kernels.linear(_widened(layer.weight).T, layer.bias)(x)

    def _each(self, formula: Formula, *inputs: Tensor) -> Tensor:
        """A formula of single numbers, on tensors `[edges, channels]`."""
        return self.kernels.pointwise(formula, *(each.unsqueeze(0) for each in inputs))[0].squeeze(0)

    def _pooled(self, batch: Batch, nodes: Tensor) -> Tensor:
        stock = self.stock
        if not stock.is_intensive:
            return sum_by(stock.final_layer(nodes).view(-1), batch.owner, len(batch.natoms))
        atoms, readout = Members(batch.owner, torch.ones_like(nodes[:, :1]), len(batch.natoms)), stock.readout
        if stock.readout_type == "set2set":
            pooled = atoms.set2set(nodes, readout.lstm, readout.processing_steps)
        elif stock.readout_type == "weighted_atom":
            pooled = atoms._replace(weight=readout.weight(nodes).sigmoid()).mean(readout.mlp(nodes), least_weight=1e-8)
        else:
            pooled = atoms.mean(nodes)
        return stock.final_layer(pooled).view(-1)


class _Angles:
    """The three-body basis of a batch. Its functions are ordered by rank l, then by radial function n."""

    def __init__(self, stock: Any, r: Tensor, unit: Tensor, source: Tensor, atoms: int) -> None:
        self.source, self.atoms = source, atoms
        by_component, self.spread, self.collect, harmonics = _tables(stock.max_l, stock.max_n)
        cutoff = polynomial_cutoff(r, stock.threebody_cutoff)[:, None]
        self.as_other = _both_ways(stock.basis_expansion.sbf(r) * cutoff)  # [edges, l × n]
        self.as_own = _both_ways(cutoff * harmonics.like(r))
        self.directions = directions(torch.stack([unit, -unit], 1).flatten(0, 1)) @ by_component.like(
            r
        )  # [edges, components × n]

    def summed(self, at_target: Tensor) -> Tensor:
        """For each edge, the sum over its source's other edges of the basis times `at_target` `[edges, l × n]`."""
        weights = self.as_other * at_target
        moments = sum_by(self.directions * (weights @ self.spread.like(weights)), self.source, self.atoms)
        with_all = (self.directions * moments.index_select(0, self.source)) @ self.collect.like(weights)
        return (with_all - weights) * self.as_own  # an edge's angle with itself is 0, where each polynomial is 1


@cache
def _tables(ranks: int, functions: int) -> tuple[Constant, ...]:
    """Matrices that take components, and l × n, to components × n; the way back; and Y_l0 over its polynomial."""
    components = np.eye(9)[:, : ranks**2]
    of_rank = np.eye(3)[:ranks, RANK.array[: ranks**2]]
    return (
        Constant(np.kron(components, np.ones(functions))),
        Constant(np.kron(of_rank, np.eye(functions))),
        Constant(np.kron(of_rank.T * LEGENDRE[:ranks], np.eye(functions))),
        Constant(np.repeat(np.sqrt((2 * np.arange(ranks) + 1) / (4 * math.pi)), functions)),
    )


def _both_ways(rows: Tensor) -> Tensor:
    return torch.stack([rows, rows], 1).flatten(0, 1)


def _widened(rows: Tensor) -> Tensor:
    """With columns of zeros, to a width that the kernels' products take."""
    return pad(rows, (0, -rows.shape[1] % 16))


def _silu_of_sum(*terms: Any) -> tuple[Any]:
    x = sum(terms[1:], terms[0])
    return (x * sigmoid(x),)


def _gated(values: Any, gates: Any) -> Any:
    return values * sigmoid(values) * sigmoid(gates)


def _plus_gated(before: Any, values: Any, gates: Any) -> tuple[Any]:
    return (before + _gated(values, gates),)


def _weighted(values: Any, gates: Any, weights: Any) -> tuple[Any]:
    return (_gated(values, gates) * weights,)


def _plus_weighted(before: Any, values: Any, gates: Any, weights: Any) -> tuple[Any]:
    return (before + _gated(values, gates) * weights,)
