"""Why a study was given a frame, and where the split put it."""

from enum import IntEnum


class Role(IntEnum):
    """Each is named after the study's setting that lists its files."""

    DATA, VAL_DATA, TEST_DATA, OTHER_DATA, REPLAY_DATA = range(5)

    @property
    def setting(self) -> str:
        return self.name.lower()

    @property
    def labelled(self) -> bool:
        return self != Role.REPLAY_DATA


OWN = (Role.DATA, Role.VAL_DATA, Role.TEST_DATA)  # of one level of theory, and all in a refit
LEARNT_FROM = (Role.DATA, Role.VAL_DATA)


class Subset(IntEnum):
    """GAP frames are too like those of another subset to be used. Other chemistry is in TEST, replay data in TRAIN."""

    TRAIN, VAL, TEST, GAP, LEFT_OUT, UNASSIGNED = range(6)


FIRST_SUBSET = {
    Role.DATA: Subset.UNASSIGNED,
    Role.VAL_DATA: Subset.VAL,
    Role.TEST_DATA: Subset.TEST,
    Role.OTHER_DATA: Subset.TEST,
    Role.REPLAY_DATA: Subset.TRAIN,
}
THREE_SETS = {"train": Subset.TRAIN, "val": Subset.VAL, "test": Subset.TEST}
