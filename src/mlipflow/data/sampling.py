"""A seeded sample of a stream, in bounded memory."""

import random
from collections.abc import Iterable
from typing import Generic, TypeVar

T = TypeVar("T")


class Reservoir(Generic[T]):
    def __init__(self, size: int, seed: int) -> None:
        self.size, self.seen = size, 0
        self._random = random.Random(seed)
        self._kept: list[tuple[int, T]] = []

    def add(self, item: T) -> None:
        if self.seen < self.size:
            self._kept.append((self.seen, item))
        elif (slot := int(self._random.random() * (self.seen + 1))) < self.size:
            self._kept[slot] = (self.seen, item)
        self.seen += 1

    def items(self) -> list[T]:
        """In the order in which they came."""
        return [item for _, item in sorted(self._kept, key=lambda pair: pair[0])]


def sample(items: Iterable[T], size: int | None, seed: int) -> Iterable[T]:
    if size is None:
        return items
    reservoir: Reservoir[T] = Reservoir(size, seed)
    for item in items:
        reservoir.add(item)
    return reservoir.items()
