"""Message passing over pairs of atoms, with all periodic images of a pair merged.

The filter has no direction, so it is held once for each unordered pair. `send` and `_overlap` are bilinear and each
other's derivatives, so any order of autograd stays in these two loops and saves no tensor per pair and component.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from mlipflow.models.tensornet.irreps import RANK


@dataclass
class Block:
    """A run of pairs short enough for its messages to stay in the processor's cache."""

    pairs: slice
    span: slice | None  # `atoms`, where they are consecutive
    senders: Tensor  # [2 × pairs]: each pair's second atom, then each pair's first
    receivers: Tensor  # the same two halves, swapped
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
        indices = map(torch.from_numpy, (senders, receivers, ordered[starts], order, starts))
        blocks.append(Block(pairs, span, *indices))
    return blocks


class _Send(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, filters: Tensor, x: Tensor, blocks: list[Block]) -> Tensor:
        ctx.save_for_backward(filters, x)
        ctx.blocks = blocks
        out, width = x.new_zeros(x.shape), x.shape[2]
        for block in blocks:
            weights, sums = filters[block.pairs].unbind(1), []
            for component, rank in zip(x.detach().contiguous(), RANK, strict=True):
                messages = component.index_select(0, block.senders)
                messages.view(2, -1, width).mul_(weights[rank])
                sums.append(embedding_bag(block.order, messages, block.starts, mode="sum"))
            if block.span:
                out[:, block.span] += torch.stack(sums)
            else:
                out.index_copy_(1, block.atoms, out.index_select(1, block.atoms).add_(torch.stack(sums)))
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        filters, x = ctx.saved_tensors
        return _Overlap.apply(grad, x, ctx.blocks, len(filters)), send(filters, grad, ctx.blocks), None


class _Overlap(torch.autograd.Function):
    """For each pair (i, j), rank and channel: the sum over the rank's components of a[i] b[j] + a[j] b[i]."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, blocks: list[Block], pairs: int) -> Tensor:
        ctx.save_for_backward(a, b)
        ctx.blocks = blocks
        out = a.new_empty(pairs, 3, a.shape[2])
        out[blocks[-1].pairs.stop if blocks else 0 :] = 0  # padding
        a, b = a.contiguous(), b.contiguous()
        for block in blocks:
            for rank in range(3):
                first, *rest = range(rank**2, (rank + 1) ** 2)
                total = a[first].index_select(0, block.receivers).mul_(b[first].index_select(0, block.senders))
                for k in rest:
                    total.addcmul_(a[k].index_select(0, block.receivers), b[k].index_select(0, block.senders))
                torch.add(*total.chunk(2), out=out[block.pairs, rank])
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None, None]:
        a, b = ctx.saved_tensors
        return send(grad, b, ctx.blocks), send(grad, a, ctx.blocks), None, None


def send(filters: Tensor, x: Tensor, blocks: list[Block]) -> Tensor:
    """For each atom, the sum of its neighbours' `x` `[9, atoms, U]` times the pairs' `filters` `[pairs, 3, U]`."""
    return _Send.apply(filters, x, blocks)
