"""One split into training, validation and test sets that keeps related frames together."""

from dataclasses import dataclass, field

import numpy as np

from mlipflow.data.dataset import Dataset
from mlipflow.data.kinship import SHORTEST_RUN, Kinship, Trajectory
from mlipflow.data.roles import Subset
from mlipflow.data.twins import Likeness
from mlipflow.errors import UserError

TRAIN, VAL, TEST, GAP, _, UNASSIGNED = Subset
GAP_TIMES = 2  # correlation times between two blocks


@dataclass
class Split:
    subset: np.ndarray  # for each frame: TRAIN, VAL, TEST or GAP
    groups: np.ndarray  # frames of one group are not independent of each other
    notes: list[str] = field(default_factory=list)

    def indices(self, subset: int) -> np.ndarray:
        return np.flatnonzero(self.subset == subset)


def split(
    data: Dataset,
    fractions: tuple[float, float],
    seed: int,
    seen: np.ndarray | None = None,
    method: str = "grouped",
    likeness: Likeness | None = None,
) -> Split:
    """`fractions` are those of the validation and test sets. Frames marked `seen`, and their relatives, go to training.

    The `method` is "grouped", "named" (the user's groups are never cut) or "random".
    """
    random = np.random.default_rng(seed)
    seen = np.zeros(len(data), bool) if seen is None else seen
    result = Split(np.full(len(data), UNASSIGNED), np.arange(len(data)))
    if method == "random":
        result.notes.append("Split frame by frame, as asked: related frames may be in training and test alike.")
    else:
        kin = Kinship(likeness or Likeness.of(data), method)
        result.groups = kin.groups
        result.notes += [f"The {len(data)} structures form {kin.count} groups of related frames.", *kin.notes]
        for trajectory in kin.trajectories:
            _cut(data, trajectory, fractions, np.isin(kin.original, kin.original[seen]), result)
        result.subset, result.groups = result.subset[kin.original], result.groups[kin.original]
    if seen.any():
        result.subset[np.isin(result.groups, result.groups[seen]) & (result.subset == UNASSIGNED)] = TRAIN
        result.notes.append(f"The foundation was trained on {seen.sum()} of them; they are kept for training.")
    _deal(result, fractions, random)
    for subset, fraction, name in (
        (TRAIN, 1, "training"),
        (VAL, fractions[0], "validation"),
        (TEST, fractions[1], "test"),
    ):
        if fraction and not len(result.indices(subset)):
            raise UserError(
                f"There are too few independent structures for a {name} set. {' '.join(result.notes)} Add data, give "
                "your own --val-data and --test-data, or pass --split random and accept errors that are too low."
            )
    return result


def relatives(likeness: Likeness, held_out: np.ndarray, method: str) -> tuple[np.ndarray, np.ndarray]:
    """Which frames `split` would keep from training beside those marked `held_out`; and all frames' groups."""
    if method == "random":
        return held_out, np.arange(len(held_out))
    kin = Kinship(likeness, method)
    held_out = np.isin(kin.original, kin.original[held_out])
    related = np.isin(kin.groups, kin.groups[held_out])
    for trajectory in kin.trajectories:
        members, gap = trajectory.members, GAP_TIMES * trajectory.time
        related[members] = _near(held_out[members], gap)
        kin.groups[members] = kin.groups.max() + 1 + np.arange(len(members)) // gap
    return related[kin.original], kin.groups[kin.original]


def _near(marked: np.ndarray, gap: int) -> np.ndarray:
    """Which frames of a trajectory are within `gap` of a marked one."""
    return np.convolve(marked, np.ones(2 * gap + 1))[gap:-gap] > 0


def _cut(data: Dataset, run: Trajectory, fractions: tuple[float, float], seen: np.ndarray, result: Split) -> None:
    """Cut a trajectory into blocks with gaps between them, if it is long enough for that."""
    members, time = run.members, run.time
    where, fresh = data[members.min()].where, result.groups.max() + 1
    gap = GAP_TIMES * time
    subsets = _blocks(len(members), gap, fractions)
    if subsets is None:
        result.notes.append(f"{len(members)} frames from {where} stay correlated too long to be split.")
        return
    subsets[_near(seen[members], gap) & (subsets != GAP)] = TRAIN
    for subset in (VAL, TEST):  # what was just moved to training needs a gap too
        subsets[_near(subsets == TRAIN, gap) & (subsets == subset)] = GAP
    result.subset[members], result.groups[members] = subsets, fresh + np.arange(len(members)) // gap
    result.notes.append(
        f"{len(members)} frames from {where} are a trajectory with a correlation time of {time} frames. It is split in "
        f"blocks with gaps of {gap} frames, which leave out {(subsets == GAP).sum()}."
    )


def _blocks(count: int, gap: int, fractions: tuple[float, float]) -> np.ndarray | None:
    """Subsets along a trajectory: up to five rounds of training, validation and test."""
    order = [
        (subset, fraction)
        for subset, fraction in ((TRAIN, 1 - sum(fractions)), (VAL, fractions[0]), (TEST, fractions[1]))
        if fraction
    ]
    rounds = int(np.clip(count // (20 * gap), 1, 5))
    usable = count - gap * (rounds * len(order) - 1)
    if usable < max(count / 3, SHORTEST_RUN):
        return None
    ends = np.rint(np.cumsum([fraction for _, fraction in order] * rounds) * usable / rounds).astype(int)
    lengths = np.diff(ends, prepend=0)
    blocks = [[subset] * length + [GAP] * gap for (subset, _), length in zip(order * rounds, lengths, strict=True)]
    return np.concatenate(blocks)[:count]


def _deal(result: Split, fractions: tuple[float, float], random: np.random.Generator) -> None:
    """Give the unassigned groups out whole, in random order, so that the sets come nearest their fractions."""
    subset, groups = result.subset, result.groups
    names, sizes = np.unique(groups[subset == UNASSIGNED], return_counts=True)
    order, dealt = random.permutation(len(names)), np.full(groups.max() + 1, TRAIN)
    usable = (subset != GAP).sum()
    for target, fraction in ((TEST, fractions[1]), (VAL, fractions[0])):
        if not fraction:
            continue
        room = max(round(fraction * usable), 1) - (subset == target).sum()
        free = order[dealt[names[order]] == TRAIN]
        for k in free:
            if sizes[k] <= room:
                dealt[names[k]], room = target, room - sizes[k]
        free = order[dealt[names[order]] == TRAIN]
        spare = len(free) > 1 or (len(free) == 1 and (subset == TRAIN).any())
        empty = not (subset == target).any() and not (dealt == target).any()
        if spare and (empty or sizes[free].min() < 2 * room):
            dealt[names[free[sizes[free].argmin()]]] = target
    subset[subset == UNASSIGNED] = dealt[groups[subset == UNASSIGNED]]


def independent_groups(data: Dataset) -> np.ndarray:
    """Groups to resample in a set that is tested on whole: families, with the large ones in blocks."""
    kin = Kinship(Likeness.of(data), "grouped")
    result = Split(np.full(len(data), UNASSIGNED), kin.groups)
    for trajectory in kin.trajectories:
        _cut(data, trajectory, (0, 0), np.zeros(len(data), bool), result)
    return result.groups[kin.original]
