"""A MatGL network with its element references."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any

import numpy as np
import torch

from mlipflow.data.elements import NUMBERS, symbols_of
from mlipflow.data.frame import Frame
from mlipflow.data.neighbours import Search, find_edges
from mlipflow.data.predictions import Predictions
from mlipflow.errors import UserError
from mlipflow.kernels.replay import wait_for
from mlipflow.models.graphs import Graph, in_micro_batches
from mlipflow.models.moving import MovingNeighbours
from mlipflow.models.network import Network
from mlipflow.models.predictor import Predictor, Refused, raise_it
from mlipflow.targets import FORMATION_ENERGY, POTENTIAL, TARGETS, Target


@dataclass
class Model(Predictor):
    network: Network
    references: np.ndarray  # eV by atomic number; kept apart, in float64, since they dwarf the network's part
    about: dict[str, Any] = field(default_factory=dict)  # the content of `mlipflow.json`

    @property
    def target(self) -> Target:
        return FORMATION_ENERGY if self.network.per_atom else TARGETS[self.about.get("target", POTENTIAL.name)]

    def stream(
        self, frames: Iterable[Frame], derivatives: bool = True, refused: Refused = raise_it
    ) -> Iterator[tuple[list[Frame], Predictions]]:
        return self._stream(frames, repeat(find_edges), derivatives and self.target.has_forces, refused)

    def for_md(self) -> Callable[[Sequence[Frame]], Predictions]:
        """Each place in the list keeps its neighbour list."""
        searches: list[Search] = []

        def predict(frames: Sequence[Frame]) -> Predictions:
            searches.extend(MovingNeighbours() for _ in frames[len(searches) :])
            results = [some for _, some in self._stream(frames, searches, True, raise_it)]
            return results[0] if len(results) == 1 else Predictions.join(results)

        return predict

    def unseen(self, numbers: Iterable[int]) -> list[str]:
        trained = self.about.get("elements")
        return [] if trained is None else symbols_of(set(numbers) - {NUMBERS[element] for element in trained})

    def _stream(
        self, frames: Iterable[Frame], searches: Iterable[Search], derivatives: bool, refused: Refused
    ) -> Iterator[tuple[list[Frame], Predictions]]:
        """The next graphs are built while the device works."""
        network, accepted, begun = self.network, list[Frame](), None

        def graphs() -> Iterator[Graph]:
            for frame, search in zip(frames, searches, strict=False):
                try:
                    graph = network.graph(frame, search)
                except UserError as error:
                    refused(frame, error)
                else:
                    accepted.append(frame)
                    yield graph

        for some in in_micro_batches(graphs(), network.micro_batch_limit):
            if begun:
                yield self._finished(*begun)
            outputs = network.predict(network.pack(some), derivatives)
            begun = (
                accepted[: len(some)],
                [each if each is None else each.to("cpu", non_blocking=True) for each in outputs],
            )
            del accepted[: len(some)]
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


def _rows(tensor: torch.Tensor, count: int) -> np.ndarray:
    """A copy without the padding."""
    return tensor.numpy()[:count].astype(float)
