"""Readouts that pool rows by structure."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import linear

from mlipflow.kernels.plain import sum_by

Memory = list[tuple[Tensor, Tensor]]


class Members(NamedTuple):
    """Weighted rows that each belong to one of a number of groups."""

    group: Tensor  # [rows]
    weight: Tensor  # [rows, 1]
    groups: int

    def mean(self, rows: Tensor, least_weight: float = 1.0) -> Tensor:
        total = sum_by(self.weight, self.group, self.groups).clamp(min=least_weight)
        return sum_by(rows * self.weight, self.group, self.groups) / total

    def set2set(self, rows: Tensor, lstm: torch.nn.LSTM, steps: int) -> Tensor:
        """`[groups, 2 × features]`, from `rows` `[rows, features]`."""
        query, empty = rows.new_zeros(self.groups, 2 * rows.shape[1]), rows.new_zeros(self.groups, rows.shape[1])
        memory = [(empty, empty)] * lstm.num_layers
        for _ in range(steps):
            memory = _lstm_step(lstm, query, memory)
            asked = memory[-1][0]
            scores = (rows * asked.index_select(0, self.group)).sum(1, keepdim=True)
            scores = scores.masked_fill(self.weight == 0, -1e30)  # padding
            tops = scores.new_zeros(self.groups, 1)
            tops.scatter_reduce_(0, self.group[:, None], scores.detach(), "amax", include_self=False)
            attention = self._replace(weight=(scores - tops.index_select(0, self.group)).exp() * self.weight)
            query = torch.cat([asked, attention.mean(rows)], 1)
        return query


def _lstm_step(lstm: torch.nn.LSTM, x: Tensor, memory: Memory) -> Memory:
    """Each layer's new output and cell. torch's own would take cuDNN or MIOpen, which may use TF32."""
    after = []
    for (for_input, for_output, bias, output_bias), (output, cell) in zip(lstm.all_weights, memory, strict=True):
        admit, keep, new, show = (linear(x, for_input, bias) + linear(output, for_output, output_bias)).chunk(4, 1)
        cell = keep.sigmoid() * cell + admit.sigmoid() * new.tanh()
        x = show.sigmoid() * cell.tanh()
        after.append((x, cell))
    return after
