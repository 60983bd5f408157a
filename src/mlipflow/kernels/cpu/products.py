"""Matrix products for tall, thin factors. On AMD processors this is twice as fast as torch's own, MKL."""

import math
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mlipflow.kernels.cpu.launch import Kernel
from mlipflow.kernels.cpu.vectors import as_vectors, load, registers, store
from mlipflow.kernels.derivatives import for_forces_only

# A tile of the result stays in registers: AVX-512 has 32 of 64 bytes, AVX2 16 of 32.
TILE_ROWS = 6
TILE_BYTES = 256 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 64
TASK_ROWS = 24
DEPTH = 128  # rows of the right factor that are used together, from the nearest cache


class Matrices:
    """The function `x[k] @ weights[which[k]] + bias`. One matrix `[inputs, outputs]` takes `x` `[rows, inputs]`."""

    def __init__(self, weights: Tensor, which: np.ndarray, bias: Tensor | None = None) -> None:
        self.weights, self.which, self.bias = weights, which, bias

    def __call__(self, x: Tensor) -> Tensor:
        return _Product.apply(x, self.weights, self.bias, self, False)

    # The kernel reads a matrix by rows. With fixed weights, these copies last from one MD step to the next.
    @cached_property
    def upright(self) -> Tensor:
        return _stacked(self.weights.detach()).contiguous()

    @cached_property
    def transposed(self) -> Tensor:
        return _stacked(self.weights.detach()).mT.contiguous()

    def gradient(self, inputs: Tensor, outputs: Tensor) -> Tensor:
        """That of the weights, laid out as they are, from the inputs and the outputs' gradient."""
        flip = not self.weights.is_contiguous()
        a, b = (_stacked(each) for each in ((outputs, inputs) if flip else (inputs, outputs)))
        each = multiply(a.mT, b, np.arange(len(a)))
        if self.weights.ndim == 2:
            summed = each[0]
        else:
            summed = each.new_zeros(len(self.weights), *each.shape[1:]).index_add_(
                0, torch.from_numpy(self.which), each
            )
        return summed.mT if flip else summed


def _stacked(matrices: Tensor) -> Tensor:
    return matrices if matrices.ndim == 3 else matrices[None]


class _Product(torch.autograd.Function):
    """The weights' gradient can't be differentiated again, and nothing needs that."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weights: Tensor, bias: Tensor | None, matrices: Matrices, back: bool) -> Tensor:
        ctx.matrices, ctx.back = matrices, back
        if ctx.needs_input_grad[1]:
            ctx.save_for_backward(x)
        out = multiply(_stacked(x), matrices.transposed if back else matrices.upright, matrices.which, bias)
        return out if x.ndim == 3 else out[0]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        matrices, for_x, for_weights, for_bias = ctx.matrices, None, None, None
        if ctx.needs_input_grad[0]:
            for_x = _Product.apply(gradient, matrices.weights, None, matrices, not ctx.back)
        if ctx.needs_input_grad[1] and not for_forces_only.get():
            if torch.is_grad_enabled():
                raise NotImplementedError("The CPU kernels have no second derivatives in the weights.")
            (x,) = ctx.saved_tensors
            for_weights = matrices.gradient(gradient, x) if ctx.back else matrices.gradient(x, gradient)
        if ctx.needs_input_grad[2] and not for_forces_only.get():
            for_bias = gradient.sum(0)
        return for_x, for_weights, for_bias, None, None


def multiply(a: Tensor, b: Tensor, which: np.ndarray, bias: Tensor | None = None) -> Tensor:
    """`a[k] @ b[which[k]] + bias` for `a` `[batch, rows, inner]`, `b` `[matrices, inner, columns]`."""
    batch, rows, inner = a.shape
    columns = b.shape[2]
    if columns % 16 or not inner:
        product = a @ b.index_select(0, torch.from_numpy(which))
        return product if bias is None else product + bias
    width = math.gcd(columns, TILE_BYTES // a.element_size())
    out = a.new_empty(batch, rows, columns)
    transposed = not a.is_contiguous() and a.mT.is_contiguous()
    numbers = (a.mT if transposed else a.contiguous()).detach().numpy().reshape(batch, -1)
    steps = (1, rows) if transposed else (inner, 1)
    right = as_vectors(b.contiguous(), width)
    arrays = as_vectors(out, width), right, right[0, 0, :0] if bias is None else as_vectors(bias, width), numbers
    _multiply(batch * -(-rows // TASK_ROWS), out.numel() * inner // 32, *arrays, *steps, which)
    return out


@Kernel
def _multiply(
    first: int,
    last: int,
    out: np.ndarray,
    b: np.ndarray,
    bias: np.ndarray,
    a: np.ndarray,
    row_step: int,
    inner_step: int,
    which: np.ndarray,
) -> None:
    batch, rows, blocks = out.shape
    for top in range(0, b.shape[1], DEPTH):
        bottom = min(top + DEPTH, b.shape[1])
        for task in range(first, last):
            k, start = task % batch, task // batch * TASK_ROWS
            for block in range(blocks):
                for tile in range(start, min(start + TASK_ROWS, rows), TILE_ROWS):
                    sums = registers(out, TILE_ROWS)
                    for inner in range(top, bottom):
                        right = load(b[np.uintp(which[k]), np.uintp(inner), np.uintp(block)])
                        for n in range(TILE_ROWS):
                            place = np.uintp(min(tile + n, rows - 1) * row_step + inner * inner_step)
                            store(sums[n], load(sums[n]) + a[np.uintp(k), place] * right)
                    for n in range(TILE_ROWS):
                        if tile + n < rows:
                            value = load(sums[n])
                            if top:
                                value += load(out[k, tile + n, block])
                            elif len(bias):
                                value += load(bias[block])
                            store(out[k, tile + n, block], value)
