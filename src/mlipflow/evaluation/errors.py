"""Mean absolute errors. Every error that mlipflow reports comes from here."""

from typing import Any, NamedTuple

import numpy as np

from mlipflow import units
from mlipflow.data.dataset import Dataset
from mlipflow.data.predictions import Predictions
from mlipflow.evaluation.intervals import Sums, interval


class Metric(NamedTuple):
    label: str
    title: str
    unit: str
    factor: float  # from ASE's units

    @property
    def heading(self) -> str:
        return f"{self.title} ({self.unit})"


POTENTIAL = {
    "energy_mae_mev_atom": Metric("energy", "Energy", "meV/atom", 1e3),
    "force_mae_mev_a": Metric("forces", "Force", "meV/Å", 1e3),
    "stress_mae_gpa": Metric("stress", "Stress", "GPa", 1 / units.GPA),
}
FORMATION = {"mae_ev_atom": Metric("energy", "Formation energy", "eV/atom", 1.0)}


def metrics(formation: bool) -> dict[str, Metric]:
    return FORMATION if formation else POTENTIAL


def paired(data: Dataset, predicted: Predictions, metric: Metric) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each labelled number, its prediction and its structure. Energies are per atom; stress has nine components."""
    label, value = (getattr(side, metric.label) for side in (Predictions.labels_of(data), predicted))
    if metric.label == "energy":
        label, value = label / data.natoms, value / data.natoms
    owner = data.owner if metric.label == "forces" else np.arange(len(data))
    known = ~np.isnan(label)
    return label[known], value[known], np.broadcast_to(owner.reshape(-1, *[1] * (label.ndim - 1)), label.shape)[known]


def error_sums(data: Dataset, predicted: Predictions, metric: Metric) -> Sums:
    """The absolute errors of each structure, in the metric's unit."""
    label, value, owner = paired(data, predicted, metric)
    total = np.bincount(owner, np.abs(value - label) * metric.factor, len(data))
    return Sums(total, np.bincount(owner, minlength=len(data)))


def score(data: Dataset, predicted: Predictions, groups: np.ndarray, formation: bool) -> dict[str, Any]:
    """The errors under their keys, with None where no label exists, and their 95% intervals."""
    sums = {key: error_sums(data, predicted, metric).by(groups) for key, metric in metrics(formation).items()}
    return {key: each.mean() for key, each in sums.items()} | {
        "intervals": {key: interval(each) for key, each in sums.items()},
        "n_structures": len(data),
        "n_groups": len(np.unique(groups)),
    }


def force_slope(data: Dataset, predicted: Predictions) -> float | None:
    """The slope of predicted against labelled forces; below 1, the model is soft."""
    label, value, _ = paired(data, predicted, POTENTIAL["force_mae_mev_a"])
    slope = label @ value / (label @ label) if label @ label > 1e-4 * len(label) else np.nan
    return float(slope) if np.isfinite(slope) else None
