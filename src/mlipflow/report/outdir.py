"""Putting results into the user's folder without destroying anything that is there."""

import csv
import os
import shutil
from collections.abc import Sequence
from itertools import count
from pathlib import Path

from filelock import FileLock

from mlipflow.data.discover import MANIFEST
from mlipflow.errors import UserError, listing
from mlipflow.files import hash_path, hash_value, home, read_json, replacing, write_json

FOLDERS = ("models", "sets")
OURS = (
    "results.json",
    "results.csv",
    "split.csv",
    "left-out.csv",
    "report.html",
    "study.toml",
    "error-vs-size.png",
    "learning-curves.png",
    "parity.png",
    *FOLDERS,
)
TEST_SET = "sets/test.extxyz"


def check_outdir(outdir: Path, inputs: Sequence[str]) -> None:
    """Refuse before any work is done, not after."""
    nearest = next(path for path in (outdir, *outdir.parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise UserError(
            f"Can't write results to {outdir}: {nearest} is not a writable folder. Choose another --outdir."
        )
    written = {Path(name).parts[0] for name in _manifest(outdir)}
    if taken := [name for name in OURS if name not in written and os.path.lexists(outdir / name)]:
        raise UserError(f"{outdir} has {listing(taken)}, which mlipflow didn't write. Choose another --outdir.")
    for name in inputs:
        if any(Path(name).resolve().is_relative_to(outdir.resolve() / folder) for folder in FOLDERS):
            raise UserError(f"The input {name} lies among the results in {outdir}. Choose another --outdir.")


def _manifest(outdir: Path) -> list[str]:
    return read_json(outdir / MANIFEST) if (outdir / MANIFEST).exists() else []


def place_for_failure(outdir: Path) -> Path:
    """Where the results of a run that made no model go: they must not displace one."""
    return outdir / "failed" if (outdir / "models" / "best").exists() else outdir


def publish(output: Path, outdir: Path, texts: dict[str, str]) -> Path | None:
    """Copy `output` and write `texts`. Earlier results that differ are moved aside; returns where to."""
    outdir.mkdir(parents=True, exist_ok=True)
    with FileLock(home() / "steps" / f".outdir-{hash_value(outdir.resolve())[:20]}.lock"):
        check_outdir(outdir, [])
        sources = {str(path.relative_to(output)): path for path in output.rglob("*") if path.is_file()}
        same = all(
            hash_path(outdir / name) == hash_path(path) for name, path in sources.items() if (outdir / name).exists()
        )
        same &= all(
            (outdir / name).read_bytes() == text.encode() for name, text in texts.items() if (outdir / name).exists()
        )
        same &= not any((outdir / name).exists() for name in set(_manifest(outdir)) - {*sources, *texts})
        moved = None if same else _move_aside(outdir)
        write_json(outdir / MANIFEST, sorted([*sources, *texts]))
        for name in sorted({*sources, *texts}, key=lambda name: name == "results.json"):  # results.json last
            if not (outdir / name).exists():
                with replacing(outdir / name) as temporary:
                    if name in texts:
                        temporary.write_bytes(texts[name].encode())
                    else:
                        shutil.copyfile(sources[name], temporary)
        return moved


def _move_aside(outdir: Path) -> Path:
    aside = next(path for k in count(1) if not (path := outdir / "previous" / str(k)).exists())
    aside.mkdir(parents=True)
    for name in (*OURS, MANIFEST):
        if os.path.lexists(outdir / name):
            (outdir / name).rename(aside / name)
    return aside


def differ_in_test_set(first: Path, second: Path) -> bool:
    """Of two output folders. One from before `sets/` tells only which frames of which files it tested on."""
    if all((folder / TEST_SET).exists() for folder in (first, second)):
        return hash_path(first / TEST_SET) != hash_path(second / TEST_SET)

    def tested(folder: Path) -> set[tuple[str, str]]:
        with (folder / "split.csv").open(encoding="utf-8-sig", errors="replace", newline="") as file:
            return {(row["file"], row["frame"]) for row in csv.DictReader(file) if row.get("set") == "test"}

    return (first / "split.csv").exists() and tested(first) != tested(second)
