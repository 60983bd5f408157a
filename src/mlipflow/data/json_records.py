"""Streaming the objects of a JSON or JSON Lines file, within limits."""

import codecs
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import ijson
import numpy as np
import orjson

from mlipflow import limits
from mlipflow.data.text import head, lines_of, open_bytes
from mlipflow.errors import UserError

LONGEST_FIRST_LINE = 1_000_000  # bytes; a file that starts with a longer one is streamed as one object
VALUES_PER_SITE = 100  # what a site of a structure may bring with it
_DEPTHS = np.zeros(256, np.int8)
_DEPTHS[list(b"[{")], _DEPTHS[list(b"]}")] = 1, -1


class _Meter:
    """Counts what a parser is given, since a short text can become an enormous object."""

    def __init__(self, where: object, file: IO[bytes] | None = None) -> None:
        self.where, self.file = where, file
        self.restart()

    def restart(self) -> None:
        self.values = self.depth = self.since_comma = 0

    def read(self, size: int) -> bytes:
        assert self.file
        self.count(chunk := self.file.read(size))
        return chunk

    def count(self, chunk: bytes) -> None:
        opened, commas = chunk.count(b"[") + chunk.count(b"{"), chunk.count(b",")
        sites = chunk.count(b'"species"') + chunk.count(b"_cell_length_a")
        self.values += opened + commas - VALUES_PER_SITE * sites
        self.since_comma = 0 if commas else self.since_comma + len(chunk)
        depths = self.depth + np.cumsum(_DEPTHS[np.frombuffer(chunk, np.uint8)], dtype=np.int32)
        self.depth = int(depths[-1]) if chunk else self.depth
        if depths.max(initial=0) > limits.NESTING:
            raise UserError(
                f"{self.where} is nested over {limits.NESTING} deep, which is the limit. Save flat records."
            )
        if self.values > limits.VALUES_PER_RECORD or self.since_comma > limits.BYTES_PER_RECORD:
            raise UserError(
                f"{self.where} has a record of over {limits.VALUES_PER_RECORD:,} values besides its sites, or one of "
                f"over {limits.BYTES_PER_RECORD:,} bytes, which are the limits. Save one structure a line."
            )


def parsed(text: bytes, where: str) -> Any:
    if len(text) > limits.VALUES_PER_RECORD:  # a shorter one is harmless to these parsers
        meter = _Meter(where)
        for start in range(0, len(text), 2**20):
            meter.count(text[start : start + 2**20])
    try:
        # Python writes NaN, which is no JSON; it must reach the checks that name the frame.
        return json.loads(text) if b"NaN" in text or b"Infinity" in text else orjson.loads(text)
    except RecursionError as error:
        raise ValueError("it is nested too deeply") from error


def json_records(path: Path) -> Iterator[dict[str, Any]]:
    """An array's items, or the file's objects. One that holds records under their ids comes an entry at a time."""
    start = head(path, LONGEST_FIRST_LINE)
    mark = len(codecs.BOM_UTF8) * start.startswith(codecs.BOM_UTF8)  # ijson takes bytes, and no such mark
    first_line = codecs.utf_8_decode(start[mark:])[0].lstrip().partition("\n")[0].strip()
    is_lines = first_line.startswith("{") and first_line.count("{") == first_line.count("}")
    for value in _lines(path) if is_lines else _streamed(path, mark, first_line.startswith("[")):
        if not isinstance(value, dict):
            raise UserError(f"{path} holds {str(value)[:40]!r} where a record should be. Save one object a structure.")
        yield value


def _streamed(path: Path, skip: int, is_array: bool) -> Iterator[Any]:
    with open_bytes(path) as file:
        file.read(skip)
        meter, options = _Meter(path, file), {"use_float": True, "multiple_values": True}
        try:
            for value in (
                ijson.items(meter, "item", **options) if is_array else _objects(ijson.kvitems(meter, "", **options))
            ):
                meter.restart()
                yield value
        except ijson.JSONError as error:
            reason = str(error).partition("\n")[0]
            if "premature EOF" in reason or "Incomplete" in reason:
                raise EOFError("its JSON is not closed") from error
            raise ValueError(reason) from error


def _objects(entries: Iterator[tuple[str, Any]]) -> Iterator[dict[str, Any]]:
    whole: dict[str, Any] = {}
    for key, value in entries:
        if not whole and isinstance(value, dict) and re.search(r"\d$", key):
            yield {key: value}
            continue
        if key in whole:  # the next object has begun
            yield whole
            whole = {}
        whole[key] = value
    if whole:
        yield whole


def _lines(path: Path) -> Iterator[Any]:
    for number, line in enumerate(lines_of(path), 1):
        if not line.isspace():
            try:
                yield parsed(line.encode(), f"{path}, line {number}")
            except ValueError as error:
                if not line.endswith("\n") and not line.rstrip().endswith("}"):
                    raise EOFError(f"it ends inside line {number}") from error
                raise UserError(f"{path}, line {number} is not JSON ({error}). Mend or remove the line.") from error
