"""How alike the elements are."""

import numpy as np

from mlipflow.data.elements import SYMBOLS


def likeness() -> np.ndarray:
    """A covariance between atomic numbers that fades with their distance in the periodic table."""
    ends, numbers = np.array([0, 2, 10, 18, 36, 54, 86, 118]), np.arange(len(SYMBOLS))
    period = np.searchsorted(ends, numbers).clip(1)
    from_left, from_right = numbers - ends[period - 1], ends[period] - numbers
    group = np.where((from_left <= 2) & (from_right > 0), from_left, np.maximum(18 - from_right, 3))
    f_electrons = np.where((period >= 6) & (group == 3), from_left - 3, 0)
    places = np.column_stack([group / 4, period / 4, f_electrons / 8])
    return np.exp(-np.abs(places[:, None] - places).sum(2)) + 1e-6 * np.eye(len(places))
