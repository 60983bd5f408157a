"""Neighbour lists, within stated limits."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import vesin

from mlipflow import limits
from mlipflow.data.frame import Frame
from mlipflow.errors import UserError

COINCIDENT = 0.01  # Å; closer atoms have no usable direction between them


class Edges(NamedTuple):
    """Each pair of neighbours once, periodic images apart. Vectors point from `i` to the image of `j`."""

    i: np.ndarray
    j: np.ndarray
    vectors: np.ndarray
    distances: np.ndarray


Search = Callable[[Frame, float], Edges]  # for a cutoff in Å


def find_edges(frame: Frame, cutoff: float) -> Edges:
    edges = Edges(*neighbour_list(frame, cutoff, 0.0, "ijDd"))
    check_count(edges, frame, cutoff)
    return edges


def neighbour_list(frame: Frame, cutoff: float, skin: float, quantities: str) -> list[np.ndarray]:
    """vesin's `quantities` for the pairs within the cutoff plus the skin."""
    search = vesin.NeighborList(cutoff=cutoff + skin, full_list=False, n_threads=1)
    return search.compute(frame.positions, _box(frame, cutoff), frame.pbc, quantities)


def soft_repulsion(frame: Frame, cutoff: float) -> np.ndarray:
    """`[atoms, 4]`: the push that each atom would feel, and how crowded it is."""
    i, j, vectors, r = find_edges(frame, cutoff)
    weight = (1 - r / cutoff) ** 3
    push = vectors * (weight / r)[:, None]
    columns = ((np.bincount(i, each, len(frame)), np.bincount(j, each, len(frame))) for each in (*push.T, weight))
    return np.column_stack(
        [first + sign * second for (first, second), sign in zip(columns, (-1, -1, -1, 1), strict=True)]
    )


def check_count(edges: Edges, frame: Frame, cutoff: float) -> None:
    if 2 * len(edges.i) > limits.NEIGHBOURS_PER_ATOM * len(frame):
        raise _too_dense(frame, cutoff)


def _box(frame: Frame, cutoff: float) -> np.ndarray:
    """The cell, once it is known that a search in it will end soon."""
    if not math.isfinite(frame.positions.sum() + frame.cell.sum()):
        raise UserError(f"The positions or the cell of {frame.where} are not finite numbers.")
    periodic = frame.pbc.tolist()
    box, volume = frame.cell, frame.volume
    if not all(periodic):
        # Open directions get an axis at right angles to the periodic ones, as long as the atoms reach.
        box = box * frame.pbc[:, None]
        open_axes = np.linalg.svd(box)[2][sum(periodic) :]
        box[~frame.pbc] = open_axes * (np.ptp(frame.positions @ open_axes.T, axis=0) + 2 * cutoff)[:, None]
        volume = abs(np.linalg.det(box))
    if volume < 1e-6:
        raise UserError(f"{frame.where} is periodic, but its cell has no volume. Give it a cell, or set pbc to F F F.")
    if len(frame) / volume * 4.19 * cutoff**3 > limits.NEIGHBOURS_PER_ATOM:
        raise _too_dense(frame, cutoff)
    return box


def _too_dense(frame: Frame, cutoff: float) -> UserError:
    return UserError(
        f"{frame.where} has over {limits.NEIGHBOURS_PER_ATOM:,} neighbours an atom within {cutoff:g} Å. "
        "Check that its cell and positions are in Å."
    )
