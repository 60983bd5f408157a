"""Which of a frame's keys hold its labels."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from mlipflow.data import own_keys
from mlipflow.errors import UserError, listing

WORDS = {"energy": "free_energy|energy", "forces": "forces?", "stress": "stress(?:es)?|virials?"}
KNOWN_FAMILIES = ("", "ref", "dft")  # ASE's and NEP's keys, MACE's REF_*, GAP's dft_*
OTHER_ENERGIES = ("e_fr_energy", "uncorrected_total_energy", "potential_energy")  # VASP's, MPtrj's and ASE's names
# Names that may mean a label, and so must not be passed over in silence.
SHORT_NAMES = {
    "energy": r"e|u|e0|u0|ener|eng|pe|(ref_|dft_)?e_?(tot|total|pot|dft|scf|free|ref|ks|el|elec|fr)"
    r"|tot_?e|toten|pot_?eng?",
    "forces": r"f|frc|grad(ient)?s?",
    "stress": r"vir|sigma|strs|pressure_?tensor",
}
NOT_LABELS = re.compile(
    r"weight|._sigma|kinetic|formation|cohesive|hull|fermi|abs_|_std|max|units?$|^original_|^mlipflow_"
)
NOT_FORCES = re.compile(r"pos|vel|moment|mag|dipole|mask|spin|disp|coords|cell|image|^original_")
TARGET_KEYS = ("formation_energy_per_atom", "e_form", "eform", "formation_energy", "target")
NAMES = ("matpes_id", "material_id", "mp_id", "id", "name")


@dataclass(frozen=True)
class LabelKeys:
    sure: tuple[str, ...]  # they must agree
    alike: tuple[str, ...]  # all that may be the label, under whatever name


def label_keys(
    values: Mapping[str, Any], arrays: Mapping[str, Any], named: Mapping[str, str | None]
) -> dict[str, LabelKeys]:
    """For each label. `values` belong to the whole frame, `arrays` to its atoms, and `named` are the user's choices."""
    excluded = str(values.get(own_keys.NOT_LABELS, "")).split()
    sizes = {key: _size(value) for key, value in values.items() if key not in excluded}
    fitting = {
        "energy": [key for key, size in sizes.items() if size == 1 or family(key, "energy") in KNOWN_FAMILIES],
        "forces": [*(key for key, size in sizes.items() if size > 1), *(key for key in arrays if key not in excluded)],
        "stress": [key for key, size in sizes.items() if size > 1 or family(key, "stress") in KNOWN_FAMILIES],
    }
    families = {label: {key: f for key in fitting[label] if (f := family(key, label)) is not None} for label in WORDS}
    result = {}
    for label in WORDS:
        alike = [key for key in fitting[label] if _is_alike(key, label, arrays.get(key))]
        if name := named[label]:
            sure = [name] if name in values or name in arrays else []
        else:
            sure = _sure(label, families, named)
            sure = sure or [key for key in OTHER_ENERGIES if key in alike][:1]
        result[label] = LabelKeys(tuple(sure), tuple(alike))
    return result


def _sure(label: str, families: dict[str, dict[str, str]], named: Mapping[str, str | None]) -> list[str]:
    found = families[label]
    chosen = {family(key, each) for each, key in named.items() if key} - {None}
    whole_sets = set(families["energy"].values()) & set(families["forces"].values())
    if not (sure := [key for key, each in found.items() if each in chosen]):
        # Where the user chose among sets of labels, a set that lost doesn't supply the rest.
        among_sets = chosen & {*whole_sets, *KNOWN_FAMILIES}
        lost = {each for other, key in named.items() if key and among_sets for each in families[other].values()}
        sure = [key for key, each in found.items() if each in KNOWN_FAMILIES and each not in lost]
        sure += [key for key, each in found.items() if sure and not chosen and each in whole_sets and key not in sure]
    # The free energy is the one whose gradient the forces are.
    free = {found[key] for key in sure if "free_energy" in key.lower()}
    return [key for key in sure if found[key] not in free or "free_energy" in key.lower()]


def _size(value: Any) -> int:
    """About how many numbers it holds: 0 for words."""
    if not isinstance(value, str):
        return 2 if isinstance(value, list | np.ndarray) else int(not isinstance(value, bool | dict))
    numbers = re.fullmatch(r"[-+\d.,eEdD\s\[\]]*\d[-+\d.,eEdD\s\[\]]*|nan", value[:200], re.IGNORECASE)
    return 0 if not numbers else 1 + bool(re.search(r"\d[,\s]+[-+\d].*[,\s]", value[:200]))


def _is_alike(key: str, label: str, array: Any) -> bool:
    name = key.lower()
    if NOT_LABELS.search(name):
        return False
    if label == "forces" and isinstance(array, np.ndarray):
        is_vector = array.shape[1:] == (3,) and array.dtype.kind == "f"
        return is_vector and ("force" in name or not NOT_FORCES.search(name))
    return bool(re.search(WORDS[label], name) or re.fullmatch(SHORT_NAMES[label], name))


@lru_cache(maxsize=1000)
def family(key: str, label: str) -> str | None:
    """`ref` for REF_energy and energy_ref, and the empty text for energy."""
    match = re.fullmatch(rf"(?:(.*?)_)??(?:{WORDS[label]})(?:_(.*))?", key.lower())
    return None if not match or NOT_LABELS.search(key.lower()) else "_".join(filter(None, match.groups()))


@lru_cache(maxsize=256)
def target_key(keys: tuple[str, ...], named: str | None, path: str) -> str:
    found = [key for key in keys if tidy(key) in ((tidy(named),) if named else TARGET_KEYS)]
    if len(found) != 1:
        problem = f"has no column or key {named}" if named and not found else "has no one obvious formation energy"
        raise UserError(f"{path} {problem}. Name one of {listing(keys, 30)} with --target.")
    return found[0]


def tidy(key: str) -> str:
    return re.sub(r"[\s-]+", "_", key.strip().lower())


def name_in(values: Mapping[str, Any]) -> str:
    return next((str(values[key]).strip() for key in NAMES if values.get(key) is not None), "")
