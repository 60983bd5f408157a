"""Message passing. Each atom gathers what it receives, and a vector is a whole row of channels."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from mlipflow.kernels.cpu.launch import Kernel
from mlipflow.kernels.cpu.splines import Grid, Spline, evaluate, locate
from mlipflow.kernels.cpu.vectors import as_vectors, load, registers, store, total
from mlipflow.kernels.derivatives import LinearMap
from mlipflow.kernels.links import Links, Lists

# Channels go through a block at a time, so that the sums stay in registers and the features in the cache.
BLOCK = 32


def send(filters: Tensor, x: Tensor, pairs: Links) -> Tensor:
    out = torch.empty_like(x)
    _send(x.shape[1], _work(x, pairs), *_rows(out, filters, x), pairs.lists())
    return out


def overlap(a: Tensor, b: Tensor, pairs: Links) -> Tensor:
    out = a.new_empty(len(pairs.first), 3, a.shape[2])
    _overlap(len(out), _work(a, pairs), *_rows(out, a, b), pairs.first.numpy(), pairs.second.numpy())
    return out


def at_ends(own: Tensor, other: Tensor, edges: Links) -> Tensor:
    (atoms, width), first, second = own.shape, edges.first.numpy(), edges.second.numpy()
    work = len(first) * width

    def spread(own: Tensor, other: Tensor) -> tuple[Tensor]:
        out = own.new_empty(2 * len(first), width)
        _spread(len(first), work, *_rows(out, own, other), first, second)
        return (out,)

    def collected(by_end: Tensor) -> tuple[Tensor, Tensor]:
        outputs = by_end.new_empty(atoms, width), by_end.new_empty(atoms, width)
        _collect(atoms, work, *_rows(*outputs, by_end), edges.lists())
        return outputs

    return LinearMap.apply(spread, collected, own, other)[0]


class SendThroughSpline(torch.autograd.Function):
    """`send` along edges, with filters that are looked up and never stored. It is for fixed weights."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, distances: Tensor, filters: Spline, edges: Links) -> Tensor:
        ctx.save_for_backward(x)
        ctx.work, ctx.width = 3 * _work(x, edges), math.gcd(x.shape[2], BLOCK)
        ctx.rest = filters.vectors(ctx.width), filters.grid, distances.detach().numpy(), edges.lists()
        out = torch.empty_like(x)
        _send_through_spline(x.shape[1], ctx.work, as_vectors(out, ctx.width), as_vectors(x, ctx.width), *ctx.rest)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x,) = ctx.saved_tensors
        for_x, by_end = torch.empty_like(x), x.new_zeros(2, len(ctx.rest[2]))
        features = (as_vectors(each, ctx.width) for each in (for_x, gradient.contiguous(), x))
        _return_through_spline(x.shape[1], ctx.work, *features, by_end.numpy(), *ctx.rest)
        return for_x, by_end[0] + by_end[1], None, None


def _rows(*tensors: Tensor) -> list[np.ndarray]:
    return [as_vectors(tensor, tensor.shape[-1]).reshape(tensor.shape[:-1]) for tensor in tensors]


def _work(x: Tensor, links: Links) -> int:
    return 2 * len(links.first) * x.shape[2]


@Kernel
def _send(first: int, last: int, out: np.ndarray, filters: np.ndarray, x: np.ndarray, lists: Lists) -> None:
    start, count, sender, end = lists
    for atom in range(first, last):
        sums = registers(out, 9)
        for entry in range(start[atom], start[atom] + count[atom]):
            for rank in range(3):
                weight = load(filters[end[entry] // 2, rank])
                for c in range(rank * rank, (rank + 1) * (rank + 1)):
                    store(sums[c], load(sums[c]) + weight * load(x[c, sender[entry]]))
        for c in range(9):
            store(out[c, atom], load(sums[c]))


@Kernel
def _overlap(
    first: int, last: int, out: np.ndarray, a: np.ndarray, b: np.ndarray, firsts: np.ndarray, seconds: np.ndarray
) -> None:
    zero = load(registers(out, 1)[0])
    for pair in range(first, last):
        i, j = firsts[pair], seconds[pair]
        for rank in range(3):
            both = zero
            for c in range(rank * rank, (rank + 1) * (rank + 1)):
                both = both + load(a[c, i]) * load(b[c, j]) + load(a[c, j]) * load(b[c, i])
            store(out[pair, rank], both)


@Kernel
def _spread(
    first: int, last: int, out: np.ndarray, own: np.ndarray, other: np.ndarray, firsts: np.ndarray, seconds: np.ndarray
) -> None:
    for edge in range(first, last):
        store(out[2 * edge], load(own[firsts[edge]]) + load(other[seconds[edge]]))
        store(out[2 * edge + 1], load(own[seconds[edge]]) + load(other[firsts[edge]]))


@Kernel
def _collect(first: int, last: int, own: np.ndarray, other: np.ndarray, by_end: np.ndarray, lists: Lists) -> None:
    start, count, _, end = lists
    for atom in range(first, last):
        near = far = load(registers(own, 1)[0])
        for entry in range(start[atom], start[atom] + count[atom]):
            near, far = near + load(by_end[end[entry]]), far + load(by_end[end[entry] ^ 1])
        store(own[atom], near)
        store(other[atom], far)


@Kernel
def _send_through_spline(
    first: int, last: int, out: np.ndarray, x: np.ndarray, table: np.ndarray, grid: Grid, r: np.ndarray, lists: Lists
) -> None:
    start, count, sender, end = lists
    blocks = x.shape[2]
    for block in range(blocks):
        for atom in range(first, last):
            sums = registers(out, 9)
            for entry in range(start[atom], start[atom] + count[atom]):
                interval, t = locate(table, grid, r[end[entry] // 2])
                for rank in range(3):
                    weight, _ = evaluate(table, interval, t, rank * blocks + block)
                    for c in range(rank * rank, (rank + 1) * (rank + 1)):
                        store(sums[c], load(sums[c]) + weight * load(x[c, sender[entry], block]))
            for c in range(9):
                store(out[c, atom, block], load(sums[c]))


@Kernel
def _return_through_spline(
    first: int,
    last: int,
    for_x: np.ndarray,
    gradient: np.ndarray,
    x: np.ndarray,
    by_end: np.ndarray,
    table: np.ndarray,
    grid: Grid,
    r: np.ndarray,
    lists: Lists,
) -> None:
    """For the messages that each atom sent: the gradients of its features, and of each edge's length."""
    start, count, receiver, end = lists
    zero, blocks = load(registers(x, 1)[0]), x.shape[2]
    for block in range(blocks):
        for atom in range(first, last):
            sums = registers(x, 9)
            for entry in range(start[atom], start[atom] + count[atom]):
                interval, t = locate(table, grid, r[end[entry] // 2])
                change = zero
                for rank in range(3):
                    weight, slope = evaluate(table, interval, t, rank * blocks + block)
                    shared = zero
                    for c in range(rank * rank, (rank + 1) * (rank + 1)):
                        returned = load(gradient[c, receiver[entry], block])
                        store(sums[c], load(sums[c]) + weight * returned)
                        shared += returned * load(x[c, atom, block])
                    change += slope * shared
                by_end[end[entry] % 2, end[entry] // 2] += 2 * grid[1] * total(change)
            for c in range(9):
                store(for_x[c, atom, block], load(sums[c]))
