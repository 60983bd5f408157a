"""A neighbour list that lasts while atoms move a little, as in MD and relaxations."""

from dataclasses import replace

import numba
import numpy as np

from mlipflow.compiling import cached_if_possible
from mlipflow.data.frame import Frame
from mlipflow.data.neighbours import Edges, check_count, neighbour_list

SKIN = 0.8  # Å


class MovingNeighbours:
    """A `Search` for one moving structure. It keeps the pairs within the cutoff plus a skin, and picks from them.

    vesin's own skin starts again whenever the cell changes. The edges' order and direction don't depend on when the
    pairs were found, so neither does the order of the sums.
    """

    def __init__(self) -> None:
        self.searches = 0
        self._then: Frame | None = None  # the structure at the latest search
        self._reach = 0.0

    def __call__(self, frame: Frame, cutoff: float) -> Edges:
        if not self._covers(frame, cutoff):
            self._search(frame, cutoff)
        positions, cell = (np.ascontiguousarray(each, float) for each in (frame.positions, frame.cell))
        edges = Edges(*_within(cutoff, positions, cell, *self._pairs))
        check_count(edges, frame, cutoff)
        return edges

    def _covers(self, frame: Frame, cutoff: float) -> bool:
        """Whether no pair can have come from beyond the skin to within the cutoff."""
        then = self._then
        if then is None or len(then) != len(frame) or (then.pbc != frame.pbc).any():
            return False
        carried, squeeze = then.positions, 1.0
        if (then.cell != frame.cell).any():
            if not np.isfinite(frame.cell).all():
                return False
            deformation = np.eye(3) + np.linalg.pinv(then.cell[then.pbc]) @ (frame.cell - then.cell)[then.pbc]
            carried, squeeze = carried @ deformation, float(np.linalg.norm(deformation, -2))
        moves = frame.positions - carried
        return bool(squeeze * self._reach - 2 * np.sqrt(np.einsum("ij,ij->i", moves, moves).max()) > cutoff)

    def _search(self, frame: Frame, cutoff: float) -> None:
        i, j, shifts = neighbour_list(frame, cutoff, SKIN, "ijS")
        image = shifts @ np.array([2**40, 2**20, 1])
        reverse = (i > j) | ((i == j) & (image < 0))
        i, j, shifts[reverse] = np.minimum(i, j), np.maximum(i, j), -shifts[reverse]
        order = np.lexsort((np.where(reverse, -image, image), i * len(frame) + j))
        self._pairs = i[order], j[order], shifts[order]
        self._then = replace(frame, positions=frame.positions.copy(), cell=frame.cell.copy(), pbc=frame.pbc.copy())
        self._reach = cutoff + SKIN
        self.searches += 1


@cached_if_possible(numba.njit, nogil=True)
def _within(
    cutoff: float, positions: np.ndarray, cell: np.ndarray, i: np.ndarray, j: np.ndarray, shifts: np.ndarray
) -> tuple[np.ndarray, ...]:
    first, second, vectors, distances = np.empty_like(i), np.empty_like(j), np.empty((len(i), 3)), np.empty(len(i))
    count = 0
    for k in range(len(i)):
        squared = 0.0
        for axis in range(3):
            image = shifts[k, 0] * cell[0, axis] + shifts[k, 1] * cell[1, axis] + shifts[k, 2] * cell[2, axis]
            vectors[count, axis] = along = positions[j[k], axis] - positions[i[k], axis] + image
            squared += along * along
        first[count], second[count], distances[count] = i[k], j[k], np.sqrt(squared)
        count += squared < cutoff * cutoff
    return first[:count], second[:count], vectors[:count], distances[:count]
