"""Matrix products through oneDNN where torch has it: on AMD processors it is twice as fast as torch's default, MKL."""

import platform
from typing import Any

import torch
from torch import Tensor

ONEDNN = platform.machine() in ("x86_64", "AMD64") and hasattr(torch.ops.mkldnn, "_linear_pointwise")


class _Matmul(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor) -> Tensor:
        ctx.save_for_backward(a, b)
        if not a.is_contiguous() and b.shape[1] < a.shape[0]:
            # oneDNN copies a transposed left side, so put the smaller one there.
            return torch.ops.mkldnn._linear_pointwise(b.T, a, None, "none", [], "").T
        return torch.ops.mkldnn._linear_pointwise(a, b.T, None, "none", [], "")

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None]:
        a, b = ctx.saved_tensors
        # `needs_input_grad` doesn't know that the pass for forces wants no gradient of a weight; the engine does.
        for_a, for_b = (node and torch._C._will_engine_execute_node(node) for node, _ in ctx.next_functions)
        return matmul(grad, b.T) if for_a else None, matmul(a.T, grad) if for_b else None


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b`. oneDNN prepares a kernel for each new shape, so callers pad their rows with `padded`."""
    if ONEDNN and a.is_cpu and a.dtype == torch.float32 and a.numel() * b.shape[1] > 2_000_000:
        return _Matmul.apply(a, b if b.is_contiguous() or b.T.is_contiguous() else b.contiguous())
    return a @ b


def dense(layer: torch.nn.Linear, x: Tensor) -> Tensor:
    return matmul(x, layer.weight.T) + layer.bias


def padded(count: int) -> int:
    """Round up by at most an eighth, so that few shapes occur; a large count by less."""
    step = min(1 << max(count.bit_length() - 4, 0), 256)
    return -(-count // step) * step
