"""Sums over edges that no weight enters: the embedding's moments, the series' basis, and forces."""

import math

import numpy as np
import torch
from numba.extending import register_jitable
from torch import Tensor

from mlipflow.kernels.cpu.launch import Kernel
from mlipflow.kernels.cpu.splines import Grid, Spline, evaluate, locate
from mlipflow.kernels.cpu.vectors import as_vectors, load, registers, store, total
from mlipflow.kernels.derivatives import LinearMap, OfGeometry
from mlipflow.kernels.links import Links, Lists

Triple = tuple[float, float, float]
ROOT_2, ROOT_3 = math.sqrt(2), math.sqrt(3)


def moments(vectors: Tensor, radial: Spline, edges: Links, slot: Tensor, slots: int) -> tuple[Tensor, Tensor]:
    """`Surroundings.moments`."""
    atoms, width, work = len(slot), radial.table.shape[2], 60 * len(vectors)
    geometry = radial.vectors(width), radial.grid, vectors.detach().numpy(), slot.numpy()

    def summed(moves: Tensor | None = None) -> tuple[Tensor, Tensor]:
        outputs = vectors.new_zeros(9, atoms, slots * width), vectors.new_empty(9, atoms, width)
        moved = (vectors.detach()[:0] if moves is None else moves.detach()).numpy()
        _moments(atoms, work, *(as_vectors(each, width) for each in outputs), moved, *geometry, edges.lists())
        return outputs

    def transposed(*gradients: Tensor) -> tuple[Tensor]:
        pull, ends = vectors.new_empty(vectors.shape), (edges.first.numpy(), edges.second.numpy())
        _moments_back(len(pull), work, *(as_vectors(each, width) for each in gradients), pull.numpy(), *geometry, *ends)
        return (pull,)

    return OfGeometry.apply(vectors, summed, summed, transposed)


@register_jitable(forceinline=True)
def _polar(vectors: np.ndarray, edge: int, sign: float) -> tuple[float, Triple]:
    x, y, z = np.float64(vectors[edge, 0]), np.float64(vectors[edge, 1]), np.float64(vectors[edge, 2])
    r = math.sqrt(x * x + y * y + z * z)
    scale = sign / r
    return r, (x * scale, y * scale, z * scale)


@register_jitable(forceinline=True)
def _directions(u: Triple, v: Triple, constant: float, factor: float) -> tuple[float, ...]:
    """With (u, u, 1, 1), `irreps.directions` of u; with (u, v, 0, 2), their change as u changes by v."""
    (x, y, z), (a, b, c), half = u, v, factor / ROOT_2
    shear = half * (x * b + y * a), half * (y * c + z * b), half * (x * c + z * a)
    stretch = half * (x * a - y * b), half / ROOT_3 * (2 * z * c - x * a - y * b)
    return (ROOT_3 * constant, ROOT_2 * a, ROOT_2 * b, ROOT_2 * c, *shear, *stretch)


@register_jitable(forceinline=True)
def _turn(r: float, u: Triple, move: Triple) -> tuple[float, tuple[float, ...]]:
    """The changes of an edge's length and of its directions as its vector moves."""
    along = u[0] * move[0] + u[1] * move[1] + u[2] * move[2]
    inverse = 1 / r
    across = (move[0] - along * u[0]) * inverse, (move[1] - along * u[1]) * inverse, (move[2] - along * u[2]) * inverse
    return along, _directions(u, across, 0.0, 2.0)


@Kernel
def _moments(
    first: int,
    last: int,
    by_slot: np.ndarray,
    overall: np.ndarray,
    moves: np.ndarray,
    table: np.ndarray,
    grid: Grid,
    vectors: np.ndarray,
    slot: np.ndarray,
    lists: Lists,
) -> None:
    """The moments, or given `moves` of the edge vectors, their change."""
    start, count, sender, end = lists
    for atom in range(first, last):
        sums = registers(overall, 9)
        for entry in range(start[atom], start[atom] + count[atom]):
            edge, sign, place = end[entry] // 2, 1.0 - 2.0 * (end[entry] % 2), slot[sender[entry]]
            r, u = _polar(vectors, edge, sign)
            value, slope = evaluate(table, *locate(table, grid, r), 0)
            direction = _directions(u, u, 1.0, 1.0)
            along, turn = 0.0, direction
            if len(moves):
                along, turn = _turn(r, u, (sign * moves[edge, 0], sign * moves[edge, 1], sign * moves[edge, 2]))
            for c in range(9):
                term = value * turn[c]
                if len(moves):
                    term += slope * (2 * grid[1] * along * direction[c])
                store(sums[c], load(sums[c]) + term)
                store(by_slot[c, atom, place], load(by_slot[c, atom, place]) + term)
        for c in range(9):
            store(overall[c, atom, 0], load(sums[c]))


