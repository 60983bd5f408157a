"""A CPU's counterpart of a GPU's graph: the calls that a function makes, repeated on the same memory.

For a small structure, Python and autograd cost more than the arithmetic does.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from mlipflow.kernels.cpu.launch import recorded_calls

R = TypeVar("R")
_READS_BACK = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_WRITE_TO_OUT = {"add", "addmm", "bmm", "div", "index_select", "mm", "mul", "sigmoid"}  # the common ones; saves a copy


def capture_on_cpu(work: Callable[[], R]) -> tuple[R, Callable[[], None]]:
    calls: list[Callable[[], Any]] = []
    token = recorded_calls.set(calls)
    try:
        with _Recorder(calls):
            outputs = work()
    finally:
        recorded_calls.reset(token)

    def replay() -> None:
        with torch.inference_mode():
            for call in calls:
                call()

    return outputs, replay


class _Recorder(TorchDispatchMode):
    def __init__(self, calls: list[Callable[[], Any]]) -> None:
        super().__init__()
        self.calls = calls

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if _READS_BACK.intersection(operation.tags):
            raise RuntimeError(f"{operation} depends on values, and can't be replayed")
        result = operation(*args, **(kwargs := kwargs or {}))
        name = operation.overloadpacket.__name__
        if operation.is_view or name == "_unsafe_view" or "empty" in name or torch.Tag.inplace_view in operation.tags:
            return result  # nothing is computed
        inputs, options = _aliases(args), {key: _aliases(value) for key, value in kwargs.items()}
        results = _aliases([result] if isinstance(result, Tensor) else result)
        if name.endswith("_") or "out" in kwargs:
            call = partial(operation, *inputs, **options)
        elif name in _WRITE_TO_OUT:
            call = partial(getattr(torch, name), *inputs, **options, out=results[0])
        elif name in ("clone", "_to_copy"):
            call = partial(results[0].copy_, inputs[0])
        elif name in ("zeros", "new_zeros"):
            call = results[0].zero_
        else:
            call = partial(_refill, results, partial(operation, *inputs, **options))
        self.calls.append(call)
        return result


def _aliases(value: Any) -> Any:
    """The same memory, outside autograd and safe from later changes of shape."""
    if isinstance(value, list | tuple):
        return [_aliases(each) for each in value]
    return value.detach() if isinstance(value, Tensor) else value


def _refill(results: list[Tensor | None], call: Callable[[], Any]) -> None:
    values = call()
    for result, value in zip(results, [values] if isinstance(values, Tensor) else values, strict=True):
        if result is not None:
            result.copy_(value)
