"""Which of a data set's frames are not independent: its groups, and the trajectories among the large ones."""

from dataclasses import dataclass

import numpy as np

from mlipflow.data import trajectories
from mlipflow.data.families import components, equal, families
from mlipflow.data.twins import COPY, Likeness

LARGE_FAMILY = 0.1  # of the data; a larger family is cut up, since it can't be held out whole
SHORTEST_RUN = 12  # frames; a shorter series is a relaxation or a scan, and too short to measure


@dataclass
class Trajectory:
    members: np.ndarray  # in the order of time, without copies
    time: int  # the correlation time, in frames


class Kinship:
    """The `method` is "grouped", or "named" if the user's groups are never to be cut."""

    def __init__(self, likeness: Likeness, method: str) -> None:
        self.likeness, self.data, everything = likeness, likeness.data, np.arange(len(likeness.data))
        pairs = likeness.pairs(everything, everything)
        copies = pairs.links(pairs.distance < COPY)
        self.original = equal(components(copies, len(everything)))[1]  # of each frame: its first copy
        if len(distinct := np.unique(self.original)) < len(everything):  # copies may have hidden other neighbours
            pairs = likeness.pairs(distinct, distinct)
        self._twins = pairs.links(pairs.are_twins)
        self.groups = families(self.data, np.hstack([copies, pairs.links()]), trust_groups=method == "named")
        self.trajectories: list[Trajectory] = []  # each is one group so far
        self.notes: list[str] = []
        self.count = int(self.groups.max(initial=-1)) + 1  # of the families
        sizes, named = np.bincount(self.groups), np.array(self.data.texts["group"]) != ""
        for members in [
            np.flatnonzero(self.groups == k) for k in np.flatnonzero(sizes > LARGE_FAMILY * len(everything))
        ]:
            if not (method == "named" and named[members].any()):
                self._examine(members[self.original[members] == members])
        # Twins may have come to lie in two groups. A trajectory's are left to its gaps, and to the split's audit.
        apart = np.isin(everything, [k for run in self.trajectories for k in run.members]) | (
            named & (method == "named")
        )
        links = np.hstack([equal(self.groups[self.original]), self._twins[:, ~apart[self._twins].any(0)]])
        self.groups = components(links, len(everything))

    def _examine(self, members: np.ndarray) -> None:
        """Find a large family's trajectory, or give its frames groups of their own if they are uncorrelated."""
        if len(members) < SHORTEST_RUN or len(np.unique(self.likeness.sketches["composition"][members])) > 1:
            return
        twins = self._twins[:, np.isin(self._twins, members).all(0)]
        clusters = components(twins, len(self.data))[members]
        largest = np.bincount(clusters).max()
        is_dense = largest > max(SHORTEST_RUN, LARGE_FAMILY * len(members))
        if (
            1 < largest <= SHORTEST_RUN <= len(np.unique(clusters))
        ):  # near-copies would pass for a trajectory's steps, so each follows its first
            first = np.arange(len(self.data))
            first[members] = members[equal(clusters)[1]]
            self.original = first[self.original]
            self._examine(np.unique(first[members]))
            return
        kinds: dict[bytes, int] = {}
        orders = np.array([kinds.setdefault(self.data[k].numbers.tobytes(), len(kinds)) for k in members])
        overall = self.likeness.sketches["overall"][members]
        timeline = None if orders.any() else trajectories.by_atoms(self.data.take(members), overall)
        if is_dense and (timeline is None or not _explains(timeline, np.searchsorted(members, twins))):
            by_shape = trajectories.by_overall_shape(overall)
            # A scan of strains is dense too, but its shapes lie on no one path.
            timeline = by_shape if by_shape.is_smooth else timeline
        if timeline is None:  # the frames with each order of atoms may be a run of their own
            self._regroup(members, twins)
            for order in np.flatnonzero(np.bincount(orders) >= SHORTEST_RUN):
                self._examine(members[orders == order])
        elif timeline.time > 1:
            self.groups[members] = self.groups.max() + 1
            self.trajectories.append(Trajectory(members[timeline.order], timeline.time))
        else:
            ordered = members[timeline.order]
            self._regroup(members, np.hstack([twins, ordered[np.flatnonzero(timeline.alike) + np.array([[0], [1]])]]))
            where = self.data[members[0]].where
            self.notes.append(
                f"{len(members)} frames from {where} share a parent but are uncorrelated, so they are split."
            )

    def _regroup(self, members: np.ndarray, links: np.ndarray) -> None:
        fresh = np.unique(components(links, len(self.data))[members], return_inverse=True)[1]
        self.groups[members] = self.groups.max() + 1 + fresh


def _explains(timeline: trajectories.Timeline, twins: np.ndarray) -> bool:
    """Not if its steps are unlike, or if twins lie far apart in it, as when a restart is in another cell."""
    first, second = np.argsort(timeline.order)[twins]
    return bool(timeline.is_smooth and (abs(first - second) > 2 * timeline.time).mean() < 0.05)
