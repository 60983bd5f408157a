"""Crystal structures as tables hold them: pymatgen's dictionaries, and CIF text."""

import warnings
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from mlipflow import limits
from mlipflow.data.elements import numbers_of
from mlipflow.data.frame import Frame, LeftOut, Source
from mlipflow.data.json_records import parsed
from mlipflow.data.readers.labels import ReadOptions
from mlipflow.data.text import lines_of

SPREADSHEET_CELL = 32_767  # characters


class Unusable(Exception):
    """Why one structure can't be used."""


def to_frame(structure: Any) -> Frame:
    if isinstance(structure, str):
        if len(structure) == SPREADSHEET_CELL:
            raise Unusable("a spreadsheet cut the structure short")
        structure = (
            parsed(structure.encode(), "A structure") if structure.lstrip().startswith("{") else _parse_cif(structure)
        )
    if not structure:
        raise Unusable("no structure")
    sites, lattice = structure["sites"], structure.get("lattice")
    species = [site["species"] for site in sites]
    if any(len(kinds) != 1 or abs(float(kinds[0].get("occu", 1)) - 1) > 1e-6 for kinds in species):
        raise Unusable("disordered structure")
    symbols = [kinds[0]["element"] for kinds in species]
    cell = np.array(lattice["matrix"], float) if lattice else np.zeros((3, 3))
    if sites[0].get("xyz") is not None:
        positions = np.array([site["xyz"] for site in sites], float)
    else:
        positions = np.array([site["abc"] for site in sites], float) @ cell
    pbc = np.array((lattice.get("pbc") or [True] * 3) if lattice else [False] * 3, bool)
    return Frame(np.array(numbers_of(symbols)), positions, cell, pbc)


def _parse_cif(text: str) -> dict[str, Any]:
    from pymatgen.io.cif import CifParser

    if len(text) > limits.BYTES_PER_CIF:
        raise Unusable(f"a CIF of over {limits.BYTES_PER_CIF:,} bytes, which is the limit")
    try:
        with warnings.catch_warnings(action="ignore"):
            parser = CifParser.from_str(text.replace("\N{NO-BREAK SPACE}", " "))
            structures = parser.parse_structures(primitive=False, on_error="raise")
    except Exception as error:  # pymatgen raises every kind
        raise Unusable("unreadable CIF") from error
    if len(structures) > 1:
        raise Unusable("a CIF with several structures")
    if structures[0].is_ordered and any("Incorrect stoichiometry" in warning for warning in parser.warnings):
        raise Unusable("the CIF's atoms don't match its formula")
    return structures[0].as_dict()


def read_cif(path: Path, options: ReadOptions) -> Iterator[Frame | LeftOut]:
    try:
        frame = to_frame("".join(islice(lines_of(path), limits.BYTES_PER_CIF + 1)))
    except Unusable as reason:
        yield LeftOut(str(path), 0, str(reason), path.stem)
    else:
        frame.source, frame.name = Source(str(path), "CIF"), path.stem
        yield frame
