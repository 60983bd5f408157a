"""Batches of any size in buffers of a few fixed sizes, as a replayed graph needs.

A batch is a tree of dataclasses and lists, whose tensors are padded along their first axis. Padding repeats the real
rows, which keeps indices valid and numbers finite. A field that must switch the padding off says so with `PaddedWith`.
"""

import math
from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from functools import cache
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

T = TypeVar("T")
REPEAT = "repeat"
NEXT = "next"  # one more than the last entry: the index of a spare row, which every padded tensor has
ALIGNMENT = 256  # bytes


class PaddedWith(NamedTuple):
    """For `Annotated`."""

    fill: float | str


class Leaf(NamedTuple):
    tensor: Tensor
    fill: float | str


def flatten(tree: Any) -> tuple[list[Leaf], tuple[Any, ...]]:
    """A tree's tensors, and all else about it but their lengths."""
    leaves: list[Leaf] = []
    rest: list[Any] = []
    _walk(tree, REPEAT, leaves, rest)
    return leaves, tuple(rest)


def _walk(value: Any, fill: float | str, leaves: list[Leaf], rest: list[Any]) -> None:
    if isinstance(value, Tensor):
        leaves.append(Leaf(value, fill))
        rest.append((value.dtype, value.shape[1:]))
    elif isinstance(value, list):
        for item in value:
            _walk(item, fill, leaves, rest)
    elif is_dataclass(value):
        for name, its_fill in _fills(value.__class__):
            _walk(getattr(value, name), its_fill, leaves, rest)
    else:
        rest.append(value)


@cache
def _fills(kind: Any) -> list[tuple[str, float | str]]:
    return [(each.name, getattr(each.type, "__metadata__", [PaddedWith(REPEAT)])[0].fill) for each in fields(kind)]


def mapped(function: Callable[[Tensor], Tensor], tree: T) -> T:
    """The same tree with `function` of each tensor, taken in the order of `flatten`."""
    value: Any = tree
    if isinstance(tree, Tensor):
        value = function(tree)
    elif isinstance(tree, list):
        value = [mapped(function, item) for item in tree]
    elif is_dataclass(tree):
        value = replace(value, **{each.name: mapped(function, getattr(tree, each.name)) for each in fields(tree)})
    return value


def to_device(tree: T, device: torch.device) -> T:
    # Unpinned, each copy would wait for the device.
    return tree if device.type == "cpu" else mapped(lambda each: each.pin_memory().to(device, non_blocking=True), tree)


class Buffers:
    """Room on a device for trees like `tree`, with these `lengths`. One copy fills it all."""

    def __init__(self, tree: Any, lengths: list[int], device: torch.device) -> None:
        tensors = [leaf.tensor for leaf in flatten(tree)[0]]
        shapes = [(length, *tensor.shape[1:]) for length, tensor in zip(lengths, tensors, strict=True)]
        sizes = [math.prod(shape) * tensor.element_size() for shape, tensor in zip(shapes, tensors, strict=True)]
        starts = np.cumsum([0] + [ALIGNMENT * math.ceil(size / ALIGNMENT) for size in sizes]).tolist()

        def views(memory: Tensor) -> list[Tensor]:
            places = zip(starts, sizes, tensors, shapes, strict=False)
            return [memory[start : start + size].view(like.dtype).view(shape) for start, size, like, shape in places]

        self.lengths = lengths
        self._host = torch.empty(starts[-1], dtype=torch.uint8, pin_memory=device.type == "cuda")
        self._device = torch.empty_like(self._host, device=device)
        self._arrays = [view.numpy() for view in views(self._host)]
        on_device = iter(views(self._device))
        self.tree = mapped(lambda _: next(on_device), tree)

    def load(self, leaves: list[Leaf]) -> None:
        """The previous load's copy must have ended."""
        for room, (tensor, fill) in zip(self._arrays, leaves, strict=True):
            rows = tensor.numpy()
            room[: len(rows)] = rows
            if fill == REPEAT and len(rows):
                _repeat(room, len(rows))
            else:
                room[len(rows) :] = rows[-1] + 1 if fill == NEXT else 0 if fill == REPEAT else fill
        self._device.copy_(self._host, non_blocking=True)


def _repeat(room: np.ndarray, filled: int) -> None:
    while (count := min(filled, len(room) - filled)) > 0:
        room[filled : filled + count] = room[:count]
        filled += count
