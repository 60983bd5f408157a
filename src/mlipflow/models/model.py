"""A network with its element references: the thing that predicts."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import tee
from typing import Any

import numpy as np
import torch

from mlipflow.data.elements import NUMBERS, symbols_of
from mlipflow.data.frame import Frame
from mlipflow.data.predictions import Predictions
from mlipflow.errors import listing
from mlipflow.models.graphs import Graph, in_parts, size_of, to_device
from mlipflow.models.lanes import in_lanes
from mlipflow.models.network import Network

FORMATION = "formation energy"


@dataclass
class Model:
    network: Network
    references: np.ndarray  # eV by atomic number; kept apart, in float64, since they dwarf the network's part
    about: dict[str, Any] = field(default_factory=dict)

    @property
    def formation(self) -> bool:
        """Whether it gives a formation energy alone, and not energy, forces and stress."""
        return self.about.get("target") == FORMATION or self.network.per_atom

    def predict(self, frames: Iterable[Frame], derivatives: bool = True) -> Predictions:
        return Predictions.join([part for _, part in self.stream(frames, derivatives)])

    def stream(self, frames: Iterable[Frame], derivatives: bool = True) -> Iterator[tuple[list[Frame], Predictions]]:
        """Predict in bounded memory, a few frames at a time."""
        ahead, behind = tee(frames)
        network, derivatives = self.network, derivatives and not self.formation
        if network.training:
            network.eval()
        runs = in_parts(map(network.graph, ahead), network.largest_part)
        return in_lanes(
            lambda part: (part[0], self._predict(*part, derivatives)),
            (([next(behind) for _ in graphs], graphs) for graphs in runs),
            lambda part: size_of(part[1]),
            network.lanes,
        )

    def _predict(self, frames: list[Frame], graphs: list[Graph], derivatives: bool) -> Predictions:
        network = self.network
        with torch.no_grad():
            outputs = network(to_device(network.pack(graphs), network.device), derivatives)
        energy = _array(outputs.energy) + [self.references[frame.numbers].sum() for frame in frames]
        if outputs.forces is None or outputs.stress is None:
            return Predictions(
                energy, np.full((sum(map(len, frames)), 3), np.nan), np.full((len(frames), 3, 3), np.nan)
            )
        stress = _array(outputs.stress)
        stress[[not graph.volume for graph in graphs]] = np.nan
        return Predictions(energy, _array(outputs.forces), stress)

    def unseen(self, numbers: Iterable[int]) -> list[str]:
        """Those of these elements that the model's own training data lacked."""
        trained = self.about.get("elements")
        return [] if trained is None else symbols_of(set(numbers) - {NUMBERS[element] for element in trained})

    def unseen_message(self, elements: list[str]) -> str:
        if self.formation:
            return f"The model was trained on no structure with {listing(elements)}, so it gives no number for one."
        return (
            f"The model was trained on no structure with {listing(elements)}. Energies with these elements may be on "
            "another scale, and forces may be poor."
        )


def _array(tensor: torch.Tensor) -> np.ndarray:
    return tensor.detach().cpu().double().numpy()
