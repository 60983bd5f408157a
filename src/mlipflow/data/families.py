"""Which frames are related, by their names and by their atoms' displacements. No label is used."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from mlipflow.data.dataset import Dataset
from mlipflow.data.fingerprints import fingerprints

NEAR = 0.5  # Å, root mean square displacement of the atoms
NEXT_STEP = 0.05  # Å
STRAIN_LENGTH = 2.5  # Å of displacement that a strain of 1 counts as
WINDOW = 10_000  # frames among which the nearest are sought, whatever their order
SAMPLED_ATOMS = 64


def families(data: Dataset, twins: np.ndarray, trust_groups: bool = False) -> np.ndarray:
    """A number for each frame, shared by one run, one parent structure, or frames that are nearly the same.

    `twins` are links, `[2, pairs]`. With `trust_groups`, frames that name their group are joined by that name and by
    being identical, and no other way.
    """
    named = np.array(data.texts["group"])
    links = [equal(fingerprints(data)), equal(named)[:, named != ""]]
    links.append(twins[:, (named[twins] == "").any(0)] if trust_groups else twins)
    runs, inverse, sizes = np.unique(named, return_inverse=True, return_counts=True)
    is_run = np.char.startswith(runs, "run=")[inverse] & (not trust_groups)
    # Single-point runs may be snapshots of one MD; a longer run may go on where another stopped.
    unplaced = (named == "") | (is_run & (sizes[inverse] == 1))
    ends = is_run & ((np.diff(inverse, prepend=-1) != 0) | (np.diff(inverse, append=-1) != 0))
    for candidates, near in ((unplaced, NEAR), (ends, NEXT_STEP)):
        for series in _same_atoms(data, np.flatnonzero(candidates)):
            points = coordinates(data.take(series))
            if (np.linalg.norm(np.diff(points, axis=0), axis=1) < near).all():  # one chain, with no search
                links.append(np.stack([series[:-1], series[1:]]))
                continue
            first, second, distance = nearest(points)
            links.append(series[np.stack([first, second])[:, distance < near]])
    return components(np.concatenate(links, axis=1), len(data))


def components(links: np.ndarray, count: int) -> np.ndarray:
    return connected_components(coo_array((np.ones(links.shape[1]), tuple(links)), (count, count)), directed=False)[1]


def equal(values: np.ndarray) -> np.ndarray:
    """Links from each value to the first that equals it."""
    _, first, kind = np.unique(values, return_index=True, return_inverse=True)
    return np.stack([np.arange(len(values)), first[kind]])


def _same_atoms(data: Dataset, indices: np.ndarray) -> list[np.ndarray]:
    numbers, series = np.ascontiguousarray(data.atoms["number"]), dict[bytes, list[int]]()
    for k, start, natoms in zip(indices, data.rows["start"][indices], data.natoms[indices], strict=True):
        series.setdefault(numbers[start : start + natoms].tobytes(), []).append(k)
    return [np.array(members) for members in series.values() if len(members) > 1]


def coordinates(series: Dataset) -> np.ndarray:
    """Points whose distances are the frames' displacements, for small ones, whatever the wrapping."""
    count, natoms = len(series), int(series.natoms[0])
    chosen = np.linspace(0, natoms - 1, min(natoms, SAMPLED_ATOMS)).astype(int)
    positions = series.atoms["position"].reshape(count, natoms, 3)[:, chosen]
    positions = positions - positions[:, :1]
    cells = series.rows["cell"].copy()
    cells[np.abs(np.linalg.det(cells)) < 1e-6] = 100 * np.eye(3)  # no cell: one too large to wrap in
    angles = (2 * np.pi * (positions @ np.linalg.inv(cells) % 1)).astype(np.float32)
    lengths = np.median(np.linalg.norm(cells, axis=2), axis=0)
    # Measured from the first atom, each displacement holds that atom's too: hence the 2.
    radii = (lengths / (2 * np.pi * np.sqrt(2 * len(chosen)))).astype(np.float32)
    parts = (np.cos(angles) * radii, np.sin(angles) * radii, cells / lengths[:, None] * STRAIN_LENGTH)
    points = np.concatenate([part.reshape(count, -1) for part in parts], axis=1, dtype=np.float32)
    points -= points.mean(0, float)
    return points


def nearest(points: np.ndarray, count: int = 4) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pairs of each point with the next, and with its nearest few, and their distances."""
    first, second = [np.arange(len(points) - 1)], [np.arange(1, len(points))]
    for start in range(0, len(points), WINDOW):
        window = points[start : start + WINDOW]
        squares, kept = (window**2).sum(1), min(count + 1, len(window))
        for row in range(0, len(window), 1000):
            closest = np.argpartition(squares - 2 * window[row : row + 1000] @ window.T, kept - 1)[:, :kept]
            first.append(np.repeat(np.arange(len(closest)), kept) + start + row)
            second.append(closest.ravel() + start)
    a, b = np.divmod(np.unique(np.concatenate(first) * len(points) + np.concatenate(second)), len(points))
    chunks = range(0, len(a), 10_000)
    distances = [np.linalg.norm(points[a[k : k + 10_000]] - points[b[k : k + 10_000]], axis=1) for k in chunks]
    return a, b, np.concatenate(distances)
