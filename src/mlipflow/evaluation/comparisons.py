"""What the errors of several cases say: which differences are real, and what more data would give.

A case comes as one `Sums` for each of its seeds, all over the same test groups.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import stdtrit

from mlipflow.evaluation.intervals import FEWEST_GROUPS, Sums, interval, resamples

FEWEST_SIZES = 3
FITTED_SIZES = 4  # the largest ones; error curves bend


def over_seeds(seeds: Sequence[Sums]) -> Sums:
    return Sums(np.mean([seed.total for seed in seeds], axis=0), seeds[0].terms)


def compare(first: Sequence[Sums], second: Sequence[Sums]) -> dict[str, Any]:
    """The first case's error minus the second's, paired by test group, and widened by the spread over seeds."""
    difference = Sums(over_seeds(first).total - over_seeds(second).total, first[0].terms)
    mean, bounds = difference.mean(), interval(difference, signed=True)
    if mean is None or bounds is None:
        return {"difference": mean, "interval": None, "verdict": "unknown"}
    from_seeds = np.hypot(_seed_margin(first), _seed_margin(second))
    low, high = mean - np.hypot(mean - bounds[0], from_seeds), mean + np.hypot(bounds[1] - mean, from_seeds)
    verdict = "lower" if high < -1e-9 else "higher" if low > 1e-9 else "noise"
    return {"difference": mean, "interval": [float(low), float(high)], "verdict": verdict}


def _seed_margin(seeds: Sequence[Sums]) -> float:
    means = [seed.total.sum() / seed.terms.sum() for seed in seeds]
    return float(stdtrit(len(means) - 1, 0.975) * np.std(means, ddof=1) / len(means) ** 0.5) if len(means) > 1 else 0.0


def doubled(sizes: Sequence[int], cases: Sequence[Sequence[Sums]]) -> dict[str, Any] | None:
    """The error at twice the largest of the ascending `sizes`, from a power law; None if the points are too few."""
    totals = np.array([over_seeds(seeds).total for seeds in cases[-FITTED_SIZES:]])
    terms = cases[0][0].terms
    if len(sizes) < FEWEST_SIZES or len(terms) < FEWEST_GROUPS or not (totals.sum(1) > 0).all():
        return None
    x = np.log2(sizes[-FITTED_SIZES:])
    weights = (x - x.mean()) / ((x - x.mean()) ** 2).sum()  # give the least-squares slope

    def estimate(logs: np.ndarray) -> np.ndarray:
        return logs[-1] + np.minimum(weights @ logs, 0)  # more data doesn't harm; a rising curve is noise

    logs = np.log(totals.sum(1) / terms.sum())
    drawn = [estimate(np.log(totals[:, rows].sum(2) / terms[rows].sum(1) + 1e-300)) for rows in resamples(len(terms))]
    # How far the points lie from the law stands for the luck of training, which resampling the test set can't see.
    misfit = np.sqrt(((logs - logs.mean() - (x - x.mean()) * (weights @ logs)) ** 2).sum() / (len(x) - 2))
    margin = np.hypot(1.96 * np.concatenate(drawn).std(), stdtrit(max(len(x) - 2, 2), 0.975) * misfit * 2**0.5)
    low, middle, high = np.exp(estimate(logs) + np.array([-margin, 0, margin])).tolist()
    return {"n_train": 2 * sizes[-1], "now": float(np.exp(logs[-1])), "estimate": middle, "interval": [low, high]}
