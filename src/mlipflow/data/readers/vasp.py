"""VASP's settings: the same account of them from each of its outputs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mlipflow.data.elements import element_in
from mlipflow.data.readers.labels import VASP_STRESS, stress_factor
from mlipflow.data.readers.steps import NOT_SCF, UNCONVERGED, Run, Step, numbers_in

MACHINE_LEARNED = "predicted by VASP's force field"
CORRECTED = "a correction (IVDW)"
RESPONSE = "a step of linear response"
KBAR = stress_factor(*VASP_STRESS, 1.0)  # with VASP's sign
POTCAR_FUNCTIONALS = {"PAW_PBE": "PE", "PAW_GGA": "91", "PAW_RPBE": "RP", "PAW": "CA", "US": "CA"}
SAME_DISPERSION = {1: 10, 2: 20}  # of IVDW


class Tags:
    """INCAR's tags, as text or as values."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.values = dict(values)

    def text(self, name: str) -> str:
        """Empty for one that is off or absent."""
        text = next(iter(str(self.values.get(name)).upper().replace("!", " ").replace("#", " ").split()), "").strip(
            ".;"
        )
        return "" if text in ("NONE", "F", "FALSE", "--", "0") else text

    def numbers(self, name: str) -> list[float]:
        return numbers_in(str(self.values.get(name, "")))

    def number(self, name: str, default: float = 0.0) -> float:
        return next((each for each in self.numbers(name) if each == each), default)


def potcar_element(title: str) -> str:
    first, *rest = title.split()
    return element_in(rest[0] if first.startswith(("PAW", "US")) else first)


def set_up(run: Run, tags: Tags, potcars: Sequence[str], counts: Sequence[int], valences: Sequence[float]) -> None:
    """The level of theory and the charge."""
    run.theory = {"code": "VASP", "VASP functional": _functional(tags, potcars)} | _dispersion(tags)
    if cutoff := tags.number("ENCUT"):
        run.theory["cutoff"] = f"{cutoff:.0f} eV"
    if "LASPH" in tags.values:
        run.theory["aspherical terms (LASPH)"] = "on" if tags.text("LASPH") else "off"
    for setting, name in (("spin-orbit coupling", "LSORBIT"), ("solvent", "LSOL")):
        run.theory[setting] = "on" if tags.text(name) else "none"
    run.theory["electric field"] = f"{tags.number('EFIELD'):g} eV/Å"

    hubbard: dict[str, set[str]] = {}
    shells, us, js = (tags.numbers(name) + [0.0] * len(potcars) for name in ("LDAUL", "LDAUU", "LDAUJ"))
    for potcar, shell, u, j in zip(potcars, shells, us, js, strict=False):
        run.theory[f"POTCAR of {potcar_element(potcar)}"] = " ".join(potcar.split()[:3])
        effective = u - j if tags.text("LDAU") and shell >= 0 else 0
        hubbard.setdefault(potcar_element(potcar), set()).add(f"{effective:.1f} eV")
    run.theory |= {f"U of {element}": " and ".join(sorted(values)) for element, values in hubbard.items()}

    if (electrons := tags.number("NELECT")) and len(valences) == len(counts) > 0:
        neutral = float(np.dot(counts, valences))
        if abs(neutral - electrons) > 0.005:
            run.charge = round(neutral - electrons, 3)
            run.source.keys["charge"] = f"NELECT is {electrons:g} where ZVAL gives {neutral:g}"


def _functional(tags: Tags, potcars: Sequence[str]) -> str:
    of_potcar = POTCAR_FUNCTIONALS.get(potcars[0].split()[0], "the POTCAR's") if potcars else "PE"
    name = tags.text("XC") or tags.text("METAGGA")[:5] or tags.text("GGA")[:2] or of_potcar  # OUTCAR cuts names so
    if tags.text("LHFCALC"):
        name += f" with {tags.number('AEXX', 0.25):.3g} exact exchange"
        name += f", screened at {screening:.3g}/Å" if (screening := tags.number("HFSCREEN")) else ""
    return name


def _dispersion(tags: Tags) -> dict[str, str]:
    if method := int(tags.number("IVDW")) or bool(tags.text("LVDW")):
        return {"dispersion": CORRECTED, "dispersion method": f"IVDW={SAME_DISPERSION.get(method, method)}"}
    return {"dispersion": "non-local" if tags.text("LUSE_VDW") else "none"}


def judged(step: Step, tags: Tags, cycles: int, is_first: bool) -> Step:
    """Without what is no label. `cycles` are the step's SCF iterations; 0 if unknown."""
    problem = step.problem
    if tags.number("ICHARG") >= 10 or tags.number("IALGO") in (2, 3, 4, 90) or tags.text("ALGO") in ("NONE", "NOTHING"):
        problem = NOT_SCF
    elif not is_first and (tags.text("LEPSILON") or tags.text("LCALCEPS") or tags.number("IBRION") in (7, 8)):
        problem = RESPONSE
    elif cycles >= tags.number("NELM", 60):
        problem = problem or UNCONVERGED
    # With ISIF = 1 only the trace is right. Its default is 0 in MD and with exact exchange, when none is printed.
    return replace(step, problem=problem, stress=step.stress if tags.number("ISIF", 2) >= 2 else None)
