"""From files to one clean data set, with an account of all that was left out."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from mlipflow import limits
from mlipflow.data.contradictions import conflicts, two_answers
from mlipflow.data.dataset import Dataset
from mlipflow.data.elements import NUMBERS
from mlipflow.data.families import equal
from mlipflow.data.frame import Frame, LeftOut
from mlipflow.data.neighbours import find_edges
from mlipflow.data.own_keys import unpack
from mlipflow.data.placeholders import drop_placeholders
from mlipflow.data.readers import Given, name_of, read_all
from mlipflow.data.readers.keys import WORDS
from mlipflow.data.readers.labels import ReadOptions
from mlipflow.data.sampling import sample
from mlipflow.errors import UserError, listing
from mlipflow.study import Reading, Selection
from mlipflow.targets import FORMATION_ENERGY, POTENTIAL

OVERLAP = 0.3  # Å
ISOLATED = 8.0  # Å to its own images, for a lone atom that isn't marked as isolated
LARGEST_FORMATION_ENERGY = 15.0  # eV/atom
MOST_ZERO_ENERGIES = 3  # a few may be the zero of a scale, and are left to the label check


@dataclass
class Collection:
    data: Dataset = field(default_factory=lambda: Dataset.from_frames([]))
    isolated: list[Frame] = field(default_factory=list)
    left_out: list[LeftOut] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)  # on what is used

    @property
    def faults(self) -> list[LeftOut]:
        return [entry for entry in self.left_out if entry.fault]

    def leave_out(self, reasons: dict[int, str], fault: bool) -> None:
        if reasons:
            self.left_out += [self.data[k].left_out(reason, fault) for k, reason in reasons.items()]
            self.data = self.data.take(np.delete(np.arange(len(self.data)), list(reasons)))


def collect(names: Given, options: ReadOptions, selection: Selection | None = None) -> Collection:
    """Read, select and check. Faults are recorded, not raised: see `refuse_faults`."""
    selection, found, placeholders = selection or Selection(), Collection(), defaultdict[str, Counter[str]](Counter)

    def cleaned(frames: Iterable[Frame]) -> Iterator[Frame]:
        for frame in frames:
            if fault := _fault(frame, options):
                found.left_out.append(frame.left_out(fault, fault=True))
                continue
            for what in drop_placeholders(frame):
                placeholders[what][frame.source.path] += 1
            if options.target and _is_unlabelled(frame):
                found.left_out.append(frame.left_out("only placeholder zeros for labels"))
            else:
                yield frame

    chosen = (frame for frame in _frames(names, options, found) if _selected(frame, selection))
    found.data = data = Dataset.from_frames(cleaned(sample(chosen, selection.limit, selection.split_seed)))
    if options.target is POTENTIAL and (zero := data.rows["energy"] == 0).sum() > MOST_ZERO_ENERGIES:
        data.rows["energy"][zero] = np.nan
        placeholders["an energy of exactly 0, which counts as absent"].update(
            data[k].source.path for k in np.flatnonzero(zero)
        )
    repeats, originals = equal(data.rows["content"])
    found.leave_out(dict.fromkeys(repeats[repeats != originals].tolist(), "exact duplicate"), fault=False)
    # Where the settings differ, that is the cause to name.
    if options.target is POTENTIAL and not options.reading.mix_settings and not conflicts(found.data):
        found.leave_out(two_answers(found.data), fault=True)
    found.cautions = [
        f"{sum(files.values())} structures have {what} ({listing(files, 3)})." for what, files in placeholders.items()
    ]
    found.cautions += _origins(found.data)
    return found


def _origins(data: Dataset) -> list[str]:
    kinds = {"are model-labelled, not DFT: errors on them show only how alike two models are": data.model_labelled}
    kinds["are charged, and a model of them holds for that charge alone"] = (data.rows["charge"] != 0) & data.rows[
        "pbc"
    ].any(1)
    cautions = []
    for what, marked in kinds.items():
        if marked.any():
            files = dict.fromkeys(data.sources[k].path for k in np.unique(data.rows["source"][marked]))
            cautions.append(f"{marked.sum()} structures {what} ({listing(files, 3)}).")
    return cautions


def _is_unlabelled(frame: Frame) -> bool:
    return frame.energy is None and frame.forces is None and frame.stress is None


def _frames(names: Given, options: ReadOptions, found: Collection) -> Iterator[Frame]:
    reading, used, present = options.reading, set[str](), ""
    unmet: dict[str, Callable[[Frame], bool]] = {}  # settings that no frame has answered to yet
    if options.target and reading.group_key:
        unmet[f"has the key {reading.group_key} (--group-key)"] = lambda f: f.group.startswith(f"{reading.group_key}=")
    if options.target and reading.weight_key and options.is_main:
        unmet[f"has the key {reading.weight_key} (--weight-key)"] = lambda f: (
            reading.weight_key in unpack(f.own_keys).info
        )
    unmet |= {f"is in --part {part.text!r}": part.holds for part in options.parts if options.is_main}
    for frame in read_all(names, options):
        if isinstance(frame, LeftOut):
            found.left_out.append(frame)
            continue
        used.update(frame.source.keys.values())
        unmet = {what: test for what, test in unmet.items() if not test(frame)}
        if options.target and _is_unlabelled(frame):
            present = frame.source.keys.get("found", present)
            found.left_out.append(frame.left_out(f"no labels; its keys are: {present}" if present else "no labels"))
        elif options.target is POTENTIAL and _is_isolated(frame):
            found.isolated.append(frame)
        else:
            yield frame
    if not used:
        return
    for label in WORDS if options.target is POTENTIAL else ():
        if (key := getattr(reading, f"{label}_key")) not in (None, "none") and key not in used:
            keys = present or listing(sorted(used))
            raise UserError(f"No frame of {name_of(names)} has the key {key} (--{label}-key). Keys found: {keys}.")
    for what in unmet:
        raise UserError(f"No frame of {name_of(names)} {what}. Check its spelling.")


def _is_isolated(frame: Frame) -> bool:
    if len(frame) > 1 or frame.energy is None or not math.isfinite(frame.energy):
        return False
    marked = frame.config_type.lower().replace("_", "") == "isolatedatom"
    return marked or not frame.pbc.any() or (frame.volume > 300 and not len(find_edges(frame, ISOLATED).i))


def _selected(frame: Frame, selection: Selection) -> bool:
    small = selection.max_atoms is None or len(frame) <= selection.max_atoms
    return small and (selection.element is None or NUMBERS[selection.element] in frame.numbers)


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
