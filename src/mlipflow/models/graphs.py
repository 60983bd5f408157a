"""Structures as graphs, and graphs as batches of tensors."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Annotated, Any

import numpy as np
import torch
from torch import Tensor

from mlipflow.data.neighbours import Edges
from mlipflow.kernels.padding import NEXT, PaddedWith

FAR = 100.0  # Å; each component of a padding edge, which is thus beyond any cutoff


@dataclass(slots=True)
class Graph:
    types: np.ndarray  # positions in the model's list of elements
    edges: Edges
    natoms: int
    volume: float
    shortest: float  # of the distances
    extra: Any = None  # whatever else one kind of network works out per structure

    @property
    def size(self) -> int:
        """A measure of the memory that a pass over this graph takes, in edges."""
        return len(self.edges.i) + 20 * len(self.types)


@dataclass
class Batch:
    """Padding, where there is any, is atoms of a spare structure and edges that are too long to count."""

    types: Tensor  # [atoms]
    owner: Annotated[Tensor, PaddedWith(NEXT)]  # [atoms], the structure of each
    i: Tensor  # [edges]
    j: Tensor
    vectors: Annotated[Tensor, PaddedWith(FAR)]  # [edges, 3] in Å
    natoms: Tensor  # [structures]
    volume: Tensor  # [structures] in Å³; 1 where there is none
    extra: Any = None


def collate(graphs: Sequence[Graph], dtype: torch.dtype) -> Batch:
    counts = [len(graph.types) for graph in graphs]
    firsts = list(accumulate(counts[:-1], initial=0))
    return Batch(
        types=joined(graph.types for graph in graphs),
        owner=torch.from_numpy(np.repeat(np.arange(len(graphs)), counts)),
        i=joined(graph.edges.i + first for graph, first in zip(graphs, firsts, strict=True)),
        j=joined(graph.edges.j + first for graph, first in zip(graphs, firsts, strict=True)),
        vectors=joined(graph.edges.vectors for graph in graphs).to(dtype),
        natoms=torch.tensor([graph.natoms for graph in graphs], dtype=dtype),
        volume=torch.tensor([graph.volume or 1.0 for graph in graphs], dtype=dtype),
    )


def joined(arrays: Iterable[np.ndarray]) -> Tensor:
    each = list(arrays)
    return torch.from_numpy(each[0] if len(each) == 1 else np.concatenate(each))


def in_micro_batches(graphs: Iterable[Graph], most: int) -> Iterator[list[Graph]]:
    """Runs of graphs whose sizes add up to at most `most`; a larger graph goes alone."""
    run: list[Graph] = []
    total = 0
    for graph in graphs:
        if run and total + graph.size > most:
            yield run
            run, total = [], 0
        run.append(graph)
        total += graph.size
    if run:
        yield run
