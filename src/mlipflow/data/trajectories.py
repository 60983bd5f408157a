"""The order of a trajectory's frames in time, and how long it remembers. Only geometry is used."""

from typing import NamedTuple

import numpy as np
from scipy.fft import irfft, next_fast_len, rfft
from scipy.sparse import coo_array
from scipy.sparse.csgraph import minimum_spanning_tree, shortest_path

from mlipflow.data.dataset import Dataset
from mlipflow.data.families import SAMPLED_ATOMS, coordinates, nearest
from mlipflow.data.neighbours import soft_repulsion

CORRELATED = 0.2
ALIKE = 0.6


class Timeline(NamedTuple):
    order: np.ndarray  # of the frames
    time: int  # the correlation time, in frames; 1 for unrelated ones
    alike: np.ndarray  # in that order, whether each frame is like the next

    @property
    def is_smooth(self) -> bool:
        return bool(self.alike.mean() >= 0.8)


def by_atoms(frames: Dataset, overall: np.ndarray) -> Timeline:
    """For frames with one order of atoms. The time is the lag at which their surroundings have lost their likeness."""
    order = _in_time_order(coordinates(frames))
    # Sorting small molecules by position lines up their orientations, which looks like memory. Their shapes tell.
    if (np.diff(overall[order], axis=0) ** 2).sum(1).mean() > ALIKE * 2 * overall.var(0).sum():
        order = np.arange(len(frames))
    signals = np.array([_surroundings(frames, k) for k in order])
    signals -= signals.mean(0)
    (push, by_push), (crowding, by_crowding) = _memory(signals[:, :, :3]), _memory(signals[:, :, 3:])
    # Where symmetry lets nothing vary, as in a scan of volumes, all are alike.
    return Timeline(order, max(push, crowding) or len(frames), by_push | by_crowding)


def by_overall_shape(overall: np.ndarray) -> Timeline:
    """For frames whose atoms can't be followed, from `[frames, features]` that need no order of atoms.

    These forget about twice as soon as single atoms do, since they can't tell a swing from its reverse.
    """
    points = (overall - overall.mean(0)) / (overall.std(0) + 1e-4)
    order = _in_time_order(points)
    time, alike = _memory(points[order, None])
    return Timeline(order, 1 if time == 1 else 2 * time or len(order), alike)


def _in_time_order(points: np.ndarray) -> np.ndarray:
    """The files' order, unless following each frame's nearest is far shorter, as in shuffled or interleaved files."""

    def steps(order: np.ndarray) -> np.ndarray:
        return np.linalg.norm(np.diff(points[order], axis=0), axis=1)

    first, second, distance = nearest(points)
    pairs = first.astype(np.int32), second.astype(np.int32)
    tree = minimum_spanning_tree(coo_array((distance + 1e-6, pairs), (len(points),) * 2))
    end = shortest_path(tree, directed=False, indices=0).argmax()
    given, followed = (
        np.arange(len(points)),
        np.argsort(shortest_path(tree, directed=False, indices=end), kind="stable"),
    )
    as_given, as_followed, shortest = steps(given), steps(followed), np.median(tree.data)
    is_shorter = shortest < 0.7 * np.median(as_given) or as_followed.mean() < 0.95 * as_given.mean()
    is_shorter |= as_followed.max() < 0.7 * as_given.max()  # the files jump back, as overlapping restarts do
    is_a_path = np.median(as_followed) < 3 * shortest  # and not a cloud of few dimensions
    return followed if is_shorter and is_a_path else given


def _memory(signal: np.ndarray) -> tuple[int, np.ndarray]:
    """For `[frames, atoms, components]` about 0: the correlation time, or 0 if it hardly varies, and `alike`."""
    count, size = len(signal), next_fast_len(2 * len(signal))
    # Each frame counts the same, so that a few violent ones can't hide a quiet trajectory.
    unit = signal / np.maximum(np.linalg.norm(signal, axis=(1, 2), keepdims=True), 1e-4)
    power = sum((np.abs(rfft(atom, size, axis=0)) ** 2).sum(1) for atom in unit.swapaxes(0, 1))
    covariance = irfft(power, size)[:count]
    time = int(np.argmax(covariance < CORRELATED * covariance[0])) if covariance[0] > 0.1 * count else 0
    return time, (unit[1:] * unit[:-1]).sum((1, 2)) > ALIKE


def _surroundings(frames: Dataset, k: int) -> np.ndarray:
    sums = soft_repulsion(frames[k], 4.0)
    return (sums - sums.mean(0))[:: -(-len(sums) // SAMPLED_ATOMS)].astype(np.float32)
