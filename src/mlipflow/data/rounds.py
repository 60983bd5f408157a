"""Carrying an earlier study's three sets into a study with more data."""

import csv
from collections import defaultdict
from itertools import chain
from pathlib import Path

import numpy as np

from mlipflow.data.collect import collect
from mlipflow.data.dataset import Dataset
from mlipflow.data.fingerprints import fingerprints
from mlipflow.data.readers.labels import ReadOptions
from mlipflow.data.roles import OWN, THREE_SETS, Role, Subset
from mlipflow.data.sets import Pool


def written_sets(files: dict[str, str], options: ReadOptions) -> dict[Subset, Dataset]:
    return {THREE_SETS[name]: collect([path], options).data for name, path in files.items()}


def listed_sets(split_csv: Path, options: ReadOptions) -> dict[Subset, Dataset]:
    """For results without `sets/`: the frames that `split.csv` lists, from the files that they came from."""
    with split_csv.open(encoding="utf-8-sig", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["set"] in THREE_SETS]
    place = {(row["file"], int(row["frame"])): THREE_SETS[row["set"]] for row in rows}
    found = [collect([path], options).data for path in dict.fromkeys(path for path, _ in place)]
    return {
        subset: Dataset.from_frames(f for f in chain(*found) if place.get((f.source.path, f.index)) == subset)
        for subset in THREE_SETS.values()
    }


def with_earlier(pool: Pool, sets: dict[Subset, Dataset]) -> tuple[Pool, list[str]]:
    """Mark the frames that the earlier sets had, and add those that the study's own data lacks. Gives notes too.

    Where the data has a structure, its copy counts, with the labels that it has now. Earlier training structures are
    added only if the data has none of them: otherwise those that are missing were probably taken out on purpose.
    """
    unmatched, prints = defaultdict(list), fingerprints(pool.data)
    for k in np.flatnonzero(pool.has_role(*OWN)).tolist():
        unmatched[prints[k]].append(k)
    earlier, added, notes = pool.earlier.copy(), dict[Subset, Dataset](), list[str]()
    for subset in (Subset.TEST, Subset.VAL, Subset.TRAIN):
        missing = []
        for k, fingerprint in enumerate(fingerprints(sets[subset])):
            if unmatched[fingerprint]:
                earlier[unmatched[fingerprint].pop(0)] = subset
            else:
                missing.append(k)
        if subset == Subset.TRAIN and 0 < len(missing) < len(sets[subset]):
            notes.append(f"{len(missing)} training structures of the previous round are no longer in the data.")
        elif missing:
            added[subset] = sets[subset].take(np.array(missing))
    if Subset.TRAIN in added:
        notes.append(f"The data lacks the previous round's {len(missing)} training structures, so they were added.")
    if not added:
        return Pool(pool.data, pool.role, earlier), notes
    places = np.repeat(list(added), [len(each) for each in added.values()])
    data = Dataset.from_frames(chain(pool.data, *added.values()))
    return Pool(data, np.r_[pool.role, np.full(len(places), Role.DATA)], np.r_[earlier, places]), notes
