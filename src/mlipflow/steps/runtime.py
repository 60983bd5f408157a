"""The device, the precision and the software that a step computes with."""

import atexit
import gc
import platform
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mlipflow.data.elements import NUMBERS
from mlipflow.data.frame import Frame
from mlipflow.kernels.precision import forbid_tf32
from mlipflow.models.device import DTYPES, choose_device, device_name, keep_freed_memory
from mlipflow.models.io import load_model
from mlipflow.models.model import Model
from mlipflow.models.stock import StockNetwork


@dataclass
class Runtime:
    device: torch.device
    bits: int

    @classmethod
    def start(cls, accelerator: str, bits: int, threads: int | None = None) -> "Runtime":
        """For the calling thread, which gets a stream of its own so that steps on one GPU overlap."""
        _set_up_process()
        if threads:
            torch.get_num_threads()  # a thread's first call would reset its number
            torch.set_num_threads(threads)
        device = choose_device(accelerator)
        if device.type == "cuda":
            torch.cuda.set_stream(torch.cuda.Stream())
        return cls(device, bits)

    def load(self, folder: Path, frozen: bool = False) -> Model:
        """Where MatGL's forward pass fails on this device in float32, as on LUMI, go on in float64."""
        model = load_model(folder, DTYPES[self.bits], self.device)
        if frozen:
            model.network.freeze()
        if self.bits == 32 and isinstance(model.network, StockNetwork):
            try:
                try_out(model)
            except RuntimeError:
                self.bits = 64
                return self.load(folder, frozen)
        return model

    def record(self, model: Model | None = None) -> dict[str, Any]:
        versions = {name: version(name) for name in ("mlipflow", "matgl", "torch", "lightning", "numpy", "ase")}
        acceleration = model.network.acceleration if model else None
        return {
            "device": device_name(self.device),
            "float_bits": self.bits,
            "threads": torch.get_num_threads(),
            "path": str(acceleration) if acceleration else None,
            "path_notes": list(acceleration.notes) if acceleration else [],
            "versions": versions | {"python": platform.python_version()},
        }


@cache
def _set_up_process() -> None:
    keep_freed_memory()
    forbid_tf32()
    gc.freeze()  # or the collector walks the imports' million objects again and again
    atexit.register(gc.unfreeze)  # or Triton reports its objects as leaks


def try_out(model: Model) -> None:
    numbers = np.array([NUMBERS[model.network.elements[0]]] * 2)
    model.predict([Frame(numbers, np.array([[0, 0, 0], [1.5, 1.4, 1.6]]), 3 * np.eye(3), np.ones(3, bool))])
