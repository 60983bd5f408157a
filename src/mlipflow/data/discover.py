"""From the files, folders and patterns that a user names to files of known formats."""

import glob
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from mlipflow.data.formats import DEEPMD, ID_PROP, TITLES, VASP, Format, format_by_name, format_of
from mlipflow.data.text import head, plain_name
from mlipflow.errors import UserError
from mlipflow.files import hash_path, hash_value

MANIFEST = ".mlipflow-files.json"  # marks a folder of results


@dataclass(frozen=True)
class Input:
    path: Path
    format: Format | None  # None for a link that leads nowhere
    searched: bool = False  # found in a folder or by a pattern, and not named
    others: tuple["Input", ...] = ()  # the same run's other outputs, in case this one can't be read

    def files(self) -> list[Path]:
        """All that reading it depends on."""
        if not self.format:
            return []
        if self.path.is_dir():
            return sorted(path for path in self.path.rglob("*") if path.is_file())
        beside = (path for pattern in self.format.beside for path in self.path.parent.glob(pattern))
        return [self.path, *sorted(filter(Path.is_file, beside)), *(other.path for other in self.others)]


def discover(names: Sequence[str], labelled: bool = True) -> list[Input]:
    """In the order given, each file and each VASP run once."""
    found: dict[Path, Input] = {}
    for name in names:
        inputs = list(_expand(name, labelled))
        if not inputs:
            raise UserError(f"{name} holds no data in a format that mlipflow reads: {TITLES}.")
        for item in inputs:
            first = found.setdefault(place := item.path.resolve(), item)
            found[place] = replace(first, searched=first.searched and item.searched)
    runs: dict[object, list[Input]] = {}
    for item in found.values():
        runs.setdefault(_run(item.path) if item.format in VASP else item.path, []).append(item)
    return [_best_output(outputs) for outputs in runs.values()]


def digests(inputs: Iterable[Input]) -> dict[str, str]:
    """The SHA-256 of each input; for one of several files, a hash of theirs."""
    hashes = {str(item.path): [hash_path(file) for file in item.files()] for item in inputs}
    return {path: each[0] if len(each) == 1 else hash_value(each) for path, each in hashes.items()}


def _best_output(outputs: list[Input]) -> Input:
    first, *others = sorted(outputs, key=lambda item: VASP.index(item.format) if item.format in VASP else 0)
    return replace(first, others=tuple(others))


def _expand(name: str, labelled: bool) -> Iterator[Input]:
    path = Path(name).expanduser()
    if path.is_file():
        if not (kind := format_of(path)):
            raise UserError(f"Can't tell the format of {path}. Give it the usual extension of one of: {TITLES}.")
        yield Input(path, kind)
        return
    if path.is_symlink() and not path.exists():
        raise UserError(f"{path} is a link to {path.readlink()}, which doesn't exist. Mend the link.")
    matches = [path] if path.exists() else _sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
    if not matches:
        raise UserError(f"There is no file or folder {path}. Check the path.")
    visited: set[Path] = set()
    for match in matches:
        if match.is_dir():
            yield from _walk(match, labelled, visited)
        else:
            yield from _searched(match, trusted=bool(path.suffix))


def _walk(folder: Path, labelled: bool, visited: set[Path]) -> Iterator[Input]:
    if folder.resolve() in visited:
        return
    visited.add(folder.resolve())
    if (folder / "type.raw").is_file():
        yield Input(folder, DEEPMD, searched=True)
    elif (folder / "id_prop.csv").is_file():
        yield Input(folder / "id_prop.csv", ID_PROP, searched=True)
    else:
        entries = _sorted(path for path in folder.iterdir() if not path.name.startswith("."))
        files = [item for path in entries if not path.is_dir() for item in _searched(path)]
        # Beside a calculation's output, or where labels are wanted, bare structures are only its input.
        outputs = [file for file in files if file.format and file.format.is_output]
        parts = {part for output in outputs for part in output.files()[1:]} - {output.path for output in outputs}
        for file in files:
            if file.path not in parts and not (file.format and file.format.is_bare and (labelled or outputs)):
                yield file
        for entry in entries:
            if entry.is_dir() and not (entry / MANIFEST).exists():
                yield from _walk(entry, labelled, visited)


def _searched(path: Path, trusted: bool = False) -> Iterator[Input]:
    """The file, if it holds data. Folders hold other JSON and CSV files too."""
    if not path.exists():
        # A link without an extension may have led to a folder, unless it is named like POTCAR or WAVECAR.
        kind = format_by_name(path)
        if (not kind.is_bare) if kind else path.suffix in ("", ".out", ".log") and not path.name.isupper():
            yield Input(path, None, searched=True)
    elif path.is_file() and (kind := format_of(path)):
        start = b"" if trusted or not kind.telltale else head(path)
        if not start or re.search(kind.telltale, start):  # one that can't be opened must be reported
            yield Input(path, kind, searched=True)


def _run(path: Path) -> tuple[Path, str]:
    return path.parent.resolve(), re.sub(r"outcar|vasprun|vaspout|\.xml|\.h5|[._-]", "", plain_name(path))


def _sorted(paths: Iterator[Path]) -> list[Path]:
    """With step-2 before step-10, since the order of files can be the order of time."""
    return sorted(paths, key=lambda p: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(p)))
