"""`Family`: all that a study knows of how its models are opened, trained and saved."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mlipflow.data.dataset import Dataset
from mlipflow.models.device import Hardware
from mlipflow.models.predictor import Predictor
from mlipflow.targets import Target
from mlipflow.training.recipes import Recipe
from mlipflow.training.record import History, Runtime


@dataclass
class TrainingJob:
    """All that a case may learn from: no other label reaches a family."""

    target: Target
    foundation: Path | None
    architecture: str  # "foundation", or one that the family builds
    from_scratch: bool
    train: Dataset
    val: Dataset | None
    replay: Dataset | None
    atom_energies: dict[str, float]
    recipe: Recipe
    seed: int
    epochs: int | None  # to stop after, if not at the schedule's end


class Family(ABC):
    def __init__(self, hardware: Hardware) -> None:
        self.hardware = hardware

    @staticmethod
    @abstractmethod
    def recognises(folder: Path) -> bool: ...

    @abstractmethod
    def open(self, folder: Path) -> Predictor:
        """With fixed weights."""

    @abstractmethod
    def runtime(self, predictor: Predictor) -> Runtime:
        """What computes for a predictor that `open` gave."""

    @abstractmethod
    def has_references(self, predictor: Predictor) -> bool:
        """Whether its energy is a sum over atoms with a reference for each element, as a foundation's must be."""

    @abstractmethod
    def references(self, predictor: Predictor) -> np.ndarray:
        """Its element references, in eV by atomic number."""

    @abstractmethod
    def save_with_references(self, predictor: Predictor, references: np.ndarray, folder: Path) -> None:
        """In the family's own format."""

    @abstractmethod
    def start(self, job: TrainingJob) -> Predictor:
        """The model that training begins with. It has read all that it needs of the foundation's folder."""

    @abstractmethod
    def train(
        self,
        model: Predictor,
        job: TrainingJob,
        folder: Path,
        checkpoint: Path,
        report: Callable[[History, float], None],
    ) -> tuple[History, Runtime]:
        """Train what `start` gave and save the best to `folder`, going on from `checkpoint` if there is one."""
