"""What a model was trained or chosen on, in a form that knows those structures again but doesn't give them away."""

from dataclasses import dataclass, field

import numpy as np

from mlipflow.data.dataset import Dataset
from mlipflow.data.fingerprints import fingerprints


@dataclass(frozen=True)
class Seen:
    """Twins are found with numba, which is imported only then."""

    fingerprints: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))
    sketches: np.ndarray | None = None  # of `twins.SKETCH`; a model of the first release has none

    @classmethod
    def of(cls, data: Dataset) -> "Seen":
        from mlipflow.data.twins import Likeness

        return cls(np.unique(fingerprints(data)), Likeness.of(data).sketches)

    def __add__(self, other: "Seen") -> "Seen":
        sketches = [each.sketches for each in (self, other) if each.sketches is not None]
        return Seen(np.union1d(self.fingerprints, other.fingerprints), np.concatenate(sketches) if sketches else None)

    def among(self, data: Dataset) -> np.ndarray:
        """Which of these structures were seen, themselves or as a twin."""
        seen = np.isin(fingerprints(data), self.fingerprints)
        if self.sketches is None:
            return seen
        from mlipflow.data.twins import Likeness, compositions

        if len(alike := np.flatnonzero(np.isin(compositions(data), self.sketches["composition"]))):
            seen[alike] |= Likeness.of(data.take(alike)).known_from(self.sketches)
        return seen
