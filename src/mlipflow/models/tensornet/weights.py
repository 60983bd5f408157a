"""A stock TensorNet's parameters, rearranged for the fast pass. All of it is differentiable."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear, pad

from mlipflow.kernels.plain import Kernels, Layer
from mlipflow.kernels.series import Curves, Series
from mlipflow.models.layers import chain


@dataclass
class Interaction:
    filters: Curves  # 3 × channels functions, rank by rank
    mix_before: Layer
    mix_after: Layer


@dataclass
class Weights:
    projections: Tensor  # [3, radial functions, channels]
    project: Layer
    own: Tensor  # [types, channels]; the embedding of a couple is one atom's `own` plus the other's `other`
    other: Tensor
    gates: Layer
    mix: Layer
    interactions: list[Interaction]
    readout: Layer

    @classmethod
    def of(cls, stock: Any, series: Series, radial: Tensor, kernels: Kernels) -> "Weights":
        """`radial` has the radial functions at the series' nodes, `[length, functions]`."""

        def mixing(layers: Iterable[Any]) -> Layer:
            return kernels.by_rank(torch.stack([layer.weight for layer in layers]).mT)

        def interaction(block: Any) -> Interaction:
            values = chain(_with_activations(block), kernels)(radial)
            by_rank = values.view(series.length, -1, 3).mT.flatten(1)
            mixes = list(block.linears_tensor)
            return Interaction(Curves(series, series.coefficients(by_rank)), mixing(mixes[:3]), mixing(mixes[3:]))

        embedding, width = stock.tensor_embedding, stock.units
        by_rank = embedding.distance_proj1, embedding.distance_proj2, embedding.distance_proj3
        projections = torch.stack([_padded(layer.weight, layer.bias[:, None]).T for layer in by_rank])
        return cls(
            projections=projections,
            project=kernels.by_rank(projections),
            own=linear(embedding.emb.weight, embedding.emb2.weight[:, :width], embedding.emb2.bias),
            other=linear(embedding.emb.weight, embedding.emb2.weight[:, width:]),
            gates=chain([embedding.init_norm, *_with_activations(embedding)], kernels),
            mix=mixing(embedding.linears_tensor),
            interactions=[interaction(block) for block in stock.layers],
            readout=chain([stock.out_norm, stock.linear, stock.final_layer.gated], kernels),
        )


def radial_curves(series: Series, radial: Tensor) -> Curves:
    """The radial functions and a constant, which stands for the projections' biases."""
    return Curves(series, series.coefficients(_padded(radial, torch.ones_like(radial[:, :1]))))


def padded_count(functions: int) -> int:
    """The length of `radial_curves`, which fills whole vector registers."""
    return next((count for count in (4, 8) if functions < count), 16 * (functions // 16 + 1))


def _padded(functions: Tensor, constant: Tensor) -> Tensor:
    count = functions.shape[1]
    return pad(torch.cat([functions, constant], 1), (0, padded_count(count) - count - 1))


def exact_filters(block: Any, radial: Tensor) -> Tensor:
    """An interaction's edge network before the cutoff, in the precision of `radial`."""
    for layer in block.linears_scalar:
        radial = block.act(linear(radial, layer.weight.to(radial.dtype), layer.bias.to(radial.dtype)))
    return radial


def _with_activations(block: Any) -> list[Any]:
    return [each for layer in block.linears_scalar for each in (layer, block.act)]
