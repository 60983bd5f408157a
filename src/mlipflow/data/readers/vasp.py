"""VASP's OUTCAR and vasprun.xml: the same labels and the same account of the settings from both."""

import re
import warnings
from collections.abc import Iterator, Mapping
from itertools import count, islice
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import numpy as np

from mlipflow import units
from mlipflow.data.frame import Frame, LeftOut, Source
from mlipflow.data.readers.labels import ASE_STRESS, VASP_STRESS, ReadOptions, to_stress
from mlipflow.data.text import lines_of
from mlipflow.targets import POTENTIAL

UNCONVERGED = "SCF not converged"
MACHINE_LEARNED = "predicted by VASP's force field"
STEP_END = "FREE ENERGIE OF THE ION-ELECTRON SYSTEM"


def read_outcar(path: Path, options: ReadOptions) -> Iterator[Frame | LeftOut]:
    from ase.io.vasp_parsers import vasp_outcar_parsers as ase

    lines = lines_of(path)
    header = _until(lines, r"Iteration +\d|ML FORCE|\(ML\)")
    text = "".join(header)
    if not re.search(r"Iteration +\d|ML", "".join(header[-1:])):
        raise EOFError("it ends before its first step")
    tags = _outcar_tags(text)
    keys = {"energy": "free energy TOTEN", "forces": "TOTAL-FORCE", "stress": "in kB"}
    source = Source(str(path), "OUTCAR", keys, theory=_theory(tags, re.findall(r"TITEL\s*=(.*)", text)))
    species = ase.OutcarHeaderParser([ase.SpeciesTypes(), ase.IonsPerSpecies()]).build(header)
    parser = ase.OutcarChunkParser(species, [ase.Cell(), ase.PositionsAndForces(), ase.Stress(), ase.Energy()])

    indices, after_scf = count(), False
    while (step := _until(lines, STEP_END)) and STEP_END in step[-1]:
        learned, ending = "ML" in step[-1], list(islice(lines, 4))
        if len(ending) < 4 or not ending[-1].endswith("\n"):
            break
        cycles = re.findall(r"Iteration +\d+\( *(\d+)\)", text := "".join(step))
        if learned and not after_scf:  # after an SCF step, the force field only repeats that step
            yield LeftOut(str(path), next(indices), MACHINE_LEARNED)
        elif not learned and ("EDIFF was not reached" in text or int(cycles[-1] if cycles else 1) >= int(tags["NELM"])):
            yield LeftOut(str(path), next(indices), UNCONVERGED)
        elif not learned:
            yield from_results(parser.build(step + ending), source, next(indices), options)
        after_scf = not learned
    if not any("General timing" in line for line in step):
        raise EOFError("VASP had not finished")


def _until(lines: Iterator[str], pattern: str) -> list[str]:
    taken, search = [], re.compile(pattern).search
    for line in lines:
        taken.append(line)
        if search(line):
            break
    return taken


def _outcar_tags(header: str) -> dict[str, Any]:
    # The last value is the one that VASP used; earlier ones echo the INCAR.
    names = "NELM|ENCUT|METAGGA|GGA|LHFCALC|AEXX|IVDW|LUSE_VDW"
    tags: dict[str, Any] = dict(re.findall(rf"^\s*({names})\s*=\s*([^\s;]+)", header, re.MULTILINE))
    for name in ("LDAUL", "LDAUU", "LDAUJ"):
        if match := re.search(rf"for each species {name} =(.*)", header):
            tags["LDAU"], tags[name] = True, match[1].split()
    return tags


