"""Every operation in plain PyTorch: the oracle for the faster forms, and what runs where they can't."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from mlipflow.kernels.derivatives import Send
from mlipflow.kernels.irreps import PARITY, RANK, directions
from mlipflow.kernels.links import Links
from mlipflow.kernels.programs import Formula
from mlipflow.kernels.series import Curves, Series

Layer = Callable[[Tensor], Tensor]
RANKS = (slice(0, 1), slice(1, 4), slice(4, 9))


def sum_by(values: Tensor, index: Tensor, count: int) -> Tensor:
    """Add up the rows of `values` that share an index."""
    return values.new_zeros(count, *values.shape[1:]).index_add_(0, index, values)


@dataclass
class Topology:
    """A batch's index arrays. Each form of the kernels fills in those that it needs."""

    edges: Links | None = None
    pairs: Links | None = None  # filters have no direction, so all the edges between two atoms share one
    pair: Tensor | None = None  # [edges]


class Kernels:
    name = "plain PyTorch"

    def linear(self, weight: Tensor, bias: Tensor | None = None) -> Layer:
        """The function `x @ weight + bias` of `x` `[rows, inputs]`."""
        return (lambda x: x @ weight) if bias is None else (lambda x: torch.addmm(bias, x, weight))

    def by_rank(self, weights: Tensor) -> Layer:
        """The function that multiplies `x` `[9, atoms, inputs]` by one of `weights` `[3, inputs, outputs]` a rank."""
        repeated = weights.index_select(0, RANK.like(weights))
        return lambda x: torch.bmm(x, repeated)

    def product(self, a: Tensor, b: Tensor) -> Tensor:
        """`a @ b` for two stacks of matrices, outside autograd."""
        return torch.bmm(a, b)

    def pointwise(self, formula: Formula, *inputs: Tensor) -> tuple[Tensor, ...]:
        """Apply a formula to each atom and channel of `inputs`, which are `[components, atoms, channels]`."""
        outputs = formula(*(each.flatten(1) for each in inputs))
        return tuple(each.view(len(each), *inputs[0].shape[1:]) for each in outputs)

    def send(self, filters: Tensor, x: Tensor, pairs: Links) -> Tensor:
        """For each atom, the sum of its partners' `x` `[9, atoms, channels]` times `filters` `[pairs, 3, channels]`."""
        received = torch.zeros_like(x)
        for rank, part in enumerate(RANKS):
            for receiver, sender in ((pairs.first, pairs.second), (pairs.second, pairs.first)):
                received[part].index_add_(1, receiver, x[part].index_select(1, sender).mul_(filters[:, rank]))
        return received

    def overlap(self, a: Tensor, b: Tensor, pairs: Links) -> Tensor:
        """For each pair (i, j), rank and channel, the sum of a[i] b[j] + a[j] b[i] over the rank's components."""

        def one_way(part: slice, i: Tensor, j: Tensor) -> Tensor:
            return a[part].index_select(1, i).mul_(b[part].index_select(1, j)).sum(0)

        i, j = pairs.first, pairs.second
        return torch.stack([one_way(part, i, j) + one_way(part, j, i) for part in RANKS], 1)

    def at_ends(self, own: Tensor, other: Tensor, edges: Links) -> Tensor:
        """For each end of each edge, `own` of its atom plus `other` of the far one; both are `[atoms, channels]`."""
        near, far = edges.ends()
        return own.index_select(0, near) + other.index_select(0, far)

    def forces(
        self, pull: Tensor, vectors: Tensor, i: Tensor, j: Tensor, owner: Tensor, structures: int
    ) -> tuple[Tensor, Tensor]:
        """Forces `[atoms, 3]` and virials `[structures, 3, 3]` from `pull`, the energy's gradient in edge vectors."""
        atoms = len(owner)
        # Summed by atom first: on a GPU, all edges would queue for a structure's nine numbers.
        virials = sum_by(vectors[:, :, None] * pull[:, None, :], i, atoms)
        return sum_by(pull, i, atoms) - sum_by(pull, j, atoms), sum_by(virials, owner, structures)

    def topology(self, edges: Links, frozen: bool) -> Topology:
        """What `surroundings` will need, given whether the weights are fixed."""
        return Topology(None, *edges.merged())

    def surroundings(self, series: Series, topology: Topology, i: Tensor, j: Tensor, vectors: Tensor) -> "Surroundings":
        return Surroundings(self, series, topology, i, j, vectors)


@dataclass
class Surroundings:
    """The sums over each atom's edges, for one pass through a network. `vectors` `[edges, 3]` point from i to j."""

    kernels: Kernels
    series: Series
    topology: Topology
    i: Tensor
    j: Tensor
    vectors: Tensor

    def moments(self, radial: Curves, slot: Tensor, slots: int) -> tuple[Tensor, Tensor]:
        """The sums of `directions` times radial functions, `[9, atoms, slots × functions]`, where an edge goes into
        the `slot` of the atom at its other end; and the same summed over slots, `[9, atoms, functions]`.
        """
        atoms, values = len(slot), self._basis @ radial.coefficients
        terms = directions(self.vectors / self.distances[:, None])[:, :, None] * values[:, None, :]
        outward = sum_by(terms, self.i * slots + slot.index_select(0, self.j), atoms * slots)
        inward = sum_by(terms, self.j * slots + slot.index_select(0, self.i), atoms * slots)
        both = torch.addcmul(outward, inward, PARITY.like(terms)[:, None]).transpose(0, 1).unflatten(1, (atoms, slots))
        return both.flatten(2), both.sum(2)

    def messages(self, filters: Curves, x: Tensor) -> Tensor:
        """For each atom, the sum of its neighbours' `x` `[9, atoms, channels]` times 3 × channels `filters`."""
        by_pair = self.kernels.linear(filters.coefficients)(self.basis_by_pair).view(-1, 3, x.shape[2])
        return Send.apply(by_pair, x, self.topology.pairs, self.kernels)

    @cached_property
    def distances(self) -> Tensor:
        return torch.linalg.vector_norm(self.vectors, dim=1)

    @cached_property
    def basis_by_pair(self) -> Tensor:
        assert self.topology.pairs and self.topology.pair is not None
        return sum_by(self._basis, self.topology.pair, len(self.topology.pairs.first))

    @cached_property
    def _basis(self) -> Tensor:
        return self.series.basis(self.distances)
