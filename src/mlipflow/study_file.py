"""Study files: reading them, wording their faults, and writing the one that repeats a run."""

import difflib
import re
import tomllib
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from mlipflow import limits
from mlipflow.data.roles import Role
from mlipflow.errors import UserError
from mlipflow.study import BaseStudy, EformStudy, Settings, Study

S = TypeVar("S", bound=Settings)
B = TypeVar("B", bound=BaseStudy)

PATHS = (*(role.setting for role in Role), "atom_energies", "previous", "outdir")
PATHS_OR_NAMES = ("foundation", "site")


def read_toml(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > limits.BYTES_PER_STUDY_FILE:
            raise UserError(f"{path} has over {limits.BYTES_PER_STUDY_FILE:,} bytes, the limit. Data goes to --data.")
        text = path.read_text(encoding="utf-8-sig")
        if re.search(r"(\.\s*[\w\"'-]+\s*){50}", text):  # tomllib's time and memory grow with the square of this
            raise RecursionError
        return tomllib.loads(text)
    except RecursionError as error:
        raise UserError(f"{path} is nested too deeply. Give it plain keys, with values or lists.") from error
    except OSError as error:
        raise UserError(f"Can't read {path}: {error.strerror}. Check the path.") from error
    except UnicodeError as error:
        raise UserError(f"{path} is not UTF-8 text. A study file is TOML; data goes to --data.") from error
    except tomllib.TOMLDecodeError as error:
        raise UserError(
            f"{path} is not valid TOML: {error}. Data goes to --data; text needs straight quotes."
        ) from error


def validated(kind: type[S], values: dict[str, Any], origin: str) -> S:
    try:
        return kind(**values)
    except ValidationError as error:
        raise UserError("\n".join(f"{origin}: {_worded(kind, fault)}" for fault in error.errors())) from error


def _worded(kind: type[Settings], fault: Any) -> str:
    key = str(fault["loc"][0]) if fault["loc"] else ""
    if fault["type"] == "extra_forbidden":
        close = difflib.get_close_matches(key.lower().replace("-", "_"), kind.model_fields, 1)
        return f"unknown key {key!r}. " + (f"Did you mean {close[0]!r}?" if close else "Remove it.")
    reason = fault["msg"].removeprefix("Value error, ")
    if fault["type"] == "string_pattern_mismatch":
        reason = "that is not a value that can stand in a job script"
    return f"{key} = {fault['input']!r}: {reason}." if key else f"{reason}."


def kind_of(file: Path) -> type[BaseStudy]:
    """A study file is for formation energies if it has the key `model` or `target`."""
    return EformStudy if read_toml(file).keys() & {"model", "target"} else Study


def load_study(kind: type[B], file: Path | None, changes: dict[str, Any], base: Path) -> B:
    """The file's study, with `changes` on top. Its paths are relative to the file, theirs to `base`."""
    values = _anchored(validated(kind, read_toml(file), str(file)), file.absolute().parent) if file else {}
    values |= _anchored(validated(kind, changes, "The options"), base)
    return validated(kind, {"outdir": str(base / kind.model_fields["outdir"].default)} | values, "The study")


def _anchored(study: BaseStudy, base: Path) -> dict[str, Any]:
    def absolute(name: str) -> str:
        return str(base / Path(name).expanduser())

    values = study.model_dump(exclude_unset=True)
    for key, value in values.items():
        if key in PATHS and value:
            values[key] = list(map(absolute, value)) if isinstance(value, list) else absolute(value)
        elif key in PATHS_OR_NAMES:
            there = Path(absolute(value))
            if (there.is_dir() if key == "foundation" else there.is_file()) or value.startswith((".", "~")):
                values[key] = str(there)
    return values


def to_toml(study: BaseStudy) -> str:
    import tomli_w

    return f"# Repeat with: mlipflow {study.learns.command} study.toml\n" + tomli_w.dumps(
        study.model_dump(exclude_none=True)
    )
