"""One reader for each format. Each yields frames in ASE's units, and says what it left out."""

from collections.abc import Iterator, Sequence
from importlib import import_module
from typing import Any

from mlipflow.data.discover import Input, discover
from mlipflow.data.frame import Frame, LeftOut
from mlipflow.data.readers.labels import ReadOptions
from mlipflow.errors import UserError, listing

Given = Sequence[Any]  # files, folders and patterns, or else ASE's `Atoms`
NOT_NAMED = "model-labelled (name the file to use it)"


def read_all(given: Given, options: ReadOptions) -> Iterator[Frame | LeftOut]:
    if not are_paths(given):
        from mlipflow.data.readers.ase_files import read_atoms

        yield from read_atoms(given, options)
        return
    inputs = discover(given, labelled=options.target is not None)
    for item in inputs:
        for entry in _read_run(item, options, alone=len(inputs) == 1):
            unwanted = item.searched and isinstance(entry, Frame) and entry.source.model_labelled
            yield entry.left_out(NOT_NAMED) if isinstance(entry, Frame) and unwanted else entry


def are_paths(given: Given) -> bool:
    return all(isinstance(each, str) for each in given)


def name_of(given: Given) -> str:
    return listing(given) if are_paths(given) else "the given structures"


def _read_run(item: Input, options: ReadOptions, alone: bool) -> Iterator[Frame | LeftOut]:
    """Of a run with several outputs, the first that is whole; failing that, the one with the most frames."""
    if not item.others:
        yield from _read_file(item, options, alone)
        return
    attempts = []
    for output in (item, *item.others):
        attempts.append(entries := list(_read_file(output, options, alone=False)))
        if not any(isinstance(entry, LeftOut) and entry.fault for entry in entries):
            yield from entries
            return
    yield from max(attempts, key=len)


def _read_file(item: Input, options: ReadOptions, alone: bool) -> Iterator[Frame | LeftOut]:
    """Among other files, one that can't be read is a fault that may be skipped."""
    if not item.format:
        yield LeftOut(str(item.path), 0, f"it is a link to {item.path.readlink()}, which doesn't exist", fault=True)
        return
    module, function = item.format.reader.split(".")
    reader, count = getattr(import_module(f"{__name__}.{module}"), function), 0
    try:
        for entry in reader(item.path, options):
            yield entry
            count += 1
        if not count:
            raise UserError(f"{item.path} holds no structures. Remove it from the data, or replace it.")
    except EOFError as error:
        yield LeftOut(str(item.path), count, f"the file is cut short here ({error})", fault=True)
    except Exception as error:  # the parsing libraries raise every kind
        message = _worded(error, f"{item.path} as {item.format.title}, at frame {count}")
        if alone:
            raise UserError(message) from error
        yield LeftOut(str(item.path), count, f"it isn't read from here on. {message}", fault=True)


def _worded(error: Exception, what: str) -> str:
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, UnicodeError):
        return f"Can't read {what}: it is not UTF-8 text. Save it as UTF-8."
    reason = str(error).strip().partition("\n")[0][:300].rstrip(".") or type(error).__name__
    return f"Can't read {what}: {reason}. Mend the file."
