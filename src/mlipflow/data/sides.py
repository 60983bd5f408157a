"""The sides of a split, and shares of the training set."""

import numpy as np

# GAP frames lie between the blocks of a trajectory; OPEN ones have no side yet.
TRAIN, VAL, TEST, GAP, OTHER, REPLAY, OPEN = range(7)


def subset(train: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """A share of the training set. For one seed, each smaller share lies within each larger one."""
    return np.sort(np.random.default_rng(seed).permutation(train)[: max(round(fraction * len(train)), 1)])
