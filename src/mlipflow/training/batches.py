"""From a data set to the batches of an epoch."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from mlipflow.data.dataset import Dataset
from mlipflow.data.predictions import Predictions
from mlipflow.models.graphs import Batch, Graph, in_parts, shared_out, size_of, to_device
from mlipflow.models.model import Model

T = TypeVar("T")
CACHED_EDGES = 10_000_000  # about 0.5 GB; the other graphs are built again each time


@dataclass
class Part:
    """As much of a step as fits in memory at once. Absent labels are 0, with weight 0."""

    size: int
    batch: Batch
    labels: list[Tensor]  # energy per atom without references, forces, stress
    weights: list[Tensor]  # such that the weighted sums over a step's parts are means


class Examples:
    """A data set as one model's network must see it."""

    def __init__(self, data: Dataset, model: Model, labels: Predictions | None = None) -> None:
        self.data, self.network = data, model.network
        labels = labels or Predictions.labels_of(data)
        self.labels = labels._replace(energy=(labels.energy - data.composition @ model.references) / data.natoms)
        self._graphs: dict[int, Graph] = {}
        self._room = CACHED_EDGES

    def __len__(self) -> int:
        return len(self.data)

    def parts(self, indices: np.ndarray, scale: float = 1.0) -> Iterator[Part]:
        """The structures as parts of bounded size, whose loss is `scale` times their mean loss."""
        counts = [max(np.isfinite(label).sum(), 1) for label in self.labels.take(self.data, indices)]
        network, done = self.network, 0
        for graphs in in_parts(map(self._graph, indices.tolist()), network.largest_part * network.lanes):
            for share in shared_out(graphs, network.lanes):
                labels = self.labels.take(self.data, indices[done:][share])
                weights = [np.isfinite(label) * (scale / count) for label, count in zip(labels, counts, strict=True)]
                yield self._part([graphs[k] for k in share], labels, weights)
            done += len(graphs)

    def _part(self, graphs: list[Graph], labels: Predictions, weights: list[np.ndarray]) -> Part:
        network = self.network
        tensors = (
            [torch.from_numpy(np.nan_to_num(array)).to(network.dtype) for array in arrays]
            for arrays in (labels, weights)
        )
        return to_device(Part(size_of(graphs), network.pack(graphs), *tensors), network.device)

    def _graph(self, k: int) -> Graph:
        graph = self._graphs.get(k)
        if graph is None:
            graph = self.network.graph(self.data[k])
            self._room -= graph.size
            if self._room > 0:
                self._graphs[k] = graph
        return graph


class Steps:
    """The steps of each epoch. They follow from the seed and the epoch alone, so a resumed run repeats them."""

    REPLAY_SHARE = 0.3  # replayed atoms for each training atom
    REPLAY_WEIGHT = 0.1

    def __init__(self, train: Examples, replay: Examples | None, batch_size: int, seed: int) -> None:
        self.train, self.replay, self.batch_size, self.seed = train, replay, batch_size, seed
        self.epoch = 0

    def __len__(self) -> int:
        return -(-len(self.train) // self.batch_size)

    def __iter__(self) -> Iterator[list[Part]]:
        steps = self._steps(np.random.default_rng([self.seed, self.epoch]))
        return steps if self.train.network.device.type == "cpu" else ahead(steps)

    def _steps(self, random: np.random.Generator) -> Iterator[list[Part]]:
        order = random.permutation(len(self.train))
        for start in range(0, len(order), self.batch_size):
            parts = list(self.train.parts(order[start : start + self.batch_size]))
            if self.replay:
                atoms = self.REPLAY_SHARE * self.batch_size * self.train.data.natoms.mean()
                count = min(max(round(atoms / self.replay.data.natoms.mean()), 1), len(self.replay))
                parts += self.replay.parts(random.choice(len(self.replay), count, replace=False), self.REPLAY_WEIGHT)
            yield parts


def ahead(items: Iterable[T]) -> Iterator[T]:
    """Prepare the next item in a thread while the caller works on this one."""
    iterator = iter(items)
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, iterator, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, iterator, None)
            yield item
