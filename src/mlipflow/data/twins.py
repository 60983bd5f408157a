"""Finding structures that are nearly the same, whatever their order of atoms, orientation and cell."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from mlipflow.data.dataset import Dataset
from mlipflow.data.fingerprints import scramble
from mlipflow.data.surroundings import FEATURES, compiled, mismatch, surroundings

# Distances between surroundings, in Å.
COPY = 3e-4  # what rounding to four decimals gives
ALWAYS_TWINS = 0.012  # the most that noise of 0.005 Å on each coordinate gives
NEVER_TWINS = 0.04
OF_SPACING = 0.5  # twins are closer than this share of the distance between a structure's own unlike atoms,
OF_USUAL = 0.35  # and than this share of the usual distance between frames of their composition
SAMPLED = 8  # atoms that stand for a structure
CANDIDATES = 6
MANY = 12  # frames of one composition, from which their usual distance is known
SYMMETRIES = 48

# What a model folder keeps of each structure that it has seen.
SKETCH = np.dtype(
    [
        ("composition", "u8"),
        ("overall", "f4", 3 * FEATURES),  # the mean, the least and the most of each feature
        ("sample", "f4", (SAMPLED, FEATURES)),
        ("elements", "u1", SAMPLED),
        ("spacing", "f4"),  # between the structure's own unlike atoms
        ("chance", "f4"),  # closer than this, frames of its composition don't come by chance
    ]
)


class Pairs(NamedTuple):
    first: np.ndarray
    second: np.ndarray
    distance: np.ndarray
    are_twins: np.ndarray  # the others are close too, but no closer than chance brings frames of their kind

    def links(self, chosen: np.ndarray | slice = slice(None)) -> np.ndarray:
        return np.stack([self.first[chosen], self.second[chosen]])


@dataclass
class Likeness:
    """Of the structures of one data set. Indices are into that."""

    data: Dataset
    features: np.ndarray  # [atoms, FEATURES]
    sketches: np.ndarray  # [structures] of SKETCH
    has_lone_atom: np.ndarray

    @classmethod
    def of(cls, data: Dataset) -> "Likeness":
        features, has_lone_atom = surroundings(data)
        found = cls(data, features, np.zeros(len(data), SKETCH), has_lone_atom)
        found.sketches["composition"] = compositions(data)
        parts = _sketched(features, *found._atoms())
        for name, part in zip(("overall", "sample", "elements", "spacing"), parts, strict=True):
            found.sketches[name] = part
        found.sketches["chance"] = found._chance()
        return found

    def take(self, indices: np.ndarray) -> "Likeness":
        """`indices` are in ascending order."""
        if len(indices) == len(self.data):
            return self
        features = self.features[self.data.atom_indices(indices)]
        return Likeness(self.data.take(indices), features, self.sketches[indices], self.has_lone_atom[indices])

    def _atoms(self) -> tuple[np.ndarray, ...]:
        return tuple(np.array(each) for each in (self.data.atoms["number"], self.data.rows["start"], self.data.natoms))

    def _chance(self) -> np.ndarray:
        """Among many frames with few degrees of freedom, such as dimers, each has close neighbours, and no twin."""
        _, kind, sizes = np.unique(self.sketches["composition"], return_inverse=True, return_counts=True)
        chance, random = np.full(len(sizes), np.inf), np.random.default_rng(0)
        by_kind = np.split(np.argsort(kind, kind="stable"), np.cumsum(sizes)[:-1])
        common = np.flatnonzero(sizes >= MANY)
        drawn = np.array([random.choice(by_kind[k], (2, 100)) for k in common], int).reshape(-1, 2, 100)
        apart = self._distances(self.sketches, drawn[:, 0].ravel(), drawn[:, 1].ravel()).reshape(-1, 100)
        for k, distances in zip(common, apart, strict=True):
            if len(unlike := distances[distances > COPY]):
                freedoms = max(3 * np.median(self.data.natoms[by_kind[k]]) - 3, 3)
                chance[k] = OF_USUAL * np.median(unlike) * (SYMMETRIES * sizes[k]) ** (-1 / freedoms)
        return chance[kind]

    def _distances(self, sketches: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """From the sketches `first` to our structures `second`."""
        theirs = (np.array(sketches[name]) for name in ("sample", "elements", "overall"))
        return _distances(first, second, *theirs, np.array(self.sketches["overall"]), self.features, *self._atoms())

    def pairs(self, of: np.ndarray, among: np.ndarray) -> Pairs:
        """Each of `of` with those of its nearest in `among`, and the one that follows it, that are close to it."""
        first, second = _candidates(self.sketches, of, self.sketches, among)
        # Where a run turns round, all of a frame's nearest lie on one side, and the chain would break.
        kinds, led = self.sketches["composition"], of[np.isin(of + 1, among)]
        led = led[kinds[led] == kinds[led + 1]]
        first, second = np.r_[first, led], np.r_[second, led + 1]
        first, second = first[first != second], second[first != second]
        there, back = self._distances(self.sketches, first, second), self._distances(self.sketches, second, first)
        return self._close(self.sketches, first, second, np.minimum(there, back))

    def known_from(self, sketches: np.ndarray) -> np.ndarray:
        """Which structures have a twin among those that were sketched."""
        ours, theirs = _candidates(self.sketches, np.arange(len(self.data)), sketches, np.arange(len(sketches)))
        pairs = self._close(sketches, theirs, ours, self._distances(sketches, theirs, ours))
        return np.isin(np.arange(len(self.data)), pairs.second[pairs.are_twins])

    def _close(self, sketches: np.ndarray, first: np.ndarray, second: np.ndarray, distance: np.ndarray) -> Pairs:
        spacing = np.maximum(sketches["spacing"][first], self.sketches["spacing"][second])
        close = distance < np.clip(OF_SPACING * spacing, ALWAYS_TWINS, NEVER_TWINS)
        # A model's sketches come from fewer frames than its split saw, which must not make twins of its test set.
        theirs = sketches["chance"][first] * (1 if sketches is self.sketches else 0.7)
        chance = np.minimum(theirs, self.sketches["chance"][second])
        return Pairs(first[close], second[close], distance[close], (distance < np.maximum(chance, COPY))[close])


def compositions(data: Dataset) -> np.ndarray:
    """One integer for each ratio of elements."""
    counts = data.composition
    if not len(data):
        return np.empty(0, np.uint64)
    amounts, starts = counts.data.astype(np.uint64), counts.indptr[:-1]
    reduced = amounts // np.repeat(np.gcd.reduceat(amounts, starts), np.diff(counts.indptr))
    return np.add.reduceat(scramble(reduced * np.uint64(256) + counts.indices.astype(np.uint64)), starts)


_PROJECTION = np.linalg.qr(np.cos(np.arange(3 * FEATURES * 10).reshape(-1, 10) ** 2.0))[0]


def _candidates(
    ours: np.ndarray, of: np.ndarray, theirs: np.ndarray, among: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each of `of`, the few of `among` with its composition that are most alike overall."""

    def points(sketches: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        kinds = (sketches["composition"][chosen] >> np.uint64(24)).astype(float)
        return np.column_stack([kinds, sketches["overall"][chosen] @ _PROJECTION])

    if not len(of) or not len(among):
        return np.empty(0, int), np.empty(0, int)
    _, nearest = KDTree(points(theirs, among)).query(points(ours, of), CANDIDATES + 1, 1.0, distance_upper_bound=0.9)
    rows, columns = np.nonzero(nearest < len(among))
    return of[rows], among[nearest[rows, columns]]


@compiled
def _sketched(features, numbers, starts, counts):  # type: ignore[no-untyped-def]
    """The sampled atoms are those least like each other, so that a defect is among them."""
    overall, spacing = np.empty((len(starts), 3 * FEATURES), np.float32), np.empty(len(starts), np.float32)
    sample, elements = (
        np.empty((len(starts), SAMPLED, FEATURES), np.float32),
        np.empty((len(starts), SAMPLED), np.uint8),
    )
    for k in range(len(starts)):
        own, own_numbers = features[starts[k] : starts[k] + counts[k]], numbers[starts[k] : starts[k] + counts[k]]
        for m in range(FEATURES):
            total, least, most = 0.0, own[0, m], own[0, m]
            for atom in range(len(own)):
                total, least, most = total + own[atom, m], min(least, own[atom, m]), max(most, own[atom, m])
            overall[k, m], overall[k, FEATURES + m], overall[k, 2 * FEATURES + m] = 2 * total / len(own), least, most
        apart, chosen = np.full(len(own), 1e9), 0
        for place in range(SAMPLED):
            elements[k, place], farthest = own_numbers[chosen], 0
            for m in range(FEATURES):
                sample[k, place, m] = own[chosen, m]
            for atom in range(len(own)):
                square = 0.0
                for m in range(FEATURES):
                    square += (own[atom, m] - own[chosen, m]) ** 2
                apart[atom] = min(apart[atom], square)
                farthest = atom if apart[atom] > apart[farthest] else farthest
            chosen = farthest if apart[farthest] > 0 else (chosen + 1) % len(own)
        spacing[k] = mismatch(sample[k], elements[k], own, own_numbers, ALWAYS_TWINS)
    return overall, sample, elements, spacing


@compiled
def _distances(first, second, sample, elements, overall, our_overall, features, numbers, starts, counts):  # type: ignore[no-untyped-def]
    """The overall numbers keep a crystal apart from a slab or a defect's cell, which have its atoms and others."""
    distances = np.empty(len(first))
    for k in range(len(first)):
        a, start, end = first[k], starts[second[k]], starts[second[k]] + counts[second[k]]
        square = 0.0
        for m in range(3 * FEATURES):
            square += (overall[a, m] - our_overall[second[k], m]) ** 2
        by_atom = mismatch(sample[a], elements[a], features[start:end], numbers[start:end], 0.0)
        distances[k] = max(by_atom, np.sqrt(square / (3 * FEATURES)))
    return distances
