"""Bootstrap intervals over independent groups of test structures."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

RESAMPLES = 2000
FEWEST_GROUPS = 5


class Sums(NamedTuple):
    """For each structure or group: the sum of its errors, and how many they are."""

    total: np.ndarray
    terms: np.ndarray

    def mean(self) -> float | None:
        mean = self.total.sum() / self.terms.sum() if self.terms.any() else np.nan
        return float(mean) if np.isfinite(mean) else None

    def by(self, groups: np.ndarray) -> "Sums":
        """Summed within groups, without those that have no label."""
        index = np.unique(groups, return_inverse=True)[1]
        total, terms = np.bincount(index, self.total), np.bincount(index, self.terms)
        return Sums(total[terms > 0], terms[terms > 0])


def resamples(groups: int) -> Iterator[np.ndarray]:
    """Rows of group indices, drawn with replacement. They are the same for every case, so that cases pair up."""
    random = np.random.default_rng(0)
    for _ in range(RESAMPLES // 100):
        yield random.integers(groups, size=(100, groups))


def interval(sums: Sums, signed: bool = False) -> list[float] | None:
    """The 95% interval of the mean, or None from too few groups.

    It is the studentised bootstrap: errors are skewed, and plain percentiles would cover too seldom.
    """
    if len(sums.total) < FEWEST_GROUPS or sums.mean() is None:
        return None
    mean, spread = _mean_and_spread(sums.total, sums.terms)
    drawn = [_mean_and_spread(sums.total[rows], sums.terms[rows]) for rows in resamples(len(sums.total))]
    means, spreads = np.concatenate(drawn, axis=1)
    spreads = np.maximum(spreads, 0.05 * spread + 1e-300)
    high, low = mean - spread * np.quantile((means - mean) / spreads, [0.025, 0.975])
    if not signed and mean > 0:
        # An error's lower end is found for its logarithm, so it stays positive.
        ratios = np.maximum(means, 1e-300) / mean
        low = mean * np.exp(-spread / mean * np.quantile(np.log(ratios) * means / spreads, 0.975))
        factor = _least_factor(sums)
        low, high = min(max(low, (sums.total / sums.terms).min()), mean / factor), max(high, mean * factor)
    return [float(low), float(high)]


def _least_factor(sums: Sums) -> float:
    """How far off the mean may be if each group is as uncertain as the groups are unlike.

    A group that dominates the mean is always close to it, so the bootstrap can't see that group's own luck.
    """
    own_means, weights = sums.total / sums.terms, sums.terms / sums.terms.sum()
    relative_error = own_means.std(ddof=1) / own_means.mean() * np.linalg.norm(weights)
    return float(np.exp(stdtrit(len(weights) - 1, 0.975) * relative_error))


def _mean_and_spread(total: np.ndarray, terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean = total.sum(-1) / terms.sum(-1)
    return mean, np.linalg.norm(total - mean[..., None] * terms, axis=-1) / terms.sum(-1)
