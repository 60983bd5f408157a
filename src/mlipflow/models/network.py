"""What every kind of network offers: energies from edge vectors, and forces and stress from their gradient."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from mlipflow.data.elements import NUMBERS, SYMBOLS, symbols_of
from mlipflow.data.frame import Frame
from mlipflow.data.neighbours import COINCIDENT, Search, find_edges
from mlipflow.errors import UserError, listing
from mlipflow.kernels.derivatives import forces_only
from mlipflow.kernels.plain import Kernels
from mlipflow.kernels.replay import Acceleration, Replayed
from mlipflow.models.graphs import Batch, Graph, collate
from mlipflow.models.self_check import checked_acceleration

T = TypeVar("T")
R = TypeVar("R")


class Outputs(NamedTuple):
    energy: Tensor  # [structures] in eV, without element references
    forces: Tensor | None = None  # [atoms, 3] in eV/Å
    stress: Tensor | None = None  # [structures, 3, 3] in eV/Å³


class Network(nn.Module):
    """Wraps a stock MatGL model, whose own parameters it reads and trains."""

    micro_batch_size = 24_000  # the largest `Graph.size` to take through at once on a CPU
    uses_kernels = True  # and takes padded batches; MatGL's own forward passes do neither

    def __init__(self, stock: Any, scale: float = 1.0, shift: float = 0.0) -> None:
        super().__init__()
        self.stock, self.scale, self.shift = stock, scale, shift
        self.elements = tuple(stock.element_types)
        self.cutoff = float(stock.cutoff)
        self.per_atom = bool(getattr(stock, "is_intensive", True))  # MEGNet has no such attribute, and always is
        self._types = np.full(len(SYMBOLS), -1)
        self._types[[NUMBERS[element] for element in self.elements]] = np.arange(len(self.elements))
        self.frozen = False
        self._weight = [next(stock.parameters())]  # in a list, or torch would count it twice
        self._acceleration: Acceleration | None = None
        self._predictors: dict[bool, Replayed[Batch, Outputs]] = {}

    @property
    def dtype(self) -> torch.dtype:
        return self._weight[0].dtype

    @property
    def device(self) -> torch.device:
        return self._weight[0].device

    @property
    def micro_batch_limit(self) -> int:
        return self.micro_batch_size * (1 if self.device.type == "cpu" else 8)

    @property
    def acceleration(self) -> Acceleration:
        """The fastest way to compute that agrees with plain PyTorch on this device."""
        if self._acceleration is None:
            self.use(checked_acceleration(self) if self.uses_kernels else Acceleration())
        assert self._acceleration
        return self._acceleration

    @property
    def kernels(self) -> Kernels:
        return self.acceleration.kernels

    def use(self, acceleration: Acceleration | None) -> None:
        """Compute in this way, or with None, in the way that a new self-check chooses."""
        self._acceleration = acceleration
        self.forget()

    def freeze(self) -> None:
        """Promise that the weights stay as they are, so that tables can be made of them."""
        self.requires_grad_(False).eval()
        self.frozen = True
        self.use(None)

    def weights_changed(self) -> None:
        """Look again at what was chosen to suit the weights."""

    def forget(self) -> None:
        """Drop all that was made for the present way of computing."""
        self._predictors.clear()

    def replayed(self, work: Callable[[T], R]) -> Replayed[T, R]:
        return Replayed(work, self.device, self.acceleration)

    def graph(self, frame: Frame, search: Search = find_edges) -> Graph:
        types = self._types[frame.numbers]
        if types.min() < 0:
            unknown = listing(symbols_of(frame.numbers[types < 0]))
            raise UserError(f"{frame.where} has {unknown}, which the model doesn't cover. Use a model that does.")
        edges = search(frame, self.cutoff)
        if (shortest := float(edges.distances.min(initial=np.inf))) < COINCIDENT:
            k = edges.distances.argmin()
            raise UserError(f"Atoms {edges.i[k]} and {edges.j[k]} of {frame.where} coincide. Remove one of them.")
        return Graph(types, edges, len(frame), frame.volume, shortest)

    def pack(self, graphs: Sequence[Graph]) -> Batch:
        return collate(graphs, self.dtype)

    def readout(self, batch: Batch, vectors: Tensor) -> Tensor:
        """The stock model's output for each structure."""
        raise NotImplementedError

    def energy(self, batch: Batch, vectors: Tensor) -> Tensor:
        energy = self.readout(batch, vectors) * self.scale + self.shift
        return energy * batch.natoms if self.per_atom else energy

    def forward(self, batch: Batch, derivatives: bool = True) -> Outputs:
        if not derivatives:
            return Outputs(self.energy(batch, batch.vectors))
        with torch.enable_grad():
            vectors = batch.vectors.detach().requires_grad_()
            energy = self.energy(batch, vectors)
            with forces_only():
                (pull,) = torch.autograd.grad(energy.sum(), vectors, create_graph=self.training, materialize_grads=True)
        forces, virial = self.kernels.forces(pull, batch.vectors, batch.i, batch.j, batch.owner, len(batch.natoms))
        # The volume comes from the data: torch.det fails in float32 on LUMI.
        return Outputs(energy, forces, (virial + virial.mT) / (2 * batch.volume[:, None, None]))

    def predict(self, batch: Batch, derivatives: bool) -> Outputs:
        """For a batch on the host. The outputs are on the device, may be padded, and last until the next call."""
        if self.training:
            self.eval()
        if derivatives not in self._predictors:
            self._predictors[derivatives] = self.replayed(partial(self._predict, derivatives=derivatives))
        return self._predictors[derivatives](batch)

    @torch.no_grad()
    def _predict(self, batch: Batch, derivatives: bool) -> Outputs:
        energy, forces, stress = self.forward(batch, derivatives)
        return Outputs(energy.detach(), forces, stress)
