"""Zeros that stand where a label is missing."""

import numpy as np

from mlipflow.data import own_keys
from mlipflow.data.frame import Frame
from mlipflow.data.neighbours import soft_repulsion

UNBALANCED = 3e-4  # of the soft repulsion; about 0.003 Å from a site where symmetry cancels the force


def drop_placeholders(frame: Frame) -> list[str]:
    """Make such labels absent. Returns what was dropped, in words."""
    dropped = []
    if frame.stress is not None and not frame.stress.any():
        frame.stress = None
        dropped.append("a stress of exactly 0, which counts as absent")
    if frame.forces is not None and (unknown := _zeroed(frame, frame.forces)).any():
        frame.forces = None if unknown.all() else np.where(unknown, np.nan, frame.forces)
        which = "throughout" if unknown.all() else "on fixed atoms"
        dropped.append(f"forces of exactly 0 {which}, which count as absent")
    return dropped


def _zeroed(frame: Frame, forces: np.ndarray) -> np.ndarray:
    """Which components are 0 because an atom was fixed or nothing was computed, and not by symmetry."""
    if not (zero := forces == 0).any():
        return zero
    unknown = np.zeros_like(zero)
    if (
        b'"move_mask"' in frame.own_keys
        and (free := own_keys.unpack(frame.own_keys).arrays.get("move_mask")) is not None
    ):
        unknown = zero & ~free.astype(bool).reshape(len(frame), -1)
    if (still := zero.all(1) & ~unknown.all(1)).any():
        # One such atom in an unbalanced place gives the others away, such as those deep in a slab.
        pushes = soft_repulsion(frame, 5.0)[still, :3]
        unknown[still] |= np.linalg.norm(pushes, axis=1).max() > UNBALANCED
    if (axes := (zero & ~unknown).sum(0) >= max(3, 0.1 * len(frame))).any():  # too many for rounding
        unbalanced = (zero & ~unknown) & (np.abs(soft_repulsion(frame, 5.0)[:, :3]) > UNBALANCED)
        unknown |= zero & axes & (unbalanced.sum(0) >= 3)  # atoms that were fixed along one axis
    return unknown
