"""A network with its element references: the thing that predicts."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import repeat, tee
from typing import Any

import numpy as np
import torch

from mlipflow.data.elements import NUMBERS, symbols_of
from mlipflow.data.frame import Frame
from mlipflow.data.neighbours import Search, find_edges
from mlipflow.data.predictions import Predictions
from mlipflow.errors import listing
from mlipflow.kernels.replay import wait_for
from mlipflow.models.graphs import in_parts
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

    def predict(
        self, frames: Iterable[Frame], derivatives: bool = True, searches: Iterable[Search] | None = None
    ) -> Predictions:
        """For MD, `searches` has each frame's own `MovingNeighbours`."""
        parts = [part for _, part in self.stream(frames, derivatives, searches)]
        return parts[0] if len(parts) == 1 else Predictions.join(parts)

    def stream(
        self, frames: Iterable[Frame], derivatives: bool = True, searches: Iterable[Search] | None = None
    ) -> Iterator[tuple[list[Frame], Predictions]]:
        """Predict in bounded memory, a few frames at a time. The next graphs are built while the device works."""
        network, (ahead, behind), begun = self.network, tee(frames), None
        for graphs in in_parts(map(network.graph, ahead, searches or repeat(find_edges)), network.largest_part):
            if begun:
                yield self._finished(*begun)
            outputs = network.predict(network.pack(graphs), derivatives and not self.formation)
            on_host = [each if each is None else each.to("cpu", non_blocking=True) for each in outputs]
            begun = [next(behind) for _ in graphs], on_host
        if begun:
            yield self._finished(*begun)

    def _finished(self, frames: list[Frame], outputs: list[Any]) -> tuple[list[Frame], Predictions]:
        wait_for(self.network.device)
        count, atoms = len(frames), sum(map(len, frames))
        energy = _rows(outputs[0], count) + [self.references[frame.numbers].sum() for frame in frames]
        if outputs[1] is None:
            return frames, Predictions(energy, np.full((atoms, 3), np.nan), np.full((count, 3, 3), np.nan))
        stress = _rows(outputs[2], count)
        stress[[not frame.volume for frame in frames]] = np.nan
        return frames, Predictions(energy, _rows(outputs[1], atoms), stress)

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


def _rows(tensor: torch.Tensor, count: int) -> np.ndarray:
    """A copy without the padding."""
    return tensor.numpy()[:count].astype(float)
