"""The device, the precision and the software that a step computes with."""

import gc
import platform
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import matgl
import numpy as np
import torch

from mlipflow.data.elements import NUMBERS
from mlipflow.data.frame import Frame
from mlipflow.models.device import DTYPES, choose_device, device_name, keep_freed_memory
from mlipflow.models.io import load_model
from mlipflow.models.model import Model
from mlipflow.models.stock import StockNetwork


@dataclass
class Runtime:
    device: torch.device
    bits: int

    @classmethod
    def start(cls, accelerator: str, bits: int) -> "Runtime":
        keep_freed_memory()
        gc.freeze()  # or the collector walks the imports' million objects again and again
        matgl.set_default_dtype("float", bits)  # for the constants that MatGL's own forward passes make
        return cls(choose_device(accelerator), bits)

    def load(self, folder: Path) -> Model:
        """Where MatGL's forward pass fails on this device in float32, as on LUMI, go on in float64."""
        model = load_model(folder, DTYPES[self.bits], self.device)
        if self.bits == 32 and isinstance(model.network, StockNetwork):
            try:
                try_out(model)
            except RuntimeError:
                self.bits = 64
                matgl.set_default_dtype("float", 64)
                return self.load(folder)
        return model

    def record(self) -> dict[str, Any]:
        versions = {name: version(name) for name in ("mlipflow", "matgl", "torch", "lightning", "numpy", "ase")}
        return {
            "device": device_name(self.device),
            "float_bits": self.bits,
            "threads": torch.get_num_threads(),
            "versions": versions | {"python": platform.python_version()},
        }


def try_out(model: Model) -> None:
    numbers = np.array([NUMBERS[model.network.elements[0]]] * 2)
    model.predict([Frame(numbers, np.array([[0, 0, 0], [1.5, 1.4, 1.6]]), 3 * np.eye(3), np.ones(3, bool))])
