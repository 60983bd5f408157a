"""Units that a file states in keys such as `energy_unit=hartree`."""

import re
from collections.abc import Mapping
from typing import Any

from mlipflow.errors import UserError

_SETTINGS = {
    "energy_unit": "energy|energies",
    "force_unit": "forces?",
    "stress_unit": "stress(es)?|virials?",
    "length_unit": "length|distance|pos|positions?|coord(inate)?s?|lattice|cell",
}
_SPELLINGS = {
    "Ha": r"hartrees?|ha|e_?h",
    "Ry": r"rydbergs?|ryd?",
    "eV": r"ev|electronvolts?",
    "Bohr": r"bohrs?|a_?0",
    "A": r"[aå]ngstr(o|ö|oe)ms?|angs?|aa?|å",
    "kcal": r"kcal",
    "kJ": r"kj",
    "GPa": r"gpa",
    "kbar": r"kbar|kb",
}
_ATOMIC = {"energy_unit": "Ha", "force_unit": "Ha/Bohr", "stress_unit": "Ha/Bohr3", "length_unit": "Bohr"}


def unit_keys(keys: tuple[str, ...]) -> dict[str, str]:
    """Those of the keys that state a unit, with the setting of each. `units` may hold several."""
    found = {key: "" for key in keys if key.lower() in ("unit", "units")}
    for setting, word in _SETTINGS.items():
        pattern = rf"((ref|dft)_)?({word})[-_ ]?units?|units?[-_ ]?({word})"
        found |= {key: setting for key in keys if re.fullmatch(pattern, key.lower())}
    return found


def stated_units(stated: Mapping[str, tuple[str, Any]], known: Mapping[str, Any], where: str) -> dict[str, Any]:
    """`stated` has each key's setting and value, and `known` each setting's units."""
    found: dict[str, Any] = {}
    for key, (setting, value) in stated.items():
        text = str(value).strip().lower()
        if re.fullmatch(r"a\.?u\.?|atomic([ _]units)?", text):
            found |= {setting: _ATOMIC[setting]} if setting else _ATOMIC
        elif setting and (unit := _spelt(text)) in known[setting]:
            found[setting] = unit
        elif setting == "energy_unit" and (unit := _spelt(text).removesuffix("/atom")) in known[setting]:
            found |= {setting: unit, "energy_per_atom": True}
        elif setting or not _are_ours(text):
            raise UserError(
                f"{where} has {key}={str(value)[:60]}, which mlipflow can't interpret. Remove the key, and give the "
                "units with --energy-unit, --force-unit, --stress-unit and --length-unit."
            )
    return found


def _spelt(text: str) -> str:
    """As our flags spell it."""

    def word(match: re.Match[str]) -> str:
        return next((ours for ours, theirs in _SPELLINGS.items() if re.fullmatch(theirs, match[0])), match[0])

    return re.sub(r"a_?0|[^\W\d]+", word, re.sub(r"[\s^*(){}]", "", text.replace("_per_", "/").replace("³", "3")))


def _are_ours(text: str) -> bool:
    """For a free list such as `energy:eV, forces:eV/Ang`, or LAMMPS's name for these."""
    words = (word for word in re.findall(r"[^\W\d_]+", text) if not re.fullmatch("|".join(_SETTINGS.values()), word))
    return all(_spelt(word) in ("eV", "A", "metal", "ase", "json") for word in words)
