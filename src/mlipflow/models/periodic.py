"""Where the elements stand in the periodic table."""

import numpy as np

from mlipflow.data.elements import SYMBOLS


def places() -> np.ndarray:
    """For each atomic number: its group, its period, and how far it lies along an f block."""
    ends, numbers = np.array([0, 2, 10, 18, 36, 54, 86, 118]), np.arange(len(SYMBOLS))
    period = np.searchsorted(ends, numbers).clip(1)
    from_left, from_right = numbers - ends[period - 1], ends[period] - numbers
    group = np.where((from_left <= 2) & (from_right > 0), from_left, np.maximum(18 - from_right, 3))
    f_electrons = np.where((period >= 6) & (group == 3), from_left - 3, 0)
    return np.column_stack([group, period, f_electrons])
