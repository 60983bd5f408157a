"""MatGL's dense layers as functions whose matrix products are a `Kernels`' own."""

from collections.abc import Iterable
from typing import Any

from matgl.layers import MLP, GatedMLP
from torch import Tensor, nn

from mlipflow.kernels.plain import Kernels, Layer


def as_function(module: Any, kernels: Kernels) -> Layer:
    """It reads the weights as they are now, so it must be made again once they change."""
    if isinstance(module, nn.Linear):
        return kernels.linear(module.weight.T, module.bias)
    if isinstance(module, GatedMLP):
        values, gates = chain(module.layers, kernels), chain(module.gates, kernels)
        return lambda x: values(x) * gates(x)
    return chain(module.layers, kernels) if isinstance(module, MLP) else module.forward


def chain(modules: Iterable[Any], kernels: Kernels) -> Layer:
    functions = [as_function(module, kernels) for module in modules]

    def through_all(x: Tensor) -> Tensor:
        for function in functions:
            x = function(x)
        return x

    return through_all
