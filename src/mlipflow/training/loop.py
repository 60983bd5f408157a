"""The Lightning loop: steps, validation, the best epoch, and checkpoints."""

import logging
import math
import time
import warnings
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import lightning
import torch
from lightning.pytorch.plugins.environments import LightningEnvironment

from mlipflow.files import is_damaged_archive, replacing
from mlipflow.kernels.series import TooSharp
from mlipflow.training.batches import Epochs, Examples, micro_batches
from mlipflow.training.learner import Learner, Validator
from mlipflow.training.objective import learning_rate
from mlipflow.training.recipes import Recipe
from mlipflow.training.record import History

CHECKPOINT_SECONDS = 2.0  # at least this much training between two checkpoints
RECALIBRATE_STEPS = 50
ERRORS = ("energy", "forces", "stress")


class Fit(lightning.LightningModule):
    """Without validation data, the last epoch is the one kept.

    Lightning is told nothing of the network or its device. It would move the weights, and free memory of the GPU's
    libraries that other cases' graphs still use.
    """

    def __init__(
        self, batches: Epochs, val: Examples | None, recipe: Recipe, derivatives: bool, checkpoint: Path | None = None
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.batches, self.recipe, self.checkpoint = batches, recipe, checkpoint
        self.learner = Learner(batches.train.network, recipe, derivatives)
        self.validator = Validator(val, recipe, derivatives) if val else None
        self.history = History()
        self.best: dict[str, Any] = {}
        self.report: Callable[[History, float], None] = lambda history, epochs_done: None

    def run(self, epochs: int | None = None) -> History:
        """Train, or go on from the checkpoint, and leave the best weights in the network."""
        self._clock = self._saved = time.perf_counter()
        if not (self.checkpoint and self._restore(self.checkpoint)):
            self._end_epoch({})
        if (left := (self.recipe.epochs if epochs is None else epochs) - self.history.epochs) > 0:
            try:
                _trainer(left).fit(self, range(self.batches.steps))
            except (FloatingPointError, TooSharp, torch.linalg.LinAlgError):
                self.history.stopped = (
                    f"Training diverged in epoch {self.history.epochs + 1}; the weights of epoch "
                    f"{self.history.best_epoch} were kept. Lower the learning rate, or look for wild labels."
                )
        self.learner.network.load_state_dict(self.best)
        self.learner.network.weights_changed()
        return self.history

    def configure_optimizers(self) -> None:
        """The optimiser is inside the replayed graph."""

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return batch  # a step's number

    def on_train_epoch_start(self) -> None:
        epoch = self.history.epochs
        torch.manual_seed(self.batches.seed * 1_000_003 + epoch)  # for models with dropout
        self.learner.network.train()
        self._samples = self.batches.samples(epoch)

    def training_step(self, index: int) -> None:
        network, steps = self.learner.network, self.batches.steps
        if index and index % RECALIBRATE_STEPS == 0:
            network.weights_changed()
        number = self.history.epochs * steps + index
        self.learner.step(
            micro_batches(network, next(self._samples)), number, learning_rate(self.recipe, number, steps)
        )
        self.report(self.history, self.history.epochs + (index + 1) / steps)

    def on_train_epoch_end(self) -> None:
        self._end_epoch(_named("train", [total / self.batches.steps for total in self.learner.take_sums()]))
        if self.checkpoint and time.perf_counter() - self._saved > CHECKPOINT_SECONDS:
            self._save(self.checkpoint)

    def _end_epoch(self, row: dict[str, float]) -> None:
        history, network = self.history, self.learner.network
        network.weights_changed()
        if self.validator:
            row |= _named("val", self.validator())
        if history.curve and not all(map(math.isfinite, row.values())):
            raise FloatingPointError
        history.curve.append(row)
        if not self.validator or not self.best or row["val_loss"] < history.curve[history.best_epoch]["val_loss"]:
            history.best_epoch = history.epochs
            self.best = {name: tensor.clone() for name, tensor in network.state_dict().items()}
        now = time.perf_counter()
        history.seconds, self._clock = history.seconds + now - self._clock, now

    def _save(self, path: Path) -> None:
        state = {"network": self.learner.network.state_dict(), "optimizer": self.learner.optimizer.state()}
        with replacing(path) as temporary:
            torch.save(state | {"best": self.best, "history": vars(self.history)}, temporary)
        self._saved = time.perf_counter()

    def _restore(self, path: Path) -> bool:
        """False if there is no whole checkpoint. A full disk or a lost node can leave a damaged one."""
        network = self.learner.network
        if not path.exists() or not zipfile.is_zipfile(path) or is_damaged_archive(path):
            return False
        state = torch.load(path, map_location=network.device, weights_only=True)
        network.load_state_dict(state["network"])
        network.weights_changed()
        self.learner.optimizer.restore(state["optimizer"])
        self.best, self.history = state["best"], History(**state["history"])
        return True


def _named(prefix: str, values: list[float]) -> dict[str, float]:
    return {f"{prefix}_{name}": value for name, value in zip(("loss", *ERRORS), values, strict=False)}


def _trainer(epochs: int) -> lightning.Trainer:
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module="lightning")
    return lightning.Trainer(
        accelerator="cpu",
        devices=1,
        max_epochs=epochs,
        barebones=True,
        plugins=[LightningEnvironment()],  # inside a Slurm job Lightning would take over signals and requeueing
    )
