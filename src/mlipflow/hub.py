"""The reference study's model and data on the Hugging Face hub."""

import gzip
import re
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import orjson

from mlipflow.data.json_records import json_records
from mlipflow.data.sampling import Reservoir, sample
from mlipflow.errors import UserError
from mlipflow.files import home
from mlipflow.models.folder import MATGL_FILES
from mlipflow.study import Selection

MATPES = ("materialyze/matpes", "v2025.2")  # later releases move to Parquet
MATPES_POOL = "MatPES-R2SCAN-2025.2-test.jsonl"
MATPES_ATOMS = "MatPES-R2SCAN-atoms.jsonl"
EFORM = ("materialyze/mp.eform.2018.6.1", "main")
EFORM_TABLE = "mp.eform.2018.6.1.json"
OTHER_STRUCTURES = 240
WAIT_SECONDS = 8


def is_hub_name(name: str) -> bool:
    return bool(re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*(@[\w.-]+)?", name))


def model_snapshot(name: str) -> tuple[str, Path]:
    """Download `owner/model`, or a model of MatGL's authors, at an optional `@revision`. Returns its full name too."""
    repository, _, revision = name.partition("@")
    repository = repository if "/" in repository else f"materialyze/{repository}"
    remedy = "To use a model on disk, give its folder (to --foundation, in a study)."
    for file in MATGL_FILES:
        folder = _download(repository, revision or "main", file, "model", remedy).parent
        revision = folder.name  # the commit, so that all three files are of one version
    return f"{repository}@{revision}", folder


def fetch_foundation(name: str, folder: Path) -> str:
    """Returns its name with the commit."""
    pinned, snapshot = model_snapshot(name)
    for file in MATGL_FILES:
        shutil.copyfile(snapshot / file, folder / file)
    return pinned


def fetch_matpes(selection: Selection, folder: Path) -> None:
    """Write the selected structures, some without the element, and the atom energies."""
    remedy = "To use files on disk, pass them to --data and --atom-energies."
    shutil.copyfile(_download(*MATPES, MATPES_ATOMS, "dataset", remedy), folder / "atoms.jsonl")
    pool: Reservoir[bytes] = Reservoir(selection.limit or 10**9, selection.split_seed)
    other: Reservoir[bytes] = Reservoir(OTHER_STRUCTURES, selection.split_seed)
    for record in json_records(_download(*MATPES, MATPES_POOL, "dataset", remedy)):
        sites = record["structure"]["sites"]
        if len(sites) <= (selection.max_atoms or len(sites)):
            elements = {kind["element"] for site in sites for kind in site["species"]}
            (pool if selection.element in {None, *elements} else other).add(orjson.dumps(record))
    if not pool.seen:
        raise UserError(f"No MatPES structure has {selection.element} and at most {selection.max_atoms} atoms.")
    _write(folder / "pool.jsonl.gz", pool.items())
    if other.seen:
        _write(folder / "other.jsonl.gz", other.items())


def fetch_eform(selection: Selection, folder: Path) -> None:
    records = json_records(_download(*EFORM, EFORM_TABLE, "dataset", "To use a file on disk, pass it to --data."))
    # The other filters need parsed CIFs, so with them the sample is drawn when the data is read.
    limit = None if selection.element or selection.max_atoms else selection.limit
    _write(folder / "pool.jsonl.gz", sample(map(orjson.dumps, records), limit, selection.split_seed))


def _write(path: Path, records: Iterable[bytes]) -> None:
    with gzip.GzipFile(path, "wb", compresslevel=1, mtime=0) as file:
        for record in records:
            file.write(record + b"\n")


def _download(repository: str, revision: str, file: str, kind: str, remedy: str) -> Path:
    import huggingface_hub as hub

    where: dict[str, Any] = {"repo_id": repository, "filename": file, "revision": revision, "repo_type": kind}
    if isinstance(cached := hub.try_to_load_from_cache(**where, cache_dir=home() / "hub"), str):
        return Path(cached)
    try:
        # Asked first, since the download itself retries for long before it gives up.
        hub.get_hf_file_metadata(hub.hf_hub_url(**where), timeout=WAIT_SECONDS)
        return Path(hub.hf_hub_download(**where, cache_dir=home() / "hub"))
    except Exception as error:  # the hub's errors, and those of whichever HTTP library it uses
        if (status := getattr(getattr(error, "response", None), "status_code", None)) in (401, 403, 404):
            problem = (
                f"The hub has no {file} in the {kind} {repository} at {revision}, or withholds it (HTTP {status})."
            )
        else:
            problem = f"Can't download {repository} from the hub ({str(error).partition(chr(10))[0][:120]})."
            remedy = f"Run `mlipflow prefetch` where there is a network. {remedy}"
        raise UserError(f"{problem} {remedy}") from error
