"""MatGL's models: TensorNet, M3GNet, MEGNet and those that only MatGL's own forward pass computes."""

import platform
from collections.abc import Callable
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch

from mlipflow.data.elements import NUMBERS
from mlipflow.data.frame import Frame
from mlipflow.families.family import Family, TrainingJob
from mlipflow.models.device import DTYPES, device_name
from mlipflow.models.io import load_model, save_weights
from mlipflow.models.model import Model
from mlipflow.models.predictor import Predictor
from mlipflow.models.stock import StockNetwork
from mlipflow.training.record import History, Runtime
from mlipflow.training.training import Training

LIBRARIES = ("mlipflow", "matgl", "torch", "lightning", "numpy", "ase")


class MatglFamily(Family):
    @staticmethod
    def recognises(folder: Path) -> bool:
        return (folder / "model.json").is_file()

    def open(self, folder: Path) -> Model:
        model = self._load(folder, self.hardware.float_bits)
        model.network.freeze()
        return model

    def _load(self, folder: Path, bits: int) -> Model:
        """Where MatGL's forward pass fails on this device in float32, as on LUMI, go on in float64."""
        model = load_model(folder, DTYPES[bits], self.hardware.device)
        if bits == 32 and isinstance(model.network, StockNetwork):
            numbers, positions = np.full(2, NUMBERS[model.network.elements[0]]), np.array([[0, 0, 0], [1.5, 1.4, 1.6]])
            try:
                model.predict([Frame(numbers, positions, 3 * np.eye(3), np.ones(3, bool))])
            except RuntimeError:
                return self._load(folder, 64)
        return model

    def runtime(self, predictor: Predictor) -> Runtime:
        network = _ours(predictor).network
        return Runtime(
            device=device_name(network.device),
            float_bits=torch.finfo(network.dtype).bits,
            threads=torch.get_num_threads(),
            path=str(network.acceleration),
            path_notes=list(network.acceleration.notes),
            versions={name: version(name) for name in LIBRARIES} | {"python": platform.python_version()},
        )

    def has_references(self, predictor: Predictor) -> bool:
        return not _ours(predictor).network.per_atom

    def references(self, predictor: Predictor) -> np.ndarray:
        return _ours(predictor).references

    def save_with_references(self, predictor: Predictor, references: np.ndarray, folder: Path) -> None:
        save_weights(replace(_ours(predictor), references=references), folder)

    def start(self, job: TrainingJob) -> Model:
        bits = self.hardware.float_bits
        if not job.foundation:
            return _training(job).start_property_model(job.architecture, DTYPES[bits], self.hardware.device)
        foundation = replace(self._load(job.foundation, bits), about={"target": job.target.name})
        return _training(job).start(foundation, job.from_scratch, job.atom_energies)

    def train(
        self,
        model: Predictor,
        job: TrainingJob,
        folder: Path,
        checkpoint: Path,
        report: Callable[[History, float], None],
    ) -> tuple[History, Runtime]:
        history = _training(job).fit(_ours(model), checkpoint, report, job.epochs)
        save_weights(_ours(model), folder)
        return history, self.runtime(model)


def _training(job: TrainingJob) -> Training:
    return Training(job.train, job.val, job.recipe, job.seed, job.replay)


def _ours(predictor: Predictor) -> Model:
    assert isinstance(predictor, Model)
    return predictor
