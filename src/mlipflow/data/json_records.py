"""Streaming the objects of a JSON array or a JSON Lines file."""

import codecs
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ijson
import orjson
from xopen import xopen

from mlipflow.data.text import head, lines_of
from mlipflow.errors import UserError


def json_records(path: Path) -> Iterator[dict[str, Any]]:
    start = head(path, 1024)
    mark = len(codecs.BOM_UTF8) * start.startswith(codecs.BOM_UTF8)  # ijson takes bytes, and no such mark
    start = start[mark:].lstrip()
    indented = start.partition(b"\n")[0].strip() == b"{"
    array = start[:1] == b"["
    for value in _streamed(path, "item" if array else "", mark) if array or indented else _lines(path):
        if not isinstance(value, dict):
            raise UserError(f"{path} holds {str(value)[:40]!r} where a record should be. Save one object a structure.")
        structure = value.get("structure") or value.get("cif")
        if isinstance(structure, dict) and "sites" not in structure:  # by columns, as pandas saves by default
            yield from ({name: column[row] for name, column in value.items()} for row in structure)
        else:
            yield value


def _streamed(path: Path, prefix: str, skip: int) -> Iterator[Any]:
    with xopen(path, "rb", threads=0) as file:
        try:
            file.read(skip)
            yield from ijson.items(file, prefix, use_float=True, multiple_values=True)
        except ijson.JSONError as error:
            reason = str(error).partition("\n")[0]
            if "premature EOF" in reason or "Incomplete" in reason:
                raise EOFError("its JSON is not closed") from error
            raise ValueError(reason) from error


def _lines(path: Path) -> Iterator[Any]:
    for number, line in enumerate(lines_of(path), 1):
        if not line.isspace():
            try:
                # Python writes NaN, which is no JSON; it must reach the checks that name the frame.
                yield json.loads(line) if "NaN" in line or "Infinity" in line else orjson.loads(line)
            except ValueError as error:
                if not line.endswith("\n") and not line.rstrip().endswith("}"):
                    raise EOFError(f"it ends inside line {number}") from error
                raise UserError(f"{path}, line {number} is not JSON ({error}). Mend or remove the line.") from error