def _theory(tags: Mapping[str, Any], potcars: list[str]) -> dict[str, str]:
    def on(name: str) -> bool:
        return str(tags.get(name)).strip(". ").upper() not in ("NONE", "F", "FALSE", "--", "0", "")

    gga = str(tags["GGA"]) if on("GGA") else "PE" if all("PBE" in potcar for potcar in potcars) else "the POTCAR's"
    functional = (str(tags["METAGGA"])[:5] if on("METAGGA") else gga).upper()  # OUTCAR prints five letters
    theory = {
        "VASP functional": functional + (f" with {float(tags['AEXX']):g} exact exchange" if on("LHFCALC") else ""),
        "dispersion": f"IVDW={tags['IVDW']}" if on("IVDW") else "non-local" if on("LUSE_VDW") else "none",
        "cutoff": f"{float(tags['ENCUT']):.0f} eV",
    }
    for k, potcar in enumerate(potcars):
        element = re.split(r"[^A-Za-z]", potcar.split()[1])[0]
        u = float(tags["LDAUU"][k]) - float(tags["LDAUJ"][k]) if on("LDAU") and int(tags["LDAUL"][k]) >= 0 else 0
        theory |= {f"POTCAR of {element}": " ".join(potcar.split()), f"U of {element}": f"{u:.1f} eV"}
    return theory


def read_vasprun(path: Path, options: ReadOptions) -> Iterator[Frame | LeftOut]:
    try:
        run, cut = _parse_vasprun(path, strict=True), None
    except (ParseError, SyntaxError) as error:
        cut = EOFError(f"its XML breaks off: {error}")
        try:
            run = _parse_vasprun(path, strict=False)
        except (AttributeError, IndexError, SyntaxError):
            raise cut from error
    tags = {"ENCUT": run.parameters.get("ENMAX"), **run.parameters, **run.incar}
    tags |= {name: run.parameters[name] for name in ("LDAUL", "LDAUU", "LDAUJ") if name in run.parameters}
    keys = {"energy": "e_fr_energy", "forces": "forces", "stress": "stress"}
    source = Source(str(path), "vasprun.xml", keys, theory=_theory(tags, run.potcar_symbols))

    computed = list(reversed(run.ionic_steps))
    for index, entry in enumerate(run.md_data or run.ionic_steps):
        if not computed or (run.md_data and computed[-1]["structure"] != entry["structure"]):
            yield LeftOut(str(path), index, MACHINE_LEARNED)
        elif len((step := computed.pop())["electronic_steps"]) >= tags["NELM"]:
            yield LeftOut(str(path), index, UNCONVERGED)
        else:
            yield _vasprun_frame(step, float(tags.get("PSTRESS", 0)), source, index, options)
    if cut:
        raise cut


def _parse_vasprun(path: Path, strict: bool) -> Any:
    from pymatgen.io.vasp import Vasprun

    with warnings.catch_warnings(action="ignore"):
        return Vasprun(path, parse_dos=False, parse_eigen=False, parse_potcar_file=False, exception_on_bad_xml=strict)


def _vasprun_frame(step: dict[str, Any], pressure: float, source: Source, index: int, options: ReadOptions) -> Frame:
    crystal = step["structure"]
    frame = Frame(
        np.array(crystal.atomic_numbers), crystal.cart_coords, crystal.lattice.matrix.copy(), np.ones(3, bool)
    )
    energy = step["e_fr_energy"] - pressure * units.STRESS["kbar"] * frame.volume  # vasprun.xml holds the enthalpy
    return _labelled(frame, {**step, "energy": energy}, VASP_STRESS, source, index, options)


def from_results(atoms: Any, source: Source, index: int, options: ReadOptions) -> Frame:
    """A step that ASE parsed from a DFT code's output."""
    results = atoms.calc.results
    results = {**results, "energy": results.get("free_energy", results["energy"])}
    return _labelled(Frame.from_atoms(atoms), results, ASE_STRESS, source, index, options)


def _labelled(
    frame: Frame, results: dict[str, Any], stress: tuple[str, str], source: Source, index: int, options: ReadOptions
) -> Frame:
    frame.source, frame.index, frame.group = source, index, f"run={source.path}"
    if options.target is POTENTIAL:
        given = {
            k: v for k, v in results.items() if getattr(options.reading, f"{k}_key", "none") != "none" and v is not None
        }
        frame.energy = given.get("energy")
        frame.forces = np.array(given["forces"], float) if "forces" in given else None
        frame.stress = to_stress(np.array(given["stress"], float), *stress, frame.volume) if "stress" in given else None
    return frame
