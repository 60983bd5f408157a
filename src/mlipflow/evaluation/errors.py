"""Mean absolute and root mean square errors. Every error that mlipflow reports comes from here."""

from typing import Any

import numpy as np

from mlipflow.data.dataset import Dataset
from mlipflow.data.predictions import Predictions
from mlipflow.evaluation.intervals import Sums, interval
from mlipflow.records import Record
from mlipflow.targets import POTENTIAL, Metric, Target, rmse_key


class Scores(Record):
    """The errors on one set, each under the key of its metric, with None where no label exists."""

    mae: dict[str, float | None]
    rmse: dict[str, float | None]
    intervals: dict[str, list[float] | None]  # 95%, of the mean absolute errors
    n_structures: int
    n_groups: int

    def flat(self) -> dict[str, Any]:
        """As `results.json` and `evaluate` give them."""
        squares = {rmse_key(key): value for key, value in self.rmse.items()}
        return self.mae | squares | self.model_dump(exclude={"mae", "rmse"})


class CaseScores(Record):
    sets: dict[str, Scores]
    force_slope: float | None  # on the test set


def paired(data: Dataset, predicted: Predictions, metric: Metric) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each labelled number, its prediction and its structure. Energies are per atom; stress has nine components."""
    label, value = (getattr(each, metric.label) for each in (Predictions.labels_of(data), predicted))
    if metric.label == "energy":
        label, value = label / data.natoms, value / data.natoms
    owner = data.owner if metric.label == "forces" else np.arange(len(data))
    known = ~np.isnan(label)
    return label[known], value[known], np.broadcast_to(owner.reshape(-1, *[1] * (label.ndim - 1)), label.shape)[known]


def error_sums(data: Dataset, predicted: Predictions, metric: Metric, power: int = 1) -> Sums:
    """The absolute errors of each structure, in the metric's unit, or a power of them."""
    label, value, owner = paired(data, predicted, metric)
    total = np.bincount(owner, (np.abs(value - label) * metric.factor) ** power, len(data))
    return Sums(total, np.bincount(owner, minlength=len(data)))


def score(data: Dataset, predicted: Predictions, groups: np.ndarray, target: Target) -> Scores:
    sums = {key: error_sums(data, predicted, metric).by(groups) for key, metric in target.metrics.items()}
    squares = {key: error_sums(data, predicted, metric, 2).mean() for key, metric in target.metrics.items()}
    return Scores(
        mae={key: each.mean() for key, each in sums.items()},
        rmse={key: each and each**0.5 for key, each in squares.items()},
        intervals={key: interval(each) for key, each in sums.items()},
        n_structures=len(data),
        n_groups=len(np.unique(groups)),
    )


def force_slope(data: Dataset, predicted: Predictions) -> float | None:
    """The slope of predicted against labelled forces; below 1, the model is soft."""
    label, value, _ = paired(data, predicted, POTENTIAL.metrics["force_mae_mev_a"])
    slope = label @ value / (label @ label) if label @ label > 1e-4 * len(label) else np.nan
    return float(slope) if np.isfinite(slope) else None
