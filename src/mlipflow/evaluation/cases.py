"""Scoring a case from its stored predictions, without torch."""

from pathlib import Path
from typing import Any

from mlipflow.data.predictions import Predictions
from mlipflow.evaluation.errors import force_slope, score
from mlipflow.steps.prepared import Prepared


def score_case(prepared: str, predictions: str, formation: bool, fraction: float, seed: int) -> dict[str, Any]:
    """The case's entries in `results.json`."""
    study, scores, slope = Prepared.open(Path(prepared)), {}, None
    for name, indices in study.scored(study.training(fraction, seed), formation).items():
        data, predicted = study.data.take(indices), Predictions.load(Path(predictions, f"{name}.npz"))
        scores[name] = score(data, predicted, study.groups[indices], formation)
        slope = force_slope(data, predicted) if name == "test" else slope
    if formation:
        return scores["test"] | {"mae_ev_atom": {name: each["mae_ev_atom"] for name, each in scores.items()}}
    return scores.pop("test") | scores | {"force_slope": slope}
