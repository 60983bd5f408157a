"""Choosing how a network computes, by comparing one batch with plain PyTorch on the device itself."""

import os
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from mlipflow.data.elements import NUMBERS
from mlipflow.data.frame import Frame
from mlipflow.kernels.cpu.recording import capture_on_cpu
from mlipflow.kernels.plain import Kernels
from mlipflow.kernels.precision import check_products
from mlipflow.kernels.replay import Acceleration, Capture, capture_on_gpu
from mlipflow.models.graphs import Batch
from mlipflow.switches import PLAIN

if TYPE_CHECKING:
    from mlipflow.models.network import Network

TOLERANCE = {torch.float32: 3e-4, torch.float64: 1e-7}  # relative to each result's size; TF32 gives about 3e-3
_chosen: dict[Any, Acceleration] = {}


class Disagreement(Exception):
    pass


def checked_acceleration(network: "Network") -> Acceleration:
    """Networks of one architecture share the answer, within a process."""
    if network.device.type == "cuda" and network.dtype == torch.float32:
        check_products(network.device)
    if reason := os.environ.get(PLAIN):
        return Acceleration(notes=[f"Kernels and replayed graphs are not used: {PLAIN}={reason}"])
    shapes = tuple(weight.shape for weight in network.parameters())
    key = type(network), shapes, network.dtype, network.device, network.frozen
    if key not in _chosen:
        was_training = network.training
        try:
            _chosen[key] = _choose(network)
        finally:
            network.train(was_training).use(None)
            network.weights_changed()
    return _chosen[key]


def fastest_kernels(device: torch.device) -> Kernels:
    if device.type == "cpu":
        from mlipflow.kernels.cpu.kernels import CpuKernels

        return CpuKernels()
    from mlipflow.kernels.gpu import TritonKernels

    return TritonKernels()


def capture_for(network: "Network") -> Capture | None:
    """On a CPU, padding would cost training about as much as a replay saves."""
    if network.device.type == "cuda":
        return capture_on_gpu
    return capture_on_cpu if network.frozen else None


def _choose(network: "Network") -> Acceleration:
    chosen = Acceleration()
    expected = _results(network, chosen)
    try:
        kernels = fastest_kernels(network.device)
        _compare(_results(network, Acceleration(kernels)), expected)
        chosen.kernels = kernels
    except Exception as error:
        chosen.give_up("Compiled kernels are", error)
    if capture := capture_for(network):
        replaying = replace(chosen, capture=capture)
        try:
            _compare(_results(network, replaying), expected)
            return replaying  # without a capture, and with the reason, if that failed
        except Exception as error:
            chosen.give_up("Replayed graphs are", error)
    return chosen


def _results(network: "Network", acceleration: Acceleration) -> list[Tensor]:
    """The outputs for two small crystals and, unless the network is frozen, a gradient as in training."""
    network.use(acceleration)
    network.train(not network.frozen)
    graphs = [network.graph(frame) for frame in _crystals(network)]
    counts = len(graphs), sum(len(graph.types) for graph in graphs), len(graphs)
    weights = [weight for weight in network.parameters() if weight.requires_grad]

    @torch.enable_grad()
    def work(batch: Batch) -> list[Tensor]:
        outputs = network(batch, not network.per_atom)
        results = [each[:count] for each, count in zip(outputs, counts, strict=True) if each is not None]
        if weights:
            loss = torch.stack([each.square().sum() / each.detach().norm().clamp(min=1e-12) for each in results]).sum()
            results.append(torch.cat([g.flatten() for g in torch.autograd.grad(loss, weights, materialize_grads=True)]))
        return [each.detach() for each in results]

    replayed = network.replayed(work)
    for _ in range(2 if acceleration.capture else 0):  # captured on other numbers than it is replayed on
        replayed(network.pack(graphs[::-1]))
    return [each.to("cpu", copy=True) for each in replayed(network.pack(graphs))]


def _crystals(network: "Network") -> list[Frame]:
    """Rattled rock salt of the model's first and last elements, and a skewed cell of two atoms."""
    random, numbers = np.random.default_rng(0), np.array([NUMBERS[network.elements[k]] for k in (0, -1)])
    sites = np.indices((2, 2, 2)).reshape(3, -1).T
    cubic = Frame(numbers[sites.sum(1) % 2], 2.4 * sites + random.normal(0, 0.12, (8, 3)), 4.8 * np.eye(3), _PERIODIC)
    skewed = 3.3 * np.eye(3) + random.normal(0, 0.15, (3, 3))
    return [cubic, Frame(numbers, np.array([[0, 0, 0], [1.5, 1.4, 1.8]]), skewed, _PERIODIC)]


_PERIODIC = np.ones(3, bool)


def _compare(results: list[Tensor], expected: list[Tensor]) -> None:
    for got, wanted in zip(results, expected, strict=True):
        error, size = (got - wanted).norm(), wanted.norm()
        if size.isfinite() and not error <= TOLERANCE[wanted.dtype] * (size + 1e-2):
            raise Disagreement(f"a result differs from plain PyTorch's by {error / size:.1e} of its size")
