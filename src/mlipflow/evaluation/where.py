"""Naming the part of a data set that has a fault, in words and as selectors for `--part`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mlipflow.data.dataset import Dataset
from mlipflow.data.elements import NUMBERS, symbols_of
from mlipflow.errors import listing

DISSENT = 0.1  # the share of frames that may vote against their part
SWITCH = 3.0  # votes that a border between two stretches of frames must gain
MOST_STRETCHES = 30
# The Materials Project uses U for these metals, in compounds with oxygen or fluorine.
WITH_U = ("V", "Cr", "Mn", "Fe", "Co", "Ni", "Mo", "W"), ("O", "F")


class Where(NamedTuple):
    words: str
    selectors: list[str]  # empty if the part has no short description
    is_all: bool = False


def kinds_of(names: Sequence[str]) -> np.ndarray:
    """A number for each distinct name."""
    numbers: dict[str, int] = {}
    return np.array([numbers.setdefault(name, len(numbers)) for name in names], int)


def locate(data: Dataset, votes: np.ndarray, suspect: np.ndarray | None = None) -> Where:
    """`votes` are up to 1 for a frame that has the fault, down to -1 for one that hasn't, and 0 if it can't tell.

    Files that are marked `suspect` have it, unless their frames disagree.
    """
    paths = [data.sources[k].path for k in data.rows["source"]]
    leaning = votes + 0.1 * (suspect if suspect is not None else 0)
    stretches = _stretches(votes, kinds_of(paths))
    wrong_by_stretch = _dissent(stretches, votes)
    for names, what in ((paths, "{}"), (data.texts["config_type"], "The structures of config_type {}")):
        kind = kinds_of(names)
        wrong = (np.bincount(kind, leaning) > 0)[kind]
        fits = _dissent(wrong, votes) <= min(DISSENT * np.abs(votes).sum(), wrong_by_stretch + SWITCH)
        chosen = list(dict.fromkeys(names[k] for k in np.flatnonzero(wrong)))
        if fits and chosen and all(chosen) and len(chosen) <= max(MOST_STRETCHES, wrong.all() * len(data)):
            files = (
                "" if names is paths else f" in {listing(dict.fromkeys(paths[k] for k in np.flatnonzero(wrong)), 3)}"
            )
            return Where(what.format(listing(chosen, 3 if names is paths else 8)) + files, chosen, bool(wrong.all()))
    if by_elements := _by_elements(data, votes):
        return by_elements
    if wrong_by_stretch <= DISSENT * np.abs(votes).sum() and (selectors := _ranges(data, paths, stretches)):
        return Where(f"Frames {listing(selectors, 3)}, give or take one at the ends", selectors)
    frames = np.flatnonzero(votes > 0.5)
    return Where(f"{len(frames)} structures, such as {listing(data[k].where for k in frames[:3])}", [])


def _dissent(wrong: np.ndarray, votes: np.ndarray) -> float:
    return float(np.maximum(np.where(wrong, -votes, votes), 0).sum())


def _stretches(votes: np.ndarray, file: np.ndarray) -> np.ndarray:
    """The division into stretches with and without the fault that most votes agree with (Viterbi's algorithm)."""
    costs = np.where(np.diff(file, prepend=-1) != 0, 0, SWITCH)
    leads, lead = [], 0.0  # by how much the fault leads, given the frames so far
    for vote, cost in zip(votes.tolist(), costs.tolist(), strict=True):
        leads.append(lead := min(max(lead, -cost), cost) + vote)
    wrong, state = np.empty(len(votes), bool), lead > 0
    for k in range(len(votes) - 1, -1, -1):
        cost = costs[k + 1] if k + 1 < len(votes) else 0
        wrong[k] = state = leads[k] > (-cost if state else cost)
    return wrong


def _ranges(data: Dataset, paths: list[str], wrong: np.ndarray) -> list[str]:
    ranges: dict[str, list[list[int]]] = {}
    for k in np.flatnonzero(wrong):
        index, ends = int(data.rows["index"][k]), ranges.setdefault(paths[k], [])
        if ends and wrong[k - 1] and paths[k - 1] == paths[k]:
            ends[-1][1] = index
        else:
            ends.append([index, index])
    if sum(map(len, ranges.values())) > MOST_STRETCHES:
        return []
    return [f"{path}:{','.join(f'{first}-{last}' for first, last in ends)}" for path, ends in ranges.items()]


def with_hubbard_u(data: Dataset) -> np.ndarray:
    metals, anions = (data.composition[:, [NUMBERS[each] for each in group]].sum(1) > 0 for group in WITH_U)
    return metals & anions


def _by_elements(data: Dataset, votes: np.ndarray) -> Where | None:
    """The Materials Project's rule, or else one element."""
    present = data.composition.toarray() > 0
    rules = {"+".join(",".join(group) for group in WITH_U): with_hubbard_u(data)}
    rules |= {element: present[:, NUMBERS[element]] for element in symbols_of(np.flatnonzero(present.any(0)))}
    rule = min(rules, key=lambda each: _dissent(rules[each], votes))
    if _dissent(rules[rule], votes) > 2 * DISSENT * votes[votes > 0].sum():
        return None
    if "+" not in rule:
        return Where(f"The structures with {rule}", [f"elements {rule}"])
    metals = [each for each in WITH_U[0] if present[rules[rule], NUMBERS[each]].any()]
    return Where(f"The oxides and fluorides of {listing(metals)}", [f"elements {rule}"])
