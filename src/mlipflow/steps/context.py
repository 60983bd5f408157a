"""What the steps that run together share, and what they name their inputs by."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from mlipflow.data.dataset import Dataset
from mlipflow.data.sets import Pool, Sets
from mlipflow.files import as_hashed, hash_value
from mlipflow.models.folder import model_digest, model_files
from mlipflow.records import Record, Stored

if TYPE_CHECKING:
    from mlipflow.families.family import Family
    from mlipflow.models.predictor import Predictor

MODEL_LIBRARIES = ("torch", "matgl", "numba", "vesin")


class Device(Record):
    accelerator: Literal["auto", "cpu", "gpu"]
    float_bits: Literal[32, 64]


class Frames(Stored):
    """Some of a study's frames. `path` is the pool's, and the digest is of just these frames."""

    split: str | None = None  # without one, they are the whole pool
    name: str = ""
    fraction: float = 1.0
    seed: int = 0

    def load(self) -> Dataset:
        if self.split is None:
            return Pool.open(Path(self.path)).data
        sets = Sets.open(Path(self.path), Path(self.split))
        return sets.data.take(sets.indices(self.name, self.fraction, self.seed))

    def groups(self) -> np.ndarray:
        sets = Sets.open(Path(self.path), Path(self.split or ""))
        return sets.groups[sets.indices(self.name, self.fraction, self.seed)]


class SplitData(Record):
    pool: Stored
    split: Stored

    def open(self) -> Sets:
        return Sets.open(Path(self.pool.path), Path(self.split.path))

    def frames(self, name: str, counting: str, fraction: float = 1.0, seed: int = 0) -> Frames:
        """A set, of which the `geometry` counts, the `content` with its labels, or that and its `groups`."""
        sets = self.open()
        indices = sets.indices(name, fraction, seed)
        digest = sets.data.digest(indices, "geometry" if counting == "geometry" else "content")
        if counting == "groups":
            digest = hash_value([digest, sets.groups[indices].tolist()])
        return Frames(
            path=self.pool.path, digest=digest, split=self.split.path, name=name, fraction=fraction, seed=seed
        )


def unchanged(model: Stored) -> AbstractContextManager[None]:
    """For a block that reads a model's folder, which may be the user's."""
    folder = Path(model.path)
    return as_hashed(model_files(folder), lambda: model_digest(folder) == model.digest, model.path)


@dataclass
class Context:
    report: Callable[..., None] = lambda *_: None  # as `Reporter`
    threads: int | None = None
    has_gpu: bool = False  # one is paid for, so `auto` must not fall back to the CPU
    _opened: dict[tuple[str, Device], "Predictor"] = field(default_factory=dict)

    def family(self, model: Stored | None, device: Device) -> "Family":
        from mlipflow.families import family_of
        from mlipflow.models.device import Hardware, set_up_thread

        accelerator = "gpu" if self.has_gpu and device.accelerator == "auto" else device.accelerator
        hardware = Hardware(set_up_thread(accelerator, self.threads), device.float_bits)
        return family_of(Path(model.path) if model else None, hardware)

    def predictor(self, model: Stored, device: Device) -> "Predictor":
        if (model.digest, device) not in self._opened:
            with unchanged(model):
                self._opened[model.digest, device] = self.family(model, device).open(Path(model.path))
        return self._opened[model.digest, device]
