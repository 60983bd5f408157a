"""Structures as graphs, and graphs as batches of tensors."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from mlipflow.data.neighbours import Edges

T = TypeVar("T")
SMALLEST_SHARE = 1500  # in `Graph.size`; below it, what every part costs outweighs the rest


@dataclass(slots=True)
class Graph:
    types: np.ndarray  # positions in the model's list of elements
    edges: Edges
    natoms: int
    volume: float
    extra: Any = None  # whatever else one kind of network works out per structure

    @property
    def size(self) -> int:
        """A measure of the memory that a pass over this graph takes, in edges."""
        return len(self.edges.i) + 20 * len(self.types)


@dataclass
class Batch:
    types: Tensor  # [atoms]
    owner: Tensor  # [atoms], the structure of each
    i: Tensor  # [edges]
    j: Tensor
    vectors: Tensor  # [edges, 3]
    natoms: Tensor  # [structures]
    volume: Tensor  # [structures], NaN where there is none
    extra: Any = None


def collate(graphs: Sequence[Graph], dtype: torch.dtype) -> Batch:
    counts = np.array([len(graph.types) for graph in graphs])
    offsets = np.repeat(np.cumsum(counts) - counts, [len(graph.edges.i) for graph in graphs])
    return Batch(
        types=joined(graph.types for graph in graphs),
        owner=torch.from_numpy(np.repeat(np.arange(len(graphs)), counts)),
        i=joined(graph.edges.i for graph in graphs) + torch.from_numpy(offsets),
        j=joined(graph.edges.j for graph in graphs) + torch.from_numpy(offsets),
        vectors=joined(graph.edges.vectors for graph in graphs).to(dtype),
        natoms=torch.tensor([graph.natoms for graph in graphs], dtype=dtype),
        volume=torch.tensor([graph.volume or np.nan for graph in graphs], dtype=dtype),
    )


def joined(arrays: Iterable[np.ndarray]) -> Tensor:
    return torch.from_numpy(np.concatenate(list(arrays)))


def in_parts(graphs: Iterable[Graph], most: int) -> Iterator[list[Graph]]:
    """Runs of graphs whose sizes add up to at most `most`; a larger graph goes alone."""
    part: list[Graph] = []
    total = 0
    for graph in graphs:
        if part and total + graph.size > most:
            yield part
            part, total = [], 0
        part.append(graph)
        total += graph.size
    if part:
        yield part


def size_of(graphs: Iterable[Graph]) -> int:
    return sum(graph.size for graph in graphs)


def shared_out(graphs: Sequence[Graph], lanes: int) -> list[list[int]]:
    """The positions of the graphs in up to `lanes` shares of about equal size."""
    count = max(min(lanes, len(graphs), size_of(graphs) // SMALLEST_SHARE), 1)
    shares: list[list[int]] = [[] for _ in range(count)]
    loads = [0] * count
    for k in sorted(range(len(graphs)), key=lambda k: -graphs[k].size):
        lightest = loads.index(min(loads))
        shares[lightest].append(k)
        loads[lightest] += graphs[k].size
    return [sorted(share) for share in shares]


def to_device(value: T, device: torch.device) -> T:
    """Move the tensors inside dataclasses and lists."""
    moved: Any = value
    if device.type == "cpu":
        return value
    if isinstance(value, Tensor):
        moved = value.pin_memory().to(device, non_blocking=True)  # unpinned, the copy would wait for the device
    elif isinstance(value, list):
        moved = [to_device(item, device) for item in value]
    elif is_dataclass(value):
        moved = replace(moved, **{f.name: to_device(getattr(value, f.name), device) for f in fields(value)})
    return moved


def sum_by(values: Tensor, index: Tensor, count: int) -> Tensor:
    """Add up the rows of `values` that share an index."""
    spread = index.view(-1, *[1] * (values.ndim - 1)).expand_as(values)
    return values.new_zeros(count, *values.shape[1:]).scatter_add_(0, spread, values)
