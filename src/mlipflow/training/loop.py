"""The Lightning loop: steps, validation, the best epoch, and checkpoints."""

import copy
import logging
import math
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import lightning
import numpy as np
import torch
from lightning.pytorch.plugins.environments import LightningEnvironment

from mlipflow.files import replacing
from mlipflow.models.lanes import in_lanes
from mlipflow.models.tensornet.radial import TooSharp
from mlipflow.training.batches import Examples, Part, Steps
from mlipflow.training.objective import learning_rate, loss_and_errors, make_optimizer
from mlipflow.training.recipes import Recipe

CHECKPOINT_SECONDS = 2.0  # at least this much training between two checkpoints
RECALIBRATE_STEPS = 50
ERRORS = ("energy", "forces", "stress")


@dataclass
class History:
    curve: list[dict[str, float]] = field(default_factory=list)  # epoch 0 is the starting model
    best_epoch: int = 0
    seconds: float = 0.0
    stopped: str = ""

    @property
    def epochs(self) -> int:
        return len(self.curve) - 1


class Fit(lightning.LightningModule):
    """Without validation data, the last epoch is the one kept."""

    def __init__(
        self, steps: Steps, val: Examples | None, recipe: Recipe, derivatives: bool, checkpoint: Path | None = None
    ) -> None:
        super().__init__()
        self.automatic_optimization = False  # a step may come in several parts
        self.network, self.steps, self.val = steps.train.network, steps, val
        self.recipe, self.derivatives, self.checkpoint = recipe, derivatives, checkpoint
        self.trainable = [p for p in self.network.parameters() if p.requires_grad]
        self.optimizer = make_optimizer(self.trainable, recipe)
        self.history = History()
        self.best: dict[str, Any] = {}
        self.report: Callable[[History, float], None] = lambda history, epochs_done: None

    def run(self, epochs: int | None = None) -> History:
        """Train, or go on from the checkpoint, and leave the best weights in the network."""
        self._clock = self._saved = time.perf_counter()
        device = self.network.device
        if self.checkpoint and self.checkpoint.exists():
            self._restore(self.checkpoint)
        else:
            self._end_epoch({})
        self.steps.epoch = self.history.epochs
        if (left := (self.recipe.epochs if epochs is None else epochs) - self.history.epochs) > 0:
            try:
                _trainer(left, device).fit(self, self.steps)
            except (FloatingPointError, TooSharp, torch.linalg.LinAlgError):
                self.history.stopped = (
                    f"Training diverged in epoch {self.history.epochs + 1}; the weights of epoch "
                    f"{self.history.best_epoch} were kept. Lower the learning rate, or look for wild labels."
                )
        self.network.to(device).load_state_dict(self.best)  # Lightning moves a model to the CPU when it is done
        self.network.weights_changed()
        return self.history

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self.optimizer

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return batch  # already there

    def on_train_epoch_start(self) -> None:
        torch.manual_seed(self.steps.seed * 1_000_003 + self.steps.epoch)  # for models with dropout
        self.network.train()
        self._sums: Any = 0

    def training_step(self, parts: list[Part], index: int) -> None:
        if index % RECALIBRATE_STEPS == 0:
            self.network.weights_changed()
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate(self.recipe, self.steps.epoch * len(self.steps) + index, len(self.steps))
        self.optimizer.zero_grad()
        # Added in the parts' order, so that the threads' timing can't change the rounding.
        for figures, gradients in in_lanes(self._learn, parts, lambda part: part.size, self.network.lanes):
            self._sums += figures
            for weight, gradient in zip(self.trainable, gradients, strict=True):
                if gradient is not None:
                    weight.grad = (
                        gradient.clone(memory_format=torch.contiguous_format)
                        if weight.grad is None
                        else weight.grad.add_(gradient)
                    )
        if self.recipe.clip:
            torch.nn.utils.clip_grad_norm_(self.trainable, self.recipe.clip, foreach=True)
        self.optimizer.step()
        self.report(self.history, self.steps.epoch + (index + 1) / len(self.steps))

    def _learn(self, part: Part) -> tuple[torch.Tensor, tuple[torch.Tensor, ...]]:
        figures = loss_and_errors(self.network, part, self.recipe, self.derivatives)
        return figures.detach(), torch.autograd.grad(figures[0], self.trainable, allow_unused=True)

    def on_train_epoch_end(self) -> None:
        self._end_epoch(_named("train", self._sums / len(self.steps)))
        self.steps.epoch += 1
        if self.checkpoint and time.perf_counter() - self._saved > CHECKPOINT_SECONDS:
            self._save(self.checkpoint)

    def _end_epoch(self, row: dict[str, float]) -> None:
        history = self.history
        if self.val:
            row |= _named("val", validate(self.val, self.recipe, self.derivatives))
        if history.curve and not all(map(math.isfinite, row.values())):
            raise FloatingPointError
        history.curve.append(row)
        if not self.val or not self.best or row["val_loss"] < history.curve[history.best_epoch]["val_loss"]:
            history.best_epoch, self.best = history.epochs, copy.deepcopy(self.network.state_dict())
        now = time.perf_counter()
        history.seconds, self._clock = history.seconds + now - self._clock, now

    def _save(self, path: Path) -> None:
        state = {"network": self.network.state_dict(), "optimizer": self.optimizer.state_dict()}
        with replacing(path) as temporary:
            torch.save(state | {"best": self.best, "history": vars(self.history)}, temporary)
        self._saved = time.perf_counter()

    def _restore(self, path: Path) -> None:
        state = torch.load(path, map_location=self.network.device, weights_only=True)
        self.network.load_state_dict(state["network"])
        self.optimizer.load_state_dict(state["optimizer"])
        self.best, self.history = state["best"], History(**state["history"])


def validate(examples: Examples, recipe: Recipe, derivatives: bool) -> torch.Tensor:
    """The loss, then the mean absolute errors."""
    network = examples.network.eval()
    network.weights_changed()
    score = torch.no_grad()(lambda part: loss_and_errors(network, part, recipe, derivatives))
    parts = examples.parts(np.arange(len(examples)))
    return torch.stack(list(in_lanes(score, parts, lambda part: part.size, network.lanes))).sum(0)


def _named(prefix: str, values: torch.Tensor) -> dict[str, float]:
    return {f"{prefix}_{name}": value for name, value in zip(("loss", *ERRORS), values.tolist(), strict=False)}


def _trainer(epochs: int, device: torch.device) -> lightning.Trainer:
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module="lightning")
    return lightning.Trainer(
        accelerator=device.type,
        devices=1,
        max_epochs=epochs,
        barebones=True,
        plugins=[LightningEnvironment()],  # inside a Slurm job Lightning would take over signals and requeueing
    )
