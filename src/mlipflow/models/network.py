"""What every kind of network offers: energies from edge vectors, and forces and stress from their gradient."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from mlipflow.data.elements import NUMBERS, SYMBOLS, symbols_of
from mlipflow.data.frame import Frame
from mlipflow.data.neighbours import COINCIDENT, find_edges
from mlipflow.errors import UserError, listing
from mlipflow.models.graphs import Batch, Graph, collate, sum_by


class Outputs(NamedTuple):
    energy: Tensor  # without element references
    forces: Tensor | None = None
    stress: Tensor | None = None


class Network(nn.Module):
    """Wraps a stock MatGL model, whose own parameters it reads and trains."""

    part_size = 24_000  # the largest `Graph.size` to take through at once on a CPU

    def __init__(self, stock: Any, scale: float = 1.0, shift: float = 0.0) -> None:
        super().__init__()
        self.stock, self.scale, self.shift = stock, scale, shift
        self.elements = tuple(stock.element_types)
        self.cutoff = float(stock.cutoff)
        self.per_atom = bool(getattr(stock, "is_intensive", True))  # MEGNet has no such attribute, and always is
        self._types = np.full(len(SYMBOLS), -1)
        self._types[[NUMBERS[element] for element in self.elements]] = np.arange(len(self.elements))

    @property
    def dtype(self) -> torch.dtype:
        return next(self.parameters()).dtype

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def largest_part(self) -> int:
        return self.part_size * (1 if self.device.type == "cpu" else 8)

    @property
    def lanes(self) -> int:
        """How many parts may go through at once. MatGL's own forward passes keep state, and take one."""
        return 1

    def graph(self, frame: Frame) -> Graph:
        types = self._types[frame.numbers]
        if types.min() < 0:
            unknown = listing(symbols_of(frame.numbers[types < 0]))
            raise UserError(f"{frame.where} has {unknown}, which the model doesn't cover. Use a model that does.")
        edges = find_edges(frame, self.cutoff)
        if edges.distances.min(initial=np.inf) < COINCIDENT:
            k = edges.distances.argmin()
            raise UserError(f"Atoms {edges.i[k]} and {edges.j[k]} of {frame.where} coincide. Remove one of them.")
        return Graph(types, edges, len(frame), frame.volume)

    def pack(self, graphs: Sequence[Graph]) -> Batch:
        return collate(graphs, self.dtype)

    def readout(self, batch: Batch, vectors: Tensor) -> Tensor:
        """The stock model's output for each structure."""
        raise NotImplementedError

    def weights_changed(self) -> None:
        """Forget what was worked out from the weights."""

    def energy(self, batch: Batch, vectors: Tensor) -> Tensor:
        energy = self.readout(batch, vectors) * self.scale + self.shift
        return energy * batch.natoms if self.per_atom else energy

    def forward(self, batch: Batch, derivatives: bool = True) -> Outputs:
        if not derivatives:
            return Outputs(self.energy(batch, batch.vectors))
        with torch.enable_grad():
            vectors = batch.vectors.detach().requires_grad_()
            energy = self.energy(batch, vectors)
            (pull,) = torch.autograd.grad(energy.sum(), vectors, create_graph=self.training, materialize_grads=True)
        atoms = len(batch.types)
        forces = sum_by(pull, batch.i, atoms) - sum_by(pull, batch.j, atoms)
        # The volume comes from the data: torch.det fails in float32 on LUMI.
        virial = sum_by(batch.vectors[:, :, None] * pull[:, None, :], batch.owner[batch.i], len(batch.natoms))
        return Outputs(energy, forces, (virial + virial.mT) / (2 * batch.volume.nan_to_num(1.0)[:, None, None]))
