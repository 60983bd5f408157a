"""From files to one clean data set, with an account of all that was left out."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from mlipflow import limits
from mlipflow.data.dataset import Dataset
from mlipflow.data.elements import NUMBERS
from mlipflow.data.frame import Frame, LeftOut
from mlipflow.data.neighbours import find_edges
from mlipflow.data.readers import Given, name_of, read_all
from mlipflow.data.readers.labels import WORDS, ReadOptions
from mlipflow.data.sampling import sample
from mlipflow.errors import UserError, listing
from mlipflow.study import Reading, Selection
from mlipflow.targets import FORMATION_ENERGY, POTENTIAL

OVERLAP = 0.3  # Å
ISOLATED = 8.0  # Å to its own images, for a lone atom that isn't marked as isolated
LARGEST_FORMATION_ENERGY = 15.0  # eV/atom


@dataclass
class Collection:
    data: Dataset = field(default_factory=lambda: Dataset.from_frames([]))
    isolated: list[Frame] = field(default_factory=list)
    left_out: list[LeftOut] = field(default_factory=list)

    @property
    def faults(self) -> list[LeftOut]:
        return [entry for entry in self.left_out if entry.fault]


def collect(names: Given, options: ReadOptions, selection: Selection | None = None) -> Collection:
    """Read, select and check. Faults are recorded, not raised: see `refuse_faults`."""
    selection, found = selection or Selection(), Collection()
    chosen = (frame for frame in _frames(names, options, found) if _selected(frame, selection))
    sampled = sample(chosen, selection.limit, selection.split_seed)
    data = Dataset.from_frames(frame for frame in sampled if _sound(frame, options, found))
    _, first, twin = np.unique(data.rows["content"], return_index=True, return_inverse=True)
    for k in np.flatnonzero(first[twin] != np.arange(len(data))):
        found.left_out.append(data[k].left_out("exact duplicate"))
    found.data = data if len(first) == len(data) else data.take(np.sort(first))
    return found


def _frames(names: Given, options: ReadOptions, found: Collection) -> Iterator[Frame]:
    used, grouped, present = set[str](), False, ""
    for frame in read_all(names, options):
        if isinstance(frame, LeftOut):
            found.left_out.append(frame)
            continue
        used.update(frame.source.keys.values())
        grouped |= frame.group.startswith(f"{options.reading.group_key}=")
        if options.target and frame.energy is None and frame.forces is None and frame.stress is None:
            present = frame.source.keys.get("found", present)
            found.left_out.append(frame.left_out(f"no labels; its keys are: {present}" if present else "no labels"))
        elif options.target is POTENTIAL and _is_isolated(frame):
            found.isolated.append(frame)
        else:
            yield frame
    if options.target is POTENTIAL:
        for label in WORDS:
            if (key := getattr(options.reading, f"{label}_key")) not in (None, "none") and key not in used:
                keys = present or listing(sorted(used))
                raise UserError(f"No frame of {name_of(names)} has the key {key} (--{label}-key). Keys found: {keys}.")
    if options.target and (key := options.reading.group_key) and not grouped:
        raise UserError(f"No frame of {name_of(names)} has the key {key} (--group-key). Check its spelling.")


def _is_isolated(frame: Frame) -> bool:
    if len(frame) > 1 or frame.energy is None or not math.isfinite(frame.energy):
        return False
    marked = frame.config_type.lower().replace("_", "") == "isolatedatom"
    return marked or not frame.pbc.any() or (frame.volume > 300 and not len(find_edges(frame, ISOLATED).i))


def _selected(frame: Frame, selection: Selection) -> bool:
    small = selection.max_atoms is None or len(frame) <= selection.max_atoms
    return small and (selection.element is None or NUMBERS[selection.element] in frame.numbers)


def _sound(frame: Frame, options: ReadOptions, found: Collection) -> bool:
    if fault := _fault(frame, options):
        found.left_out.append(frame.left_out(fault, fault=True))
    return not fault


def _fault(frame: Frame, options: ReadOptions) -> str:
    if len(frame) > limits.ATOMS_PER_LABELLED_STRUCTURE:
        return f"{len(frame):,} atoms, over the limit of {limits.ATOMS_PER_LABELLED_STRUCTURE:,}"
    for label in ("positions", "cell", "forces", "stress"):
        if (values := getattr(frame, label)) is not None and not math.isfinite(values.sum()):
            return f"NaN or infinity in the {label}"
    if not math.isfinite(frame.energy or 0):
        return "NaN or infinity in the energy"
    if options.target is FORMATION_ENERGY and abs(frame.energy or 0) > LARGEST_FORMATION_ENERGY * len(frame):
        return f"a formation energy of {(frame.energy or 0) / len(frame):.4g} eV/atom is not plausible"
    if not 0 < frame.numbers.min() <= frame.numbers.max() <= len(NUMBERS):
        return "an atom that is no element"
    try:
        edges = find_edges(frame, 2.5)  # a shorter cutoff would mean more bins, and be no faster
    except UserError as error:
        return str(error).removeprefix(frame.where).strip(" .")
    if edges.distances.min(initial=np.inf) < OVERLAP:
        k = edges.distances.argmin()
        return f"atoms {edges.i[k]} and {edges.j[k]} overlap ({edges.distances[k]:.2f} Å apart)"
    return ""


def refuse_faults(found: Collection, names: Given, reading: Reading) -> None:
    """Stop at faulty frames, unless they are to be skipped, and when nothing is left."""
    if not reading.skip_bad_frames:
        stop_at_faults(found.faults)
    if not len(found.data):
        reasons = summary(found.left_out) or "none passes the filters, or all are isolated atoms"
        raise UserError(f"No usable structure in {name_of(names)}: {reasons}. `mlipflow inspect` shows what was read.")


def stop_at_faults(faults: Sequence[LeftOut], remedy: str = "") -> None:
    if faults:
        lines = "".join(f"\n  {entry}" for entry in faults[:20])
        more = f"\n  and {len(faults) - 20} more" if len(faults) > 20 else ""
        raise UserError(f"The data has faulty frames:{lines}{more}\nMend them, or pass --skip-bad-frames.{remedy}")


def summary(left_out: Sequence[LeftOut]) -> str:
    counts = Counter("faulty" if entry.fault else entry.reason for entry in left_out)
    return ", ".join(f"{count} {reason}" for reason, count in counts.most_common(8))
