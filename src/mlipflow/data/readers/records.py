"""Records that hold a structure beside its labels, as JSON, JSON Lines or Parquet. `layouts` has their kinds."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from mlipflow import limits
from mlipflow.data import own_keys
from mlipflow.data.elements import numbers_of
from mlipflow.data.frame import Frame, LeftOut
from mlipflow.data.json_records import json_records
from mlipflow.data.readers import layouts, vasp
from mlipflow.data.readers.keys import name_in
from mlipflow.data.readers.labels import VASP_STRESS, Labeller, ReadOptions
from mlipflow.data.readers.layouts import Record
from mlipflow.data.readers.steps import Run, Step
from mlipflow.data.readers.structures import Unusable, to_frame
from mlipflow.data.text import seekable
from mlipflow.errors import UserError, listing


def read_json(path: Path, options: ReadOptions) -> Iterator[Frame | LeftOut]:
    def records() -> Iterator[Record]:
        for value in json_records(path):
            found = False
            for record in layouts.records_in(value):
                found = True
                yield record
            if not found and value.keys() - {"ids", "nextid", "metadata"}:  # ASE's lists of its rows
                yield value  # for the message

    return read_records(records(), path, "JSON", options)


def read_parquet(path: Path, options: ReadOptions) -> Iterator[Frame | LeftOut]:
    from pyarrow.parquet import ParquetFile

    with seekable(path) as plain, ParquetFile(plain) as file:
        groups = [file.metadata.row_group(k) for k in range(file.num_row_groups)]
        sizes = [
            max(sum(group.column(k).num_values for k in range(group.num_columns)), group.total_byte_size // 20)
            / group.num_rows
            for group in groups
            if group.num_rows
        ]
        if (size := max(sizes, default=1)) > limits.VALUES_PER_RECORD:
            raise ValueError(f"a row has over {limits.VALUES_PER_RECORD:,} values, which is the limit")
        batches = file.iter_batches(int(np.clip(100_000 // size, 1, 256)))
        yield from read_records((record for batch in batches for record in batch.to_pylist()), path, "Parquet", options)


def read_records(
    records: Iterable[Record], path: Path, kind: str, options: ReadOptions, stress: tuple[str, str] = VASP_STRESS
) -> Iterator[Frame | LeftOut]:
    labeller, for_ase = Labeller(path, kind, options, stress), Labeller(path, f"ASE {kind}", options)
    for index, record in enumerate(records):
        if "positions" in record and ("numbers" in record or "symbols" in record):
            frame, values, arrays = layouts.ase_record(record)
            yield for_ase.label(frame, values, index, arrays)
            continue
        record, task = dict(record), record.get(layouts.TASK)
        try:
            frame = _geometry(record, f"{path}, record {index}")
        except Unusable as reason:
            yield LeftOut(str(path), index, str(reason), name_in(record))
            continue
        if task:
            yield _task_step(frame, record, labeller, index, options)
            continue
        provenance = record.get("provenance")
        values, arrays = layouts.apart((provenance if isinstance(provenance, dict) else {}) | record, len(frame))
        if parent := values.get("original_mp_id") or ("matpes_id" in values and values.get("mp_id")):
            values.setdefault(own_keys.GROUP, f"parent={parent}")
        yield labeller.label(frame, values, index, arrays)


def _geometry(record: Record, where: str) -> Frame:
    """Its keys are taken out of the record."""
    for key in layouts.STRUCTURE_KEYS:
        if key in record:
            return to_frame(record.pop(key))
    if {"species", "positions", "lattice"} <= record.keys():  # MatPES's Parquet
        numbers, positions, cell = numbers_of(record.pop("species")), record.pop("positions"), record.pop("lattice")
    elif "cart_coords" in record:
        numbers, positions, cell = record.pop("atomic_numbers"), record.pop("cart_coords"), record.pop("cell")
    else:
        raise UserError(f"{where} has no key 'structure' or 'cif', only {listing(record, 30)}. Rename the structure's.")
    pbc = np.array(record.pop("pbc", None) or [True] * 3, bool)
    return Frame(np.array(numbers), np.array(positions, float), np.array(cell, float).reshape(3, 3), pbc)


def _task_step(frame: Frame, record: Record, labeller: Labeller, index: int, options: ReadOptions) -> Frame | LeftOut:
    """An ionic step in atomate2's or emmet's task document, which has VASP's settings too."""
    given, number, name = record[layouts.TASK]
    tags = vasp.Tags((given.get("parameters") or {}) | (given.get("incar") or {}))
    keys = {"energy": "e_fr_energy", "forces": "forces", "stress": "stress"}
    run = Run(replace(labeller.bare, keys=keys), options, frame.numbers, frame.cell, count=index)
    vasp.set_up(run, tags, [each["titel"] for each in given.get("potcar_spec") or []], [], [])
    run.charge = float((given.get("structure") or {}).get("charge") or 0)
    forces, stress = (None if record.get(key) is None else np.array(record[key], float) for key in ("forces", "stress"))
    step = Step(frame.positions, record.get("e_fr_energy", record.get("energy")), forces)
    step.stress = None if stress is None else stress * vasp.KBAR
    cycles = record.get("num_electronic_steps") or len(record.get("electronic_steps") or [])
    entry = run.entry(vasp.judged(step, tags, cycles, number == 0))
    return replace(entry, group=f"run={name}") if name and isinstance(entry, Frame) else entry
