"""Quantum ESPRESSO's pw.x output."""

import io
import re
from collections.abc import Iterator
from pathlib import Path

from ase.io.espresso import read_espresso_out

from mlipflow.data.frame import Frame, LeftOut, Source
from mlipflow.data.readers.labels import Wanted
from mlipflow.data.readers.vasp import UNCONVERGED, from_results
from mlipflow.data.text import lines_of


def read_espresso(path: Path, wanted: Wanted) -> Iterator[Frame | LeftOut]:
    text = "".join(lines_of(path))
    finished = "JOB DONE" in text[-2000:]
    if not finished:  # keep the steps that were followed by another
        text = text[: max(text.rfind("ATOMIC_POSITIONS"), 0)]
    keys = {"energy": "! total energy", "forces": "Forces acting on atoms", "stress": "total stress"}
    source = Source(str(path), "Quantum ESPRESSO", keys)
    # How each SCF cycle that printed an energy ended; an unconverged one prints it only if the run goes on.
    cycles = re.split(r"^!+\s+total energy", text, flags=re.MULTILINE)[1:]
    ends = [match[1] for cycle in cycles if (match := re.search(r"convergence (has been|NOT) achieved", cycle))]
    index = 0
    for atoms in read_espresso_out(io.StringIO(text), slice(None)) if cycles else ():
        if atoms.calc.results.get("energy") is not None:
            failed = ends[index : index + 1] == ["NOT"]
            yield LeftOut(str(path), index, UNCONVERGED) if failed else from_results(atoms, source, index, wanted)
            index += 1
    for extra in range(text.count("convergence NOT achieved") - ends.count("NOT")):
        yield LeftOut(str(path), index + extra, UNCONVERGED)
    if not finished:
        raise EOFError("it has no 'JOB DONE'")