@Kernel
def _moments_back(
    first: int,
    last: int,
    by_slot: np.ndarray,
    overall: np.ndarray,
    pull: np.ndarray,
    table: np.ndarray,
    grid: Grid,
    vectors: np.ndarray,
    slot: np.ndarray,
    firsts: np.ndarray,
    seconds: np.ndarray,
) -> None:
    zero = load(registers(overall, 1)[0])
    for edge in range(first, last):
        i, j = firsts[edge], seconds[edge]
        r, u = _polar(vectors, edge, 1.0)
        value, slope = evaluate(table, *locate(table, grid, r), 0)
        direction, gradients, stretching = _directions(u, u, 1.0, 1.0), registers(overall, 9), zero
        for c in range(9):
            outward = load(by_slot[c, i, slot[j]]) + load(overall[c, i, 0])
            inward = load(by_slot[c, j, slot[i]]) + load(overall[c, j, 0])
            store(gradients[c], outward + inward * (-1.0 if 1 <= c < 4 else 1.0))
            stretching += load(gradients[c]) * direction[c]
        for axis in range(3):
            along, turn = _turn(r, u, (1.0 * (axis == 0), 1.0 * (axis == 1), 1.0 * (axis == 2)))
            turning = zero
            for c in range(1, 9):
                turning += load(gradients[c]) * turn[c]
            pull[edge, axis] = total(value * turning + slope * stretching * (2 * grid[1] * along))


def basis_by_pair(distances: Tensor, basis: Spline, pair: Tensor, pairs: int) -> Tensor:
    """The sum of the series' basis over each pair's edges, `[pairs, length]`."""
    length = basis.table.shape[2]
    geometry = basis.vectors(16), basis.grid, distances.detach().numpy(), pair.numpy()

    def summed(moves: Tensor | None = None) -> tuple[Tensor]:
        out, moved = distances.new_zeros(pairs, length), distances[:0] if moves is None else moves
        _basis_by_pair(pairs, len(pair) * length, as_vectors(out, 16), moved.detach().numpy(), *geometry)
        return (out,)

    def transposed(gradient: Tensor) -> tuple[Tensor]:
        out = distances.new_empty(distances.shape)
        _basis_back(len(pair), len(pair) * length, as_vectors(gradient, 16), out.numpy(), *geometry)
        return (out,)

    return OfGeometry.apply(distances, summed, summed, transposed)[0]


@Kernel
def _basis_by_pair(
    first: int,
    last: int,
    out: np.ndarray,
    moves: np.ndarray,
    table: np.ndarray,
    grid: Grid,
    r: np.ndarray,
    pair: np.ndarray,
) -> None:
    """The sums, or given `moves` of the distances, their change."""
    for edge in range(len(pair)):
        if first <= pair[edge] < last:
            interval, t = locate(table, grid, r[edge])
            for block in range(out.shape[1]):
                value, slope = evaluate(table, interval, t, block)
                term = slope * (2 * grid[1] * moves[edge]) if len(moves) else value
                store(out[pair[edge], block], load(out[pair[edge], block]) + term)


@Kernel
def _basis_back(
    first: int,
    last: int,
    gradient: np.ndarray,
    out: np.ndarray,
    table: np.ndarray,
    grid: Grid,
    r: np.ndarray,
    pair: np.ndarray,
) -> None:
    for edge in range(first, last):
        interval, t = locate(table, grid, r[edge])
        change = load(registers(gradient, 1)[0])
        for block in range(gradient.shape[1]):
            change += evaluate(table, interval, t, block)[1] * load(gradient[pair[edge], block])
        out[edge] = 2 * grid[1] * total(change)


def forces(
    pull: Tensor, vectors: Tensor, i: Tensor, j: Tensor, owner: Tensor, structures: int
) -> tuple[Tensor, Tensor]:
    """`Kernels.forces`, summed in float64."""
    geometry = [each.numpy() for each in (vectors, i, j, owner)]

    def summed(pull: Tensor) -> tuple[Tensor, ...]:
        outputs = [torch.zeros(shape, dtype=torch.float64) for shape in ((len(owner), 3), (structures, 3, 3))]
        _forces(1, 0, pull.detach().numpy(), *(each.numpy() for each in outputs), *geometry)
        return tuple(each.to(pull.dtype) for each in outputs)

    def transposed(*gradients: Tensor) -> tuple[Tensor]:
        out = torch.empty_like(vectors)
        _forces_back(len(out), len(out), out.numpy(), *(each.detach().numpy() for each in gradients), *geometry)
        return (out,)

    return LinearMap.apply(summed, transposed, pull)


@Kernel
def _forces(
    first: int,
    last: int,
    pull: np.ndarray,
    forces: np.ndarray,
    virials: np.ndarray,
    vectors: np.ndarray,
    i: np.ndarray,
    j: np.ndarray,
    owner: np.ndarray,
) -> None:
    """All edges are one task, since any two may add to one atom."""
    for edge in range(len(pull)):
        a, b, structure = i[edge], j[edge], owner[i[edge]]
        for axis in range(3):
            each = np.float64(pull[edge, axis])
            forces[a, axis] += each
            forces[b, axis] -= each
            for row in range(3):
                virials[structure, row, axis] += vectors[edge, row] * each


@Kernel
def _forces_back(
    first: int,
    last: int,
    out: np.ndarray,
    forces: np.ndarray,
    virials: np.ndarray,
    vectors: np.ndarray,
    i: np.ndarray,
    j: np.ndarray,
    owner: np.ndarray,
) -> None:
    for edge in range(first, last):
        for axis in range(3):
            each = forces[i[edge], axis] - forces[j[edge], axis]
            for row in range(3):
                each += vectors[edge, row] * virials[owner[i[edge]], row, axis]
            out[edge, axis] = each
