"""VASP's vasprun.xml, as a stream. Its units are fixed, and it tells convergence."""

from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError, iterparse

import numpy as np

from mlipflow import limits, units
from mlipflow.data.frame import Frame, LeftOut, Source
from mlipflow.data.readers import vasp
from mlipflow.data.readers.labels import ReadOptions
from mlipflow.data.readers.steps import Run, Step, number_in, numbers_in
from mlipflow.data.text import open_bytes

KEYS = {"energy": "e_fr_energy", "forces": "forces", "stress": "stress"}
WANTED = ("incar", "parameters", "atominfo", "structure", "varray", "energy", "scstep", "calculation")


def read_vasprun(path: Path, options: ReadOptions) -> Iterator[Frame | LeftOut]:
    run, tags = Run(Source(str(path), "vasprun.xml", dict(KEYS)), options), vasp.Tags({})
    step, cycles, is_first = Step(), list[float](), True
    for part, in_calculation in _parts(path):
        name = part.get("name", "").strip()
        if part.tag in ("incar", "parameters"):
            tags.values = _settings(part) | tags.values  # the INCAR's stand: some versions cut lists in the others
        elif part.tag == "atominfo":
            _set_up(run, tags, part)
        elif part.tag == "scstep":
            cycles.append(number_in(part.findtext("energy/i[@name='e_fr_energy']", "")))
        elif part.tag == "structure" and not name:
            run.cell = _array(part.find("crystal/varray[@name='basis']"))
            step.positions = _array(part.find("varray[@name='positions']")) @ run.cell
        elif name == "forces":
            step.forces = _array(part)
        elif name == "stress":
            step.stress = _array(part) * vasp.KBAR
        elif part.tag == "calculation":
            step, cycles = Step(), []
        elif part.tag == "energy" and not in_calculation:
            yield run.entry(Step(problem=vasp.MACHINE_LEARNED))
        elif part.tag == "energy" and step.energy is None:
            enthalpy = number_in(part.findtext("i[@name='e_fr_energy']", ""))
            step.energy = enthalpy - tags.number("PSTRESS") * units.STRESS["kbar"] * abs(np.linalg.det(run.cell))
            step.problem = "" if cycles else vasp.MACHINE_LEARNED if tags.text("ML_LMLFF") else vasp.NOT_SCF
            # Early versions of VASP 5 don't record IVDW here. It shows as an energy that is added after the SCF loop.
            # A linear response runs more cycles after the ground state's, so no cycle may have had this energy.
            is_added = cycles and cycles[-1] > step.energy and not (abs(np.array(cycles) - step.energy) <= 2e-3).any()
            if is_first and is_added and run.theory["dispersion"] == "none":
                run.theory["dispersion"] = vasp.CORRECTED
            yield run.entry(vasp.judged(step, tags, len(cycles), is_first))
            is_first = False
    if not run.count:
        yield LeftOut(str(path), 0, "no total energy")


def _parts(path: Path) -> Iterator[tuple[Element, bool]]:
    """The wanted children of the root and of each calculation. All else is dropped as it comes."""
    stack, held = list[Element](), 0
    with open_bytes(path) as file:
        try:
            for event, element in iterparse(file, ("start", "end")):
                if event == "start":
                    stack.append(element)
                    if len(stack) > limits.NESTING or (held := held + 1) > limits.VALUES_PER_RECORD // 3:
                        raise ValueError("its XML is nested too deeply, or one element is too large")
                    continue
                stack.pop()
                in_calculation = len(stack) > 1 and stack[1].tag == "calculation"
                outer = stack[1 + in_calculation :]
                if not outer and element.tag in WANTED:
                    yield element, in_calculation
                if stack and not (outer and outer[0].tag in WANTED):
                    stack[-1].remove(element)
                    held = 0
        except ParseError as error:
            raise EOFError(f"its XML breaks off: {error}") from error


def _settings(part: Element) -> dict[str, str]:
    """Of two with one name the first counts: later ones are for response functions."""
    entries = [each for each in part.iter() if each.tag in ("i", "v")]
    return {each.get("name", "").strip(): each.text or "" for each in reversed(entries)}


def _set_up(run: Run, tags: vasp.Tags, atominfo: Element) -> None:
    types = [[cell.text or "" for cell in row] for row in atominfo.iterfind("array[@name='atomtypes']/set/rc")]
    potcars, valences = [row[4].strip() for row in types], [number_in(row[3]) for row in types]
    counts = [int(row[0]) for row in types]
    # From the POTCARs, since some versions cut the symbols themselves short.
    run.set_elements([vasp.potcar_element(each) for each in potcars], counts)
    tags.values["ENCUT"] = tags.values.get("ENMAX") or tags.values.get("ENCUT")
    vasp.set_up(run, tags, potcars, counts, valences)


def _array(varray: Element | None) -> np.ndarray:
    if varray is None:
        raise ValueError("a structure lacks its cell or its positions")
    return np.array([numbers_in(row.text or "", 3) for row in varray])
