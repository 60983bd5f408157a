"""Records that hold a structure beside its labels: MatPES and the like, as JSON, JSON Lines or Parquet."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mlipflow.data.frame import Frame, LeftOut
from mlipflow.data.json_records import json_records
from mlipflow.data.readers.labels import VASP_STRESS, Labeller, ReadOptions, name_in
from mlipflow.data.readers.structures import Unusable, to_frame
from mlipflow.errors import UserError, listing

STRUCTURE_KEYS = ("structure", "cif")


def read_json(path: Path, options: ReadOptions) -> Iterator[Frame | LeftOut]:
    return read_records(json_records(path), Labeller(path, "MatPES", options, VASP_STRESS))


def read_parquet(path: Path, options: ReadOptions) -> Iterator[Frame | LeftOut]:
    from pyarrow.parquet import ParquetFile

    records = (record for batch in ParquetFile(path).iter_batches(256) for record in batch.to_pylist())
    return read_records(records, Labeller(path, "MatPES", options, VASP_STRESS))


def read_records(records: Iterable[dict[str, Any]], labeller: Labeller) -> Iterator[Frame | LeftOut]:
    for index, record in enumerate(records):
        try:
            frame = _geometry(record, f"{labeller.path}, record {index}")
        except Unusable as reason:
            yield LeftOut(labeller.path, index, str(reason), name_in(record))
            continue
        provenance = record.get("provenance")
        provenance = provenance if isinstance(provenance, dict) else {}
        labeller.label(frame, provenance | record, index)
        if not frame.group and (parent := provenance.get("original_mp_id")):
            frame.group = f"parent={parent}"
        if functional := record.get("functional"):
            frame.source = replace(frame.source, theory={"functional": str(functional).upper()})
        yield frame


def _geometry(record: dict[str, Any], where: str) -> Frame:
    for key in STRUCTURE_KEYS:
        if key in record:
            return to_frame(record[key])
    if "cart_coords" not in record:
        raise UserError(f"{where} has no key 'structure' or 'cif', only {listing(record, 30)}. Rename the structure's.")
    positions, cell = np.array(record["cart_coords"], float), np.array(record["cell"], float)
    return Frame(np.array(record["atomic_numbers"]), positions, cell, np.array(record.get("pbc") or [True] * 3, bool))
