"""From the files, folders and patterns that a user names to files of known formats."""

import glob
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from mlipflow.data.text import head, plain_name
from mlipflow.errors import UserError
from mlipflow.files import hash_path, hash_value

MANIFEST = ".mlipflow-files.json"  # marks a folder of results
KNOWN = (
    "extended XYZ, vasprun.xml, OUTCAR, Quantum ESPRESSO output, ASE .traj and .db, DeePMD folders, "
    "JSON, JSON Lines, Parquet, CSV, CIF and POSCAR"
)
BY_SUFFIX = {
    ".xyz": "xyz",
    ".extxyz": "xyz",
    ".traj": "traj",
    ".db": "db",
    ".json": "json",
    ".jsonl": "json",
    ".ndjson": "json",
    ".parquet": "parquet",
    ".csv": "csv",
    ".tsv": "csv",
    ".cif": "cif",
    ".vasp": "poscar",
    ".pwo": "espresso",
    ".outcar": "outcar",
}


class Input(NamedTuple):
    path: Path
    format: str

    def files(self) -> list[Path]:
        """All that reading it depends on."""
        if self.format == "id_prop":
            return [self.path, *sorted(self.path.parent.glob("*.cif"))]
        return sorted(p for p in self.path.rglob("*") if p.is_file()) if self.path.is_dir() else [self.path]


def discover(names: Sequence[str], labelled: bool = True) -> list[Input]:
    """In the order given, each file and each VASP run once."""
    found: dict[Path, Input] = {}
    for name in names:
        inputs = list(_expand(name, labelled))
        if not inputs:
            raise UserError(f"{name} holds no data in a format that mlipflow reads: {KNOWN}.")
        for item in inputs:
            found.setdefault(item.path.resolve(), item)
    runs = {_run(item.path) for item in found.values() if item.format == "vasprun"}
    return [item for item in found.values() if item.format != "outcar" or _run(item.path) not in runs]


def digests(inputs: Iterable[Input]) -> dict[str, str]:
    """The SHA-256 of each input; for one of several files, a hash of theirs."""
    hashes = {str(item.path): [hash_path(file) for file in item.files()] for item in inputs}
    return {path: each[0] if len(each) == 1 else hash_value(each) for path, each in hashes.items()}


def _expand(name: str, labelled: bool) -> Iterator[Input]:
    path = Path(name).expanduser()
    if path.is_file():
        if not (kind := _format(path)):
            raise UserError(f"Can't tell the format of {path}. Give it the usual extension of one of: {KNOWN}.")
        yield Input(path, kind)
        return
    matches = [path] if path.exists() else _sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
    if not matches:
        raise UserError(f"There is no file or folder {path}. Check the path.")
    visited: set[Path] = set()
    for match in matches:
        if match.is_dir():
            yield from _walk(match, labelled, visited)
        elif (kind := _format(match)) and (Path(name).suffix or _holds_data(match, kind)):
            yield Input(match, kind)


def _walk(folder: Path, labelled: bool, visited: set[Path]) -> Iterator[Input]:
    if folder.resolve() in visited:
        return
    visited.add(folder.resolve())
    if (folder / "type.raw").is_file():
        yield Input(folder, "deepmd")
    elif (folder / "id_prop.csv").is_file():
        yield Input(folder / "id_prop.csv", "id_prop")
    else:
        entries = _sorted(p for p in folder.iterdir() if not p.name.startswith("."))
        files = [Input(p, kind) for p in entries if p.is_file() and (kind := _format(p)) and _holds_data(p, kind)]
        # Beside a calculation's output, or where labels are wanted, bare structures are only its input.
        bare = not labelled and not any(file.format in ("outcar", "vasprun") for file in files)
        yield from (file for file in files if bare or file.format not in ("cif", "poscar"))
        for entry in entries:
            if entry.is_dir() and not (entry / MANIFEST).exists():
                yield from _walk(entry, labelled, visited)


def _format(path: Path) -> str | None:
    name = plain_name(path)
    if name == "id_prop.csv":
        return "id_prop"
    if kind := BY_SUFFIX.get(Path(name).suffix):
        return kind
    if name.startswith(("poscar", "contcar")):
        return "poscar"
    start = head(path, 4096)
    if name.startswith("vasprun") or (".xml" in name and b"<modeling>" in start):
        return "vasprun"
    if name.startswith("outcar"):
        return "outcar"
    if b"Program PWSCF" in start:
        return "espresso"
    return "xyz" if re.match(rb"\W*\d+\s+[^\n]*properties=", start, re.IGNORECASE) else None


def _holds_data(path: Path, kind: str) -> bool:
    """Folders hold other JSON and CSV files too."""
    marks = {"json": rb'"(structure|cif|cart_coords)"\s*:', "csv": rb"_cell_length_a|pymatgen\.core"}
    return kind not in marks or bool(re.search(marks[kind], head(path)))


def _run(path: Path) -> tuple[Path, str]:
    return path.parent.resolve(), re.sub(r"outcar|vasprun|\.xml|[._-]", "", plain_name(path))


def _sorted(paths: Iterator[Path]) -> list[Path]:
    """With step-2 before step-10, since the order of files can be the order of time."""
    return sorted(paths, key=lambda p: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(p)))
