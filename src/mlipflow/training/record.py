"""What is kept of a training run. Nothing here imports torch."""

from dataclasses import dataclass, field

from mlipflow.records import Record
from mlipflow.training.recipes import Recipe


@dataclass
class History:
    curve: list[dict[str, float]] = field(default_factory=list)  # epoch 0 is the starting model
    best_epoch: int = 0
    seconds: float = 0.0
    stopped: str = ""

    @property
    def epochs(self) -> int:
        return len(self.curve) - 1


class Runtime(Record):
    """The device, the precision and the software that computed."""

    device: str
    float_bits: int
    threads: int
    path: str  # the kernels, and whether graphs were replayed
    path_notes: list[str]  # why nothing faster was used
    versions: dict[str, str]


class Trained(Record):
    """Its fields are keys of a case in `results.json`."""

    steps: int
    train_seconds: float
    epochs: int
    best_epoch: int
    stopped: str
    curve: list[dict[str, float]]
    recipe: Recipe
    elements: list[str]
    undetermined_references: bool
    runtime: Runtime
