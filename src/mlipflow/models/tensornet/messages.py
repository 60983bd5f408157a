"""Message passing over pairs of atoms, with all periodic images of a pair merged.

The filter has no direction, so it is held once for each unordered pair. `send` and its first two derivatives are each
one sweep over the pairs, which gathers every input once and saves no tensor per pair and component.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import embedding_bag

Terms = list[tuple[Tensor, int]]  # filters, each with the position of the features that it multiplies


@dataclass
class Block:
    """A run of pairs short enough for its messages to stay in the processor's cache."""

    pairs: slice
    span: slice | None  # `atoms`, where they are consecutive
    senders: Tensor  # [2 × pairs]: each pair's second atom, then each pair's first
    atoms: Tensor  # those that receive anything
    order: Tensor  # of the messages, by receiver
    starts: Tensor  # of each receiver's messages in that order


def plan(first: np.ndarray, second: np.ndarray, size: int) -> list[Block]:
    blocks = []
    for start in range(0, len(first), size):
        pairs = slice(start, min(start + size, len(first)))
        senders, receivers = (np.concatenate([a[pairs], b[pairs]]) for a, b in ((second, first), (first, second)))
        order = np.argsort(receivers, kind="stable")
        ordered = receivers[order]
        starts = np.flatnonzero(np.diff(ordered, prepend=-1))
        span = slice(ordered[0], ordered[-1] + 1) if ordered[-1] - ordered[0] + 1 == len(starts) else None
        indices = map(torch.from_numpy, (senders, ordered[starts], order, starts))
        blocks.append(Block(pairs, span, *indices))
    return blocks


def _sweep(features: list[Tensor], sums: list[Terms], blocks: list[Block]) -> list[Tensor]:
    """For each of `sums`, what the atoms receive. Given more than one `features`, also the overlap of the first two:
    for each pair (i, j), rank and channel, the sum over the rank's components of a[i] b[j] + a[j] b[i].
    """
    like, overlapping = features[0], len(features) > 1
    width, used = like.shape[2], blocks[-1].pairs.stop if blocks else 0
    components = list(zip(*(x.detach().contiguous() for x in features), strict=True))
    outs = [like.new_zeros(like.shape) for _ in sums]
    if overlapping:
        overlap = torch.empty_like(sums[0][0][0])
        overlap[used:] = 0  # padding
    # The same few buffers throughout, so that they stay in the cache.
    scratch = like.new_empty(len(features), len(blocks[0].senders) if blocks else 0, width)
    for block in blocks:
        rows = scratch[:, : len(block.senders)].unbind()
        both_ways = [each.view(2, -1, width) for each in rows]
        ends = [each.unbind() for each in both_ways[:2]]
        received: list[list[Tensor]] = [[] for _ in sums]
        for rank in range(3):
            weights = [[(filters[block.pairs, rank], k) for filters, k in terms] for terms in sums]
            total = overlap[block.pairs, rank] if overlapping else like
            for component in range(rank**2, (rank + 1) ** 2):
                for x, each in zip(components[component], rows, strict=True):
                    torch.index_select(x, 0, block.senders, out=each)
                if overlapping:
                    (a_j, a_i), (b_j, b_i) = ends
                    first = torch.mul(a_i, b_j, out=total) if component == rank**2 else total.addcmul_(a_i, b_j)
                    first.addcmul_(a_j, b_i)
                for ((weight, k), *others), parts in zip(weights, received, strict=True):
                    both_ways[k].mul_(weight)  # in place: no later sum reads these features
                    for weight, other in others:
                        both_ways[k].addcmul_(weight, both_ways[other])
                    parts.append(embedding_bag(block.order, rows[k], block.starts, mode="sum"))
        for out, parts in zip(outs, received, strict=True):
            if block.span:
                out[:, block.span].add_(torch.stack(parts))
            else:
                out.index_copy_(1, block.atoms, out.index_select(1, block.atoms).add_(torch.stack(parts)))
    return [*outs, overlap] if overlapping else outs


class _Send(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, filters: Tensor, x: Tensor, blocks: list[Block]) -> Tensor:
        ctx.save_for_backward(filters, x)
        ctx.blocks = blocks
        return _sweep([x], [[(filters, 0)]], blocks)[0]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        for_filters, for_x = _SendBack.apply(*ctx.saved_tensors, grad, ctx.blocks)
        return for_filters, for_x, None


class _SendBack(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, filters: Tensor, x: Tensor, grad: Tensor, blocks: list[Block]) -> tuple[Tensor, Tensor]:
        ctx.save_for_backward(filters, x, grad)
        ctx.blocks = blocks
        for_x, for_filters = _sweep([grad, x], [[(filters, 0)]], blocks)
        return for_filters, for_x

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, filters_change: Tensor, x_change: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        filters, x, grad = ctx.saved_tensors
        sums = [[(filters_change, 0)], [(filters, 1), (filters_change, 2)]]
        for_x, for_grad, for_filters = _sweep([grad, x_change, x], sums, ctx.blocks)
        return for_filters, for_x, for_grad, None


def send(filters: Tensor, x: Tensor, blocks: list[Block]) -> Tensor:
    """For each atom, the sum of its neighbours' `x` `[9, atoms, U]` times the pairs' `filters` `[pairs, 3, U]`."""
    return _Send.apply(filters, x, blocks)
