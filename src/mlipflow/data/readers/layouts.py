"""The ways in which programs lay structures and labels out in JSON, each brought to one record for each structure."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from mlipflow.data import own_keys
from mlipflow.data.elements import numbers_of
from mlipflow.data.frame import Frame

Record = dict[str, Any]
STRUCTURE_KEYS = ("structure", "cif")
TASK = "mlipflow_task"  # in a record of one ionic step: that step's place in its VASP calculation
ASE_BOOKKEEPING = ("ctime", "mtime", "user", "unique_id", "calculator_parameters", "constraints", "__ase_objtype__")


def is_record(value: Any) -> bool:
    return isinstance(value, dict) and not value.keys().isdisjoint((*STRUCTURE_KEYS, "cart_coords", "positions"))


def records_in(value: Any) -> Iterator[Record]:
    if not isinstance(value, dict):
        return
    structures = value.get("structure", value.get("cif"))
    if "structures" in value:  # MatGL's
        labels = value.get("outputs") or value.get("labels") or {}
        names = {"energies": "energy", "stresses": "stress"}
        yield from _rows(
            {"structure": value["structures"]} | {names.get(key, key): each for key, each in labels.items()}
        )
    elif isinstance(structures, list):  # CHGNet's
        yield from _rows(value)
    elif isinstance(structures, dict) and "sites" not in structures:  # by columns, as pandas saves by default
        yield from ({name: column[row] for name, column in value.items()} for row in structures)
    elif value.get("calcs_reversed"):
        yield from _task_steps(value)
    elif is_record(output := value.get("output")):  # atomate2's summary of a task, or a job that holds one
        marks = {own_keys.PREDICTED: True} if value.get("forcefield_name") else {}
        yield from (record | marks for record in records_in(output))
    elif isinstance(outputs := value.get("outputs"), dict) and is_record(value):
        yield _from_maml(value, outputs)
    elif is_record(value):
        yield value
    else:
        yield from _nested(value)


def _rows(columns: Record) -> Iterator[Record]:
    count = len(columns.get("structure") or columns["cif"])
    lists = {key: each for key, each in columns.items() if isinstance(each, list) and each}
    if uneven := [key for key, each in lists.items() if len(each) != count and "mag" not in key]:
        raise ValueError(f"it has {count} structures and {len(lists[uneven[0]])} entries of {uneven[0]}")
    return ({key: each[k] for key, each in lists.items() if len(each) == count} for k in range(count))


def _nested(value: Record) -> Iterator[Record]:
    """Records under their names, as in MPtrj, where each material has its frames; or in lists."""
    for name, inner in value.items():
        if is_record(inner):
            yield from ({"id": name} | record for record in records_in(inner))
        elif isinstance(inner, dict):
            yield from ({own_keys.GROUP: f"parent={name}"} | record for record in records_in(inner))
        elif isinstance(inner, list):
            yield from (record for each in inner for record in records_in(each))


def _task_steps(task: Record) -> Iterator[Record]:
    for calculation in reversed(task["calcs_reversed"]):
        for k, step in enumerate(calculation["output"].get("ionic_steps") or [calculation["output"]]):
            yield step | {TASK: (calculation.get("input") or {}, k, task.get("dir_name") or task.get("task_id"))}


def _from_maml(record: Record, outputs: Record) -> Record:
    """Its stress is in kbar and in OUTCAR's order, whatever its name says."""
    labels = dict(outputs)
    if stress := labels.pop("virial_stress", None):
        labels["stress"] = [stress[k] for k in (0, 1, 2, 4, 5, 3)]
    return (
        {key: value for key, value in record.items() if key != "outputs"}
        | {"config_type": record.get("group")}
        | labels
    )


def ase_record(record: Record) -> tuple[Frame, Record, dict[str, np.ndarray]]:
    """A row of ASE's JSON or LMDB database: its frame, its values and its per-atom arrays."""
    values = {key: _decoded(value) for key, value in record.items() if key not in ASE_BOOKKEEPING}
    for part in ("data", "info", "key_value_pairs"):
        values = {key: _decoded(value) for key, value in (values.pop(part, None) or {}).items()} | values
    numbers = np.array(values.pop("numbers") if "numbers" in values else numbers_of(values.pop("symbols")))
    cell, pbc = np.array(values.pop("cell", np.zeros(9)), float).reshape(3, 3), values.pop("pbc", False)
    frame = Frame(numbers, np.array(values.pop("positions"), float), cell, np.broadcast_to(pbc, 3).astype(bool))
    return frame, *apart(values, len(frame))


def _decoded(value: Any) -> Any:
    if isinstance(value, dict) and "__ndarray__" in value:
        shape, _, flat = value["__ndarray__"]
        return np.array(flat).reshape(shape)
    return _decoded(value["array"]) if isinstance(value, dict) and value.get("__ase_objtype__") == "cell" else value


def apart(record: Record, natoms: int) -> tuple[Record, dict[str, np.ndarray]]:
    """The values of the whole structure and the per-atom arrays. Nested objects are dropped."""
    values, arrays = {}, {}
    for key, value in record.items():
        if isinstance(value, list | np.ndarray) and len(value) == natoms and _is_per_atom(key, value):
            arrays[key] = np.array(value, float)
        elif not isinstance(value, dict):
            values[key] = value
    return values, arrays


def _is_per_atom(key: str, value: Any) -> bool:
    """Of a list as long as the atoms, which a stress may be by chance."""
    first = value[0][0] if isinstance(value[0], list | np.ndarray) and len(value[0]) else value[0]
    is_tensor = re.search("stress|virial|dipole", key.lower()) and np.size(value) in (3, 6, 9)
    return isinstance(first, float | int | np.number) and not is_tensor
