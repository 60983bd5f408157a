"""Putting each of a study's frames into a subset: the user's own sets, an earlier round's, or a new split."""

import numpy as np

from mlipflow.data.families import families
from mlipflow.data.fingerprints import fingerprints
from mlipflow.data.frame import LeftOut
from mlipflow.data.roles import FIRST_SUBSET, OWN, Role, Subset
from mlipflow.data.seen import Seen
from mlipflow.data.sets import Pool, Sets
from mlipflow.data.split import independent_groups, relatives, split
from mlipflow.data.twins import Likeness
from mlipflow.errors import UserError

TRAIN, VAL, TEST, GAP, LEFT_OUT, UNASSIGNED = Subset


class Assignment:
    """`remembered` is what the foundation was trained on; `faulty` frames are left out."""

    def __init__(self, pool: Pool, remembered: Seen, faulty: list[int]) -> None:
        self.pool, self.prints = pool, fingerprints(pool.data)
        self.seen, self.own = remembered.among(pool.data), pool.has_role(*OWN)
        self.places = np.flatnonzero(self.own)
        self.likeness = Likeness.of(pool.data if self.own.all() else pool.data.take(self.places))  # of those frames
        self.subset = np.array([FIRST_SUBSET[role] for role in Role])[pool.role]
        self.subset[faulty] = LEFT_OUT
        self.groups = np.full(len(pool.data), -1)
        self.notes: list[str] = []
        self.left_out: list[LeftOut] = []

    def sets(self, fractions: tuple[float, float], seed: int, method: str) -> Sets:
        """`fractions` are those of the validation and test sets, and `method` is one of `split`'s."""
        if (self.pool.earlier != UNASSIGNED).any():
            self._keep_earlier_sets(method)
        else:
            self._split(fractions, seed, method)
        if method != "random":
            self._audit()
        self._settle_other_chemistry_and_replay()
        ungrouped = (self.groups < 0) & (self.subset != LEFT_OUT)
        for chosen in (self.own, self.pool.has_role(Role.OTHER_DATA)):
            if len(given := np.flatnonzero(ungrouped & chosen)):
                self.groups[given] = self.groups.max() + 1 + independent_groups(self.pool.data.take(given))
        return Sets(self.pool, self.subset, self.groups)

    def _own(self, *subsets: Subset) -> np.ndarray:
        return self.own & np.isin(self.subset, subsets)

    def _twins(self, of: np.ndarray) -> np.ndarray:
        return np.isin(self.prints, self.prints[of])

    def _likeness(self, frames: np.ndarray) -> Likeness:
        return self.likeness.take(np.searchsorted(self.places, frames))

    def _with_twins_in(self, frames: np.ndarray, among: np.ndarray) -> np.ndarray:
        """For frames that are not the study's own."""
        found, data = np.zeros_like(frames), self.pool.data
        if frames.any() and among.any():
            found[frames] = Seen.of(data.take(np.flatnonzero(among))).among(data.take(np.flatnonzero(frames)))
        return found

    def _unuse(self, frames: np.ndarray, note: str) -> None:
        if frames.any():
            self.notes.append(f"{frames.sum()} {note}")
            self.subset[frames] = GAP

    def _untest_what_was_seen(self, what: str, remedy: str) -> None:
        had_any = self._own(TEST).any()
        self._unuse(
            self._own(TEST) & self.seen, f"structures of {what} are not used: the foundation was trained on them."
        )
        if had_any and not self._own(TEST).any():
            raise UserError(f"The foundation was trained on all of {what}. {remedy}")

    def _split(self, fractions: tuple[float, float], seed: int, method: str) -> None:
        self._untest_what_was_seen("--test-data", "Give structures that it has not seen.")
        for kept, losers, name in ((TEST, (UNASSIGNED, VAL), "test"), (VAL, (UNASSIGNED,), "validation")):
            twins = self._own(*losers) & self._twins(self._own(kept))
            self._unuse(twins, f"structures are in the {name} set too, and were taken out of training.")
        if not len(free := np.flatnonzero(self._own(UNASSIGNED))):
            raise UserError("Every structure of --data is in the given test or validation set. Give separate data.")
        val, test = (0 if self._own(kept).any() else each for kept, each in zip((VAL, TEST), fractions, strict=True))
        result = split((likeness := self._likeness(free)).data, (val, test), seed, self.seen[free], method, likeness)
        self.subset[free], self.groups[free] = result.subset, result.groups
        self.notes += result.notes
        if not test:
            both = np.flatnonzero(self._own(TRAIN, TEST))
            family, tested = families(self.pool.data.take(both), np.empty((2, 0), int)), self.subset[both] == TEST
            related = np.isin(family[tested], family[~tested]).sum()
            self.notes.append(
                f"The test set is your own; {related} of its {tested.sum()} structures share a parent or run with "
                "training."
            )

    def _keep_earlier_sets(self, method: str) -> None:
        """All that is new goes to training, unless it is related to what is held out."""
        earlier, usable = self.pool.earlier, self.own & (self.subset != LEFT_OUT)
        given = self._own(VAL, TEST) & ~np.isin(earlier, (VAL, TEST))
        self.subset[usable] = earlier[usable]
        self._unuse(given, "structures of --val-data or --test-data are not used: the previous round's sets stand.")
        members = np.flatnonzero(usable)
        related = np.zeros_like(usable)
        related[members], self.groups[members] = relatives(
            self._likeness(members), self._own(VAL, TEST)[members], method
        )
        related |= self._twins(self._own(VAL, TEST))
        self.notes.append("The validation and test sets are those of the previous round.")
        self._unuse(
            self._own(UNASSIGNED) & related, "structures are not trained on: they are related to held-out ones."
        )
        self.subset[self._own(UNASSIGNED)] = TRAIN
        self._untest_what_was_seen("the previous test set", "Start from a model from before the refit on all the data.")
        for kept, name in ((TRAIN, "training"), (VAL, "validation"), (TEST, "test")):
            if not self._own(kept).any():
                raise UserError(f"No usable structure is left for the {name} set. Give other data, or drop --previous.")

    def _audit(self) -> None:
        """Leave no twins in two sets. A held-out frame gives way, unless the user or an earlier round chose it."""
        chosen = (self.pool.has_role(Role.VAL_DATA, Role.TEST_DATA) | np.isin(self.pool.earlier, (VAL, TEST)))[
            self.places
        ]
        subset = self.subset[self.places]
        before, had = subset.copy(), (subset == TRAIN).sum()
        for held_out, others in ((TEST, (TRAIN, VAL)), (VAL, (TRAIN,))):
            while True:  # only the nearest few are compared, and others may lie behind them
                sides = np.flatnonzero(subset == held_out), np.flatnonzero(np.isin(subset, others))
                there, back = self.likeness.pairs(*sides), self.likeness.pairs(*reversed(sides))
                held, other = np.hstack([there.links(there.are_twins), back.links(back.are_twins)[::-1]])
                if not len(held):
                    break
                subset[np.where(chosen[held], other, held)] = GAP
        self.subset[self.places] = subset
        if (subset == TRAIN).sum() < had / 2 or not all((subset == each).any() for each in (VAL, TEST)):
            raise UserError(
                "The held-out structures are near-twins of those for training, as when they come from one MD run, so "
                "their errors would be too low. Give all the frames to --data without --val-data and --test-data, add "
                "unrelated structures, or pass --split random and accept that."
            )
        count = (subset != before).sum()
        self.notes.append(
            "No validation or test structure has a near-twin in training"
            + (f", now that {count} structures with one in another set are left out." if count else ".")
        )

    def _settle_other_chemistry_and_replay(self) -> None:
        """Other chemistry gives way to the study's own data, which it must not change."""
        other = self.pool.has_role(Role.OTHER_DATA) & (self.subset == TEST)
        self._unuse(other & self.seen, "structures of --other-data are not used: the foundation was trained on them.")
        twins = self._with_twins_in(other & ~self.seen, self._own(TRAIN, VAL, GAP))
        self._unuse(twins, "structures of --other-data are not used: they are in the study's own data too.")
        scored = np.isin(self.subset, (VAL, TEST))
        if (twins := self._with_twins_in(self.pool.has_role(Role.REPLAY_DATA), scored)).any():
            self.notes.append(f"{twins.sum()} replay structures are not used, since they are validated or tested on.")
            self.subset[twins] = LEFT_OUT
            self.left_out += [
                self.pool.data[k].left_out("replay structure that is scored") for k in np.flatnonzero(twins)
            ]
