"""The operations' derivatives, written once for all their forms.

Training on forces differentiates twice. Each operation's derivative is again one of these operations, so that works.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from mlipflow.kernels.links import Links
from mlipflow.kernels.programs import Program

if TYPE_CHECKING:
    from mlipflow.kernels.plain import Kernels

Map = Callable[..., tuple[Tensor, ...]]
# Inside a custom backward, torch doesn't say which gradients are wanted this time.
for_forces_only: ContextVar[bool] = ContextVar("for_forces_only", default=False)


@contextmanager
def forces_only() -> Iterator[None]:
    """Within it, a backward pass may leave out the gradients of weights."""
    token = for_forces_only.set(True)
    try:
        yield
    finally:
        for_forces_only.reset(token)


class Send(torch.autograd.Function):
    """`Kernels.send` and `Kernels.overlap` are gradients of one trilinear form, so each gives the other's."""

    @staticmethod
    def forward(ctx: Any, filters: Tensor, x: Tensor, pairs: Links, kernels: "Kernels") -> Tensor:
        ctx.save_for_backward(filters, x)
        ctx.rest = pairs, kernels
        return kernels.send(filters.contiguous(), x.contiguous(), pairs)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        filters, x = ctx.saved_tensors
        return Overlap.apply(gradient, x, *ctx.rest), Send.apply(filters, gradient, *ctx.rest), None, None


class Overlap(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, pairs: Links, kernels: "Kernels") -> Tensor:
        ctx.save_for_backward(a, b)
        ctx.rest = pairs, kernels
        return kernels.overlap(a.contiguous(), b.contiguous(), pairs)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        a, b = ctx.saved_tensors
        return Send.apply(gradient, b, *ctx.rest), Send.apply(gradient, a, *ctx.rest), None, None


class Compiled(torch.autograd.Function):
    """A formula's program. `run(program, inputs, outputs)` fills the outputs; all are `[components, ...]`."""

    @staticmethod
    def forward(
        ctx: Any, run: Callable[[Program, Sequence[Tensor], Sequence[Tensor]], None], program: Program, *inputs: Tensor
    ) -> tuple[Tensor, ...]:
        ctx.save_for_backward(*inputs)
        ctx.run, ctx.program = run, program
        outputs = tuple(inputs[0].new_empty(count, *inputs[0].shape[1:]) for count in program.outputs)
        run(program, [each.contiguous() for each in inputs], outputs)
        return outputs

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *Compiled.apply(ctx.run, ctx.program.backward, *ctx.saved_tensors, *gradients)


class LinearMap(torch.autograd.Function):
    """A linear function of tensors, given with its transpose."""

    @staticmethod
    def forward(ctx: Any, function: Map, transpose: Map, *inputs: Tensor) -> tuple[Tensor, ...]:
        ctx.reverse = transpose, function
        return function(*(each.contiguous() for each in inputs))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *LinearMap.apply(*ctx.reverse, *gradients)


class OfGeometry(torch.autograd.Function):
    """A function of the geometry alone, given with its Jacobian and that one's transpose.

    The Jacobian counts as constant, which is right for anything but a second derivative in the geometry.
    """

    @staticmethod
    def forward(ctx: Any, geometry: Tensor, values: Map, jacobian: Map, transpose: Map) -> tuple[Tensor, ...]:
        ctx.reverse = transpose, jacobian
        return values()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return *LinearMap.apply(*ctx.reverse, *gradients), None, None, None


class FirstOrder(torch.autograd.Function):
    """The identity, but an error to differentiate twice: what follows it would give a wrong second derivative."""

    @staticmethod
    def forward(ctx: Any, geometry: Tensor) -> Tensor:
        ctx.save_for_backward(geometry)
        return geometry.view_as(geometry)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return gradient + _Refusal.apply(*ctx.saved_tensors) if torch.is_grad_enabled() else gradient


class _Refusal(torch.autograd.Function):
    """Zero. Its backward runs only if a gradient with respect to the geometry is asked for."""

    @staticmethod
    def forward(ctx: Any, geometry: Tensor) -> Tensor:
        return geometry.new_zeros(())

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        raise NotImplementedError(
            "The fast TensorNet has no second derivatives in the positions. For a Hessian, take finite differences "
            "of the forces, or open the model with MatGL."
        )
