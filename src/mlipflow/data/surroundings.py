"""A few numbers for each atom's surroundings, which no reordering, rotation or choice of cell changes.

They are sums over the neighbours of waves in distance, weighted by element, and scaled so that they change about as
much as the distances do, in Å. Model folders store them, so the method is part of that format.
"""

import numba
import numpy as np
from ase.data import covalent_radii

from mlipflow.compiling import cached_if_possible
from mlipflow.data.dataset import Dataset

FEATURES = 16  # half are sums, and half are the lengths of sums of directions
_WAVES = np.tile(np.linspace(1.0, 3.2, FEATURES // 2), 2)  # periods within the cutoff
_PHASES = 2.4 * np.arange(FEATURES)
_GRID = np.linspace(0, 1, 1025)[:, None]
_FADE = (1 - _GRID**2) ** 2
_RADIAL = (_FADE * np.cos(2 * np.pi * _WAVES * _GRID + _PHASES) / (2 * np.pi * _WAVES)).astype(np.float32)
_BY_ELEMENT = (1 + 0.6 * np.cos(np.arange(119)[:, None] * np.sqrt(2.0 + 3 * np.arange(FEATURES)))).astype(np.float32)
compiled = cached_if_possible(numba.njit, fastmath=True, nogil=True)


def surroundings(data: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """`[atoms, FEATURES]`, and for each structure whether it has an atom with hardly a neighbour."""
    cutoffs = np.clip(3.6 * (data.composition @ covalent_radii) / data.natoms, 4.5, 8.0)
    features, has_lone_atom = np.empty((len(data.atoms), FEATURES), np.float32), np.zeros(len(data), bool)
    atoms = (data.rows["start"], data.natoms, data.atoms["number"], data.atoms["position"])
    arrays = (*atoms, data.rows["cell"] * data.rows["pbc"][:, :, None], cutoffs, _RADIAL, _BY_ELEMENT)
    _fill(*(np.array(each, order="C") for each in arrays), features, has_lone_atom)
    return features, has_lone_atom


@compiled
def _fill(starts, counts, numbers, positions, cells, cutoffs, radial, by_element, features, has_lone_atom):  # type: ignore[no-untyped-def]
    """It finds neighbours itself: a call to vesin would cost more than a small structure's whole work."""
    half, last = FEATURES // 2, len(radial) - 1
    for k in range(len(starts)):
        start, count, cutoff, cell = starts[k], counts[k], cutoffs[k], _reduced(cells[k])
        dual = _dual(cell)
        reach = cutoff * np.sqrt((dual**2).sum(1))  # in cells
        sums, weights = np.zeros((count, 4, half), np.float32), np.zeros(count)
        for i in range(count):
            for j in range(i, count):
                x, y, z = (
                    positions[start + j, 0] - positions[start + i, 0],
                    positions[start + j, 1] - positions[start + i, 1],
                    positions[start + j, 2] - positions[start + i, 2],
                )
                for a in _images(dual[0, 0] * x + dual[0, 1] * y + dual[0, 2] * z, reach[0]):
                    for b in _images(dual[1, 0] * x + dual[1, 1] * y + dual[1, 2] * z, reach[1]):
                        for c in _images(dual[2, 0] * x + dual[2, 1] * y + dual[2, 2] * z, reach[2]):
                            u = x + a * cell[0, 0] + b * cell[1, 0] + c * cell[2, 0]
                            v = y + a * cell[0, 1] + b * cell[1, 1] + c * cell[2, 1]
                            w = z + a * cell[0, 2] + b * cell[1, 2] + c * cell[2, 2]
                            square = u * u + v * v + w * w
                            if square < 1e-8 or square >= cutoff**2:
                                continue
                            r = np.sqrt(square)
                            row = min(int(r / cutoff * last), last - 1)
                            rest, fade = np.float32(r / cutoff * last - row), (1 - square / cutoff**2) ** 4
                            for side in range(1 if i == j else 2):  # an atom meets both of its own images anyway
                                atom, other, sign = (i, j, 1 / r) if side == 0 else (j, i, -1 / r)
                                ux, uy, uz = np.float32(u * sign), np.float32(v * sign), np.float32(w * sign)
                                element = numbers[start + other]
                                weights[atom] += fade
                                for m in range(half):
                                    n = half + m
                                    plain = radial[row, m] + rest * (radial[row + 1, m] - radial[row, m])
                                    directed = radial[row, n] + rest * (radial[row + 1, n] - radial[row, n])
                                    directed *= by_element[element, n]
                                    sums[atom, 0, m] += plain * by_element[element, m]
                                    sums[atom, 1, m] += directed * ux
                                    sums[atom, 2, m] += directed * uy
                                    sums[atom, 3, m] += directed * uz
        for i in range(count):
            scale = cutoff / np.sqrt(0.5 * weights[i] + 0.01)
            has_lone_atom[k] |= weights[i] < 0.01
            for m in range(half):
                features[start + i, m] = scale * sums[i, 0, m]
                length = np.sqrt(sums[i, 1, m] ** 2 + sums[i, 2, m] ** 2 + sums[i, 3, m] ** 2)
                features[start + i, half + m] = scale * length


@compiled
def _images(fraction, reach):  # type: ignore[no-untyped-def]
    return range(int(np.ceil(-fraction - reach)), int(np.floor(reach - fraction)) + 1)


@compiled
def _reduced(cell):  # type: ignore[no-untyped-def]
    """The same lattice from short vectors, so that few images need trying. Open directions have vectors of 0."""
    cell, changed = cell.copy(), True
    while changed:
        changed = False
        for i in range(3):
            for j in range(3):
                square = cell[j, 0] ** 2 + cell[j, 1] ** 2 + cell[j, 2] ** 2
                along = (cell[i, 0] * cell[j, 0] + cell[i, 1] * cell[j, 1] + cell[i, 2] * cell[j, 2]) / (square + 1e-9)
                if i != j and abs(along) > 0.501:
                    for axis in range(3):
                        cell[i, axis] -= np.rint(along) * cell[j, axis]
                    changed = True
    return cell


@compiled
def _dual(cell):  # type: ignore[no-untyped-def]
    """The reciprocal vectors within the periodic directions: each vector's part at right angles to the others."""
    dual = np.zeros((3, 3))
    for i in range(3):
        basis = cell.copy()
        for step in range(1, 3):
            j = (i + step) % 3
            square = basis[j, 0] ** 2 + basis[j, 1] ** 2 + basis[j, 2] ** 2 + 1e-30
            for later in range(step + 1, 4):
                m = (i + later) % 3
                along = (basis[m, 0] * basis[j, 0] + basis[m, 1] * basis[j, 1] + basis[m, 2] * basis[j, 2]) / square
                for axis in range(3):
                    basis[m, axis] -= along * basis[j, axis]
        square = basis[i, 0] ** 2 + basis[i, 1] ** 2 + basis[i, 2] ** 2
        for axis in range(3):
            dual[i, axis] = basis[i, axis] / square if square > 1e-4 else 0.0
    return dual


@compiled
def mismatch(sample, elements, features, numbers, floor):  # type: ignore[no-untyped-def]
    """The root mean square, over the `sample`'s atoms, of the distance to the most alike atom of the same element.

    Atoms closer than `floor` are passed over, and so is a sampled atom that then has no partner.
    """
    total, count = 0.0, 0
    for k in range(len(sample)):
        least = 1e9
        for atom in range(len(features)):
            if numbers[atom] == elements[k]:
                square = np.float32(0)
                for m in range(FEATURES):
                    square += (sample[k, m] - features[atom, m]) ** 2
                if floor**2 * FEATURES <= square < least:
                    least = square
        if least < 1e9:
            total, count = total + least, count + 1
    return np.sqrt(total / (count * FEATURES)) if count else 1e9
