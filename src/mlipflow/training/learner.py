"""A training step and a validation pass, each of which is one replayed graph on a GPU."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from mlipflow.kernels.replay import wait_for
from mlipflow.models.network import Network
from mlipflow.training.batches import Examples, MicroBatch
from mlipflow.training.objective import loss_and_errors
from mlipflow.training.optimizer import Optimizer
from mlipflow.training.recipes import Recipe


@dataclass
class StepInputs:
    """All that one graph reads from the host. A step is several only if it doesn't fit in memory."""

    micro_batch: MicroBatch
    rates: Tensor
    first: bool
    last: bool


class Learner:
    def __init__(self, network: Network, recipe: Recipe, derivatives: bool) -> None:
        self.network, self.recipe, self.derivatives = network, recipe, derivatives
        self.optimizer = Optimizer(
            [each for each in network.parameters() if each.requires_grad], recipe, network.kernels
        )
        network.forget()  # the weights have moved
        self._gradient = torch.zeros_like(self.optimizer.vector)
        self._sums = self._gradient.new_zeros(4 if derivatives else 2)
        self._replayed = network.replayed(self._learn)

    def step(self, micro_batches: Iterator[MicroBatch], number: int, lr: float) -> None:
        """It returns once the device has been given its work."""
        rates, micro_batch, first = self.optimizer.rates(number, lr), next(micro_batches, None), True
        while micro_batch is not None:
            following = next(micro_batches, None)
            self._replayed(StepInputs(micro_batch, rates, first, last=following is None))
            micro_batch, first = following, False
        self.optimizer.after(number)

    def _learn(self, inputs: StepInputs) -> None:
        with torch.enable_grad():
            figures = loss_and_errors(self.network, inputs.micro_batch, self.recipe, self.derivatives)
            gradients = torch.autograd.grad(figures[0], self.optimizer.weights, materialize_grads=True)
        self._sums += figures.detach()
        pieces = [gradient.flatten() for gradient in gradients]
        if inputs.first:
            torch.cat([piece.detach() for piece in pieces], out=self._gradient)
        else:
            self._gradient += torch.cat(pieces)
        if inputs.last:
            self.optimizer.update(self._gradient, inputs.rates)

    def take_sums(self) -> list[float]:
        """The loss and the errors, added up over the steps since the last call."""
        wait_for(self.network.device)
        sums = self._sums.tolist()
        self._sums.zero_()
        return sums


class Validator:
    def __init__(self, examples: Examples, recipe: Recipe, derivatives: bool) -> None:
        self.examples, network = examples, examples.network
        score = partial(loss_and_errors, network, recipe=recipe, derivatives=derivatives)
        self._replayed = network.replayed(torch.no_grad()(score))

    def __call__(self) -> list[float]:
        """The loss, then the mean absolute errors."""
        network = self.examples.network.eval()
        figures = [
            self._replayed(micro_batch).clone()
            for micro_batch in self.examples.micro_batches(np.arange(len(self.examples)))
        ]
        wait_for(network.device)
        return torch.stack(figures).sum(0).tolist()
