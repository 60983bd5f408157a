"""From a data set to the batches of an epoch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mlipflow.data.dataset import Dataset
from mlipflow.data.predictions import Predictions
from mlipflow.kernels.padding import PaddedWith
from mlipflow.models.graphs import Batch, Graph, in_micro_batches
from mlipflow.models.model import Model
from mlipflow.models.network import Network

CACHED_EDGES = 10_000_000  # about 0.5 GB; the other graphs are built again each time
REPLAY_SHARE = 0.3  # replayed atoms for each training atom
REPLAY_WEIGHT = 0.1


@dataclass
class MicroBatch:
    """As much of a step as fits in memory at once. Absent labels are 0, with weight 0."""

    batch: Batch
    labels: list[Tensor]  # energy per atom without references, forces, stress
    weights: Annotated[list[Tensor], PaddedWith(0)]  # such that the weighted sums over a step are means


class Examples:
    """A data set as one model's network must see it."""

    def __init__(self, data: Dataset, model: Model, labels: Predictions | None = None, weighted: bool = False) -> None:
        self.data, self.network = data, model.network
        self.weights = data.rows["weight"] / data.rows["weight"].mean() if weighted else np.ones(len(data))
        labels = labels or Predictions.labels_of(data)
        self.labels = labels._replace(energy=(labels.energy - data.composition @ model.references) / data.natoms)
        self._graphs: dict[int, Graph] = {}
        self._room = CACHED_EDGES

    def __len__(self) -> int:
        return len(self.data)

    def micro_batches(self, indices: np.ndarray) -> Iterator[MicroBatch]:
        return micro_batches(self.network, [Sample(self, indices)])

    def graph(self, k: int) -> Graph:
        graph = self._graphs.get(k)
        if graph is None:
            graph = self.network.graph(self.data[k])
            self._room -= graph.size
            if self._room > 0:
                self._graphs[k] = graph
        return graph


class Sample(NamedTuple):
    """Structures whose mean loss counts `weight` times."""

    examples: Examples
    indices: np.ndarray
    weight: float = 1.0


def micro_batches(network: Network, samples: Sequence[Sample]) -> Iterator[MicroBatch]:
    """The samples' structures together, in micro-batches of bounded size."""
    labels, weights = [], []
    for examples, indices, weight in samples:
        labels.append(examples.labels.take(examples.data, indices))
        known = [np.isfinite(label) for label in labels[-1]]
        own = weight * examples.weights[indices]
        by_row = (own, np.repeat(own, examples.data.natoms[indices])[:, None], own[:, None, None])
        weights.append(Predictions(*(each * w / max(each.sum(), 1) for each, w in zip(known, by_row, strict=True))))
    values = [np.where(np.isfinite(each), each, 0) for each in Predictions.join(labels)]
    columns = [
        [torch.from_numpy(each).to(network.dtype) for each in arrays] for arrays in (values, Predictions.join(weights))
    ]

    graphs = (examples.graph(k) for examples, indices, _ in samples for k in indices.tolist())
    structures = atoms = slice(0, 0)
    for run in in_micro_batches(graphs, network.micro_batch_limit):
        structures = slice(structures.stop, structures.stop + len(run))
        atoms = slice(atoms.stop, atoms.stop + sum(graph.natoms for graph in run))
        rows = ([energy[structures], forces[atoms], stress[structures]] for energy, forces, stress in columns)
        yield MicroBatch(network.pack(run), *rows)


@dataclass
class Epochs:
    """What each step learns from. It follows from the seed and the epoch alone, so a resumed run repeats it."""

    train: Examples
    replay: Examples | None
    batch_size: int
    seed: int

    @property
    def steps(self) -> int:
        """In each epoch."""
        return -(-len(self.train) // self.batch_size)

    def samples(self, epoch: int) -> Iterator[list[Sample]]:
        random = np.random.default_rng([self.seed, epoch])
        order = random.permutation(len(self.train))
        for start in range(0, len(order), self.batch_size):
            samples = [Sample(self.train, order[start : start + self.batch_size])]
            if self.replay:
                atoms = REPLAY_SHARE * self.batch_size * self.train.data.natoms.mean()
                count = min(max(round(atoms / self.replay.data.natoms.mean()), 1), len(self.replay))
                samples.append(
                    Sample(self.replay, random.choice(len(self.replay), count, replace=False), REPLAY_WEIGHT)
                )
            yield samples
