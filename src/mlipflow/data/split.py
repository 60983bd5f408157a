"""One split into training, validation and test sets that keeps related frames on one side."""

from dataclasses import dataclass, field

import numpy as np

from mlipflow.data.dataset import Dataset
from mlipflow.data.families import components, correlation, equal, families, in_time_order
from mlipflow.data.sides import GAP, OPEN, TEST, TRAIN, VAL
from mlipflow.errors import UserError

LARGE_FAMILY = 0.1  # of the data; a larger family is cut up, since it can't be held out whole
SHORTEST_RUN = 12  # frames; a shorter series is a relaxation or a scan, and too short to measure
GAP_TIMES = 2  # correlation times between two blocks


@dataclass
class Split:
    side: np.ndarray  # for each frame: TRAIN, VAL, TEST or GAP
    groups: np.ndarray  # frames of one group are not independent of each other
    notes: list[str] = field(default_factory=list)

    def indices(self, side: int) -> np.ndarray:
        return np.flatnonzero(self.side == side)


def split(
    data: Dataset,
    shares: tuple[float, float],
    seed: int,
    seen: np.ndarray | None = None,
    method: str = "grouped",
) -> Split:
    """`shares` are those of the validation and test sets. Frames marked `seen`, and their relatives, go to training.

    The `method` is "grouped", "named" (the user's groups are never cut) or "random".
    """
    random = np.random.default_rng(seed)
    groups = np.arange(len(data)) if method == "random" else families(data, trust_groups=method == "named")
    result = Split(np.full(len(data), OPEN), groups)
    if method == "random":
        result.notes.append("Split frame by frame, as asked: related frames may be on both sides.")
    else:
        result.notes.append(f"The {len(data)} structures form {groups.max() + 1} groups of related frames.")
    seen = np.zeros(len(data), bool) if seen is None else seen
    for members in _large(groups):
        if not (method == "named" and data.texts["group"][members[0]]):
            _cut(data, members, shares, seen, result)
    if seen.any():
        result.side[np.isin(result.groups, result.groups[seen]) & (result.side == OPEN)] = TRAIN
        result.notes.append(f"The foundation was trained on {seen.sum()} of them; they are kept for training.")
    _deal(result, shares, random)
    for side, share, name in ((TRAIN, 1, "training"), (VAL, shares[0], "validation"), (TEST, shares[1], "test")):
        if share and not len(result.indices(side)):
            raise UserError(
                f"There are too few independent structures for a {name} set. {' '.join(result.notes)} Add data, give "
                "your own --val-data and --test-data, or pass --split random and accept errors that are too low."
            )
    return result


def _large(groups: np.ndarray) -> list[np.ndarray]:
    sizes = np.bincount(groups)
    return [np.flatnonzero(groups == k) for k in np.flatnonzero(sizes > max(LARGE_FAMILY * len(groups), 1))]


def _cut(data: Dataset, members: np.ndarray, shares: tuple[float, float], seen: np.ndarray, result: Split) -> None:
    """Cut one large family into blocks with gaps between them, if it is long enough for that."""
    where, fresh = data[members[0]].where, result.groups.max() + 1
    numbers = {data[k].numbers.tobytes() for k in members}
    if len(members) < SHORTEST_RUN or len(numbers) > 1:
        return
    members = members[in_time_order(data.take(members))]
    time, alike = correlation(data.take(members))
    if time == 1:
        links = [equal(data.rows["geometry"][members]), np.flatnonzero(alike) + np.array([[0], [1]])]
        result.groups[members] = fresh + components(np.concatenate(links, axis=1), len(members))
        result.notes.append(
            f"{len(members)} frames from {where} share a parent but are uncorrelated, so they are split."
        )
        return
    gap = GAP_TIMES * time
    sides = _blocks(len(members), gap, shares)
    if sides is None:
        result.notes.append(f"{len(members)} frames from {where} stay correlated too long to be split.")
        return
    near_seen = np.convolve(seen[members], np.ones(2 * gap + 1))[gap:-gap] > 0
    sides[near_seen & (sides != GAP)] = TRAIN
    for side in (VAL, TEST):  # what was just moved to training needs a gap too
        sides[(np.convolve(sides == TRAIN, np.ones(2 * gap + 1))[gap:-gap] > 0) & (sides == side)] = GAP
    result.side[members], result.groups[members] = sides, fresh + np.arange(len(members)) // gap
    result.notes.append(
        f"{len(members)} frames from {where} are a trajectory with a correlation time of {time} frames. It is split in "
        f"blocks with gaps of {gap} frames, which leave out {(sides == GAP).sum()}."
    )


def _blocks(count: int, gap: int, shares: tuple[float, float]) -> np.ndarray | None:
    """Sides along a trajectory: up to five rounds of training, validation and test."""
    order = [(side, share) for side, share in ((TRAIN, 1 - sum(shares)), (VAL, shares[0]), (TEST, shares[1])) if share]
    rounds = int(np.clip(count // (20 * gap), 1, 5))
    usable = count - gap * (rounds * len(order) - 1)
    if usable < max(count / 3, SHORTEST_RUN):
        return None
    ends = np.rint(np.cumsum([share for _, share in order] * rounds) * usable / rounds).astype(int)
    lengths = np.diff(ends, prepend=0)
    blocks = [[side] * length + [GAP] * gap for (side, _), length in zip(order * rounds, lengths, strict=True)]
    return np.concatenate(blocks)[:count]


def _deal(result: Split, shares: tuple[float, float], random: np.random.Generator) -> None:
    """Give the open groups out whole, in random order, so that the sets come as near their shares as they can."""
    side, groups = result.side, result.groups
    names, sizes = np.unique(groups[side == OPEN], return_counts=True)
    order, dealt = random.permutation(len(names)), np.full(groups.max() + 1, TRAIN)
    usable = (side != GAP).sum()
    for target, share in ((TEST, shares[1]), (VAL, shares[0])):
        if not share:
            continue
        room = max(round(share * usable), 1) - (side == target).sum()
        free = order[dealt[names[order]] == TRAIN]
        for k in free:
            if sizes[k] <= room:
                dealt[names[k]], room = target, room - sizes[k]
        free = order[dealt[names[order]] == TRAIN]
        spare = len(free) > 1 or (len(free) == 1 and (side == TRAIN).any())
        empty = not (side == target).any() and not (dealt == target).any()
        if spare and (empty or sizes[free].min() < 2 * room):
            dealt[names[free[sizes[free].argmin()]]] = target
    side[side == OPEN] = dealt[groups[side == OPEN]]


def independent_groups(data: Dataset) -> np.ndarray:
    """Groups to resample in a set that is tested on whole: families, with the large ones in blocks."""
    result = Split(np.full(len(data), OPEN), families(data))
    for members in _large(result.groups):
        _cut(data, members, (0, 0), np.zeros(len(data), bool), result)
    return result.groups
