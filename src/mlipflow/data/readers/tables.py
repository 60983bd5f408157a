"""CSV tables, as scripts and spreadsheets save them."""

import csv
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from mlipflow import limits
from mlipflow.data.frame import Frame, LeftOut
from mlipflow.data.readers.keys import NAMES, tidy
from mlipflow.data.readers.labels import ASE_STRESS, ReadOptions
from mlipflow.data.readers.layouts import STRUCTURE_KEYS
from mlipflow.data.readers.records import read_records
from mlipflow.data.text import lines_of
from mlipflow.errors import UserError

DELIMITERS = ",;\t|"


def read_csv(path: Path, options: ReadOptions) -> Iterator[Frame | LeftOut]:
    lines = lines_of(path)
    for line in islice(lines, 50):  # a title may stand above the header
        for delimiter in DELIMITERS:
            header = [
                name.strip()
                for name in next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True), [])
            ]
            if any(tidy(name) in STRUCTURE_KEYS for name in header):
                header = [tidy(name) if tidy(name) in STRUCTURE_KEYS + NAMES else name for name in header]
                return read_records(_records(path, header, _rows(lines, delimiter)), path, "CSV", options, ASE_STRESS)
    raise UserError(f"{path} has no column named 'structure' or 'cif'. Give the structures' column one of these names.")


def _records(path: Path, header: list[str], rows: Iterator[list[str]]) -> Iterator[dict[str, str]]:
    if repeated := {name for name in header if name and header.count(name) > 1}:
        raise UserError(f"{path} has two columns named {min(repeated)}. Rename one.")
    for index, row in enumerate(rows):
        if any(cell.strip() for cell in row[len(header) :]):
            raise UserError(f"{path}, row {index} has more cells than the header. Quote cells that hold the delimiter.")
        if [tidy(cell) for cell in row[: len(header)] if len(cell) < 99] != [tidy(name) for name in header]:
            yield dict(zip(header, row + [""] * len(header), strict=False))


def _rows(lines: Iterator[str], delimiter: str) -> Iterator[list[str]]:
    def checked(line: str) -> str:
        if line.count(delimiter) > limits.VALUES_PER_RECORD:
            raise ValueError(f"a row has over {limits.VALUES_PER_RECORD:,} cells, which is the limit")
        return line

    csv.field_size_limit(limits.BYTES_PER_RECORD)
    try:
        for row in csv.reader(map(checked, lines), delimiter=delimiter, skipinitialspace=True, strict=True):
            if any(cell.strip() for cell in row):
                yield row
    except csv.Error as error:
        if "end of data" in str(error):
            raise EOFError("a quoted cell is not closed") from error
        raise


def read_id_prop(path: Path, options: ReadOptions) -> Iterator[Frame | LeftOut]:
    """A folder of CIFs with a table of their names and targets, with or without a header."""
    delimiter = next((d for d in ";\t" if d in next(lines_of(path), "")), ",")
    rows = _rows(lines_of(path), delimiter)
    first = next(rows, None)
    if first is None:
        return iter(())
    if len(first) > 1 and tidy(first[1])[:1].isalpha() and not _cif(path, first[0]).is_file():
        header = ["id", *(["target"] if len(first) == 2 and not options.reading.target else first[1:])]
    else:
        header, rows = ["id", "target"], chain([first], rows)

    def with_cifs() -> Iterator[dict[str, str]]:
        for record in _records(path, header, rows):
            cif = _cif(path, record["id"])
            yield record | {"cif": "".join(lines_of(cif)) if cif.is_file() else ""}

    return read_records(with_cifs(), path, "CIF folder", options, ASE_STRESS)


def _cif(table: Path, name: str) -> Path:
    return table.with_name(Path(name.strip().removesuffix(".cif")).name + ".cif")
