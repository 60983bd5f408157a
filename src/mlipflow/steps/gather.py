"""Reading all of a study's data, checking it, and splitting it."""

from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from mlipflow.data import theory
from mlipflow.data.collect import collect, refuse_faults, summary
from mlipflow.data.dataset import Dataset
from mlipflow.data.families import families
from mlipflow.data.fingerprints import fingerprints
from mlipflow.data.frame import Frame, LeftOut
from mlipflow.data.readers.labels import Wanted
from mlipflow.data.sides import GAP, OPEN, OTHER, REPLAY, TEST, TRAIN, VAL
from mlipflow.data.split import independent_groups, split
from mlipflow.errors import UserError, listing
from mlipflow.steps.prepared import Prepared
from mlipflow.study import Reading, Selection, Splitting

ROLES = {"data": OPEN, "val_data": VAL, "test_data": TEST, "other_data": OTHER, "replay_data": REPLAY}


@dataclass
class Gathered:
    data: Dataset
    role: np.ndarray
    isolated: list[Frame]
    left_out: list[LeftOut]
    notes: list[str] = field(default_factory=list)

    def drop(self, reasons: dict[int, str], fault: bool = False) -> np.ndarray:
        """Leave these frames out; returns the indices of those that stay."""
        self.left_out += [self.data[k].left_out(reason, fault) for k, reason in reasons.items()]
        kept = np.setdiff1d(np.arange(len(self.data)), list(reasons)).astype(int)
        self.data, self.role = self.data.take(kept), self.role[kept]
        return kept


def gather(spec: dict[str, Any]) -> Gathered:
    reading, parts = Reading(**spec["reading"]), {}
    for key, role in ROLES.items():
        if names := spec["inputs"].get(key):
            labels = "none" if role == REPLAY else "formation" if spec["formation"] else "potential"
            grouped = reading if role == OPEN else reading.model_copy(update={"group_key": None})
            parts[role] = collect(
                names, Wanted(grouped, labels), Selection(**spec["selection"]) if role == OPEN else None
            )
            refuse_faults(parts[role], names, reading)
    own = [part for role, part in parts.items() if role != REPLAY]
    if not reading.mix_settings and (clashes := theory.conflicts(s for part in own for s in part.data.sources)):
        raise UserError("\n".join(clashes))
    return Gathered(
        parts[OPEN].data if len(parts) == 1 else Dataset.from_frames(chain(*(part.data for part in parts.values()))),
        np.repeat(list(parts), [len(part.data) for part in parts.values()]),
        [frame for part in own for frame in part.isolated],
        [entry for part in parts.values() for entry in part.left_out],
    )


def atom_energies(gathered: Gathered, spec: dict[str, Any]) -> dict[str, float]:
    """The isolated-atom energies of the data's level of theory; empty unless every element has one."""
    file = spec["atom_energies"]
    if file:
        energies = theory.read_atom_energies(Path(file), Reading(**spec["reading"]))
    else:
        energies = theory.energies_of_isolated(gathered.isolated)
    needed = gathered.data.take(np.flatnonzero(gathered.role != REPLAY)).elements
    if energies and (missing := listing(element for element in needed if element not in energies)):
        if file or spec["needs_atom_energies"]:
            raise UserError(f"{file or 'The data'} has no isolated-atom energy for {missing}. Add what is missing.")
        gathered.notes.append(f"The data has isolated atoms, but none of {missing}, so none is used.")
        return {}
    return energies


def divide(gathered: Gathered, spec: dict[str, Any], remembered: np.ndarray) -> Prepared:
    """`remembered` holds the fingerprints of what the foundation was trained on."""
    settings, data, side, notes = Splitting(**spec["splitting"]), gathered.data, gathered.role.copy(), gathered.notes
    prints = fingerprints(data)
    seen, held_out = np.isin(prints, remembered), np.isin(side, (TEST, OTHER))
    if (known := seen & held_out).any():
        notes.append(f"{known.sum()} of the given test structures are not used: the foundation was trained on them.")
        side[known] = GAP
        if spec["inputs"].get("test_data") and not (side == TEST).any():
            raise UserError("The foundation was trained on all of --test-data. Give structures that it has not seen.")
    for winner, losers, name in (
        (TEST, (OPEN, VAL), "test"),
        (OTHER, (OPEN, VAL), "other"),
        (VAL, (OPEN,), "validation"),
    ):
        if (twins := np.isin(side, losers) & np.isin(prints, prints[side == winner])).any():
            notes.append(f"{twins.sum()} structures are in the {name} set too, and were taken out of training.")
            side[twins] = GAP
    if not len(pool := np.flatnonzero(side == OPEN)):
        raise UserError("Every structure of --data is in the given test or validation set. Give separate data.")

    shares = (
        0 if (side == VAL).any() else settings.val_fraction,
        0 if (side == TEST).any() else settings.test_fraction,
    )
    method = "named" if spec["reading"]["group_key"] and settings.split == "grouped" else settings.split
    result = split(data.take(pool), shares, spec["selection"]["split_seed"], seen[pool], method)
    groups = np.full(len(data), -1)
    side[pool], groups[pool] = result.side, result.groups
    notes += result.notes
    if len(given := np.flatnonzero((groups < 0) & (side != REPLAY))):
        groups[given] = groups.max() + 1 + independent_groups(data.take(given))
    if not shares[1]:
        notes.append(_relatives(data, side))

    scored = prints[np.isin(side, (VAL, TEST, OTHER))]
    if (twins := (side == REPLAY) & np.isin(prints, scored)).any():
        notes.append(f"{twins.sum()} replay structures are not used, since they are validated or tested on.")
        kept = gathered.drop(dict.fromkeys(np.flatnonzero(twins).tolist(), "replay structure that is scored"))
        data, side, groups = gathered.data, side[kept], groups[kept]
    if gathered.left_out:
        notes.append(f"Left out: {summary(gathered.left_out)}.")
    return Prepared(data, side, groups)


def _relatives(data: Dataset, side: np.ndarray) -> str:
    both = np.flatnonzero(np.isin(side, (TRAIN, TEST)))
    family, tested = families(data.take(both)), side[both] == TEST
    related = np.isin(family[tested], family[~tested]).sum()
    return f"The test set is your own; {related} of its {tested.sum()} structures share a parent or run with training."
