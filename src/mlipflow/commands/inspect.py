"""`mlipflow inspect`."""

import math
import os
from collections import Counter
from dataclasses import asdict, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from mlipflow import units
from mlipflow.commands.common import (
    AnyModel,
    counted,
    given_structures,
    name_of,
    need_new_file,
    predictor_of,
    settings_of,
)
from mlipflow.data import theory
from mlipflow.data.collect import Collection, collect
from mlipflow.data.contradictions import conflicts
from mlipflow.data.dataset import Dataset
from mlipflow.data.discover import discover
from mlipflow.data.elements import SYMBOLS
from mlipflow.data.formats import CSV, ID_PROP
from mlipflow.data.frame import Frame, LeftOut
from mlipflow.data.readers import Given, are_paths, read_all
from mlipflow.data.readers.keys import TARGET_KEYS, WORDS, tidy
from mlipflow.data.readers.labels import ReadOptions
from mlipflow.data.roles import Role
from mlipflow.data.twins import compositions
from mlipflow.data.writers import XYZ_SUFFIXES, write_extxyz
from mlipflow.errors import UserError, listing
from mlipflow.evaluation.label_check import check_given_labels, compared
from mlipflow.files import replacing
from mlipflow.study import Computing, Reading, Selection
from mlipflow.targets import FORMATION_ENERGY, POTENTIAL, Target, not_a_potential


def inspect(
    data: Any, *, foundation: AnyModel = None, write: str | os.PathLike | None = None, **settings: Any
) -> dict[str, Any]:
    """What mlipflow understands of data. Returns what `mlipflow inspect --json` prints.

    A study would stop at any of its `findings`.

    Args:
        data: Files, folders or patterns, or ASE's `Atoms`.
        foundation: Also check the labels against this potential: a folder, a hub name or an ASE calculator.
        write: A new extended XYZ file for the usable frames. It is not written if the data seems misread.
        settings: The command's other flags, such as `energy_key` or `limit`.
    """
    reading, selection = settings_of((Reading, Selection), settings)
    given = given_structures(data)
    if write:
        need_new_file(Path(write), XYZ_SUFFIXES)
    target = _target(given, reading)
    found = collect(given, ReadOptions(reading, target), selection)
    findings = [] if reading.mix_settings else conflicts(found.data)
    label_check = None
    if foundation and target.has_forces and len(found.data):
        causes, label_check = _check_labels(found, foundation)
        findings += causes
    if not len(found.data) and not found.isolated:
        findings += [] if found.faults and not reading.skip_bad_frames else ["No structure is usable."]
    try:
        atom_energies = theory.energies_of_isolated(found.isolated)
    except UserError as error:
        atom_energies, findings = {}, [*findings, str(error)]
    if write and not findings and (len(found.data) or found.isolated):
        order = {str(item.path): k for k, item in enumerate(discover(given))} if are_paths(given) else {}
        isolated = (replace(frame, config_type="IsolatedAtom") for frame in found.isolated)
        frames = sorted(chain(found.data, isolated), key=lambda frame: (order.get(frame.source.path, 0), frame.index))
        with replacing(Path(write)) as temporary:
            write_extxyz(temporary, frames, target)
    findings += [] if reading.skip_bad_frames else map(str, found.faults)
    return _facts(found, target) | {"atom_energies": atom_energies, "label_check": label_check, "findings": findings}


def _target(given: Given, reading: Reading) -> Target:
    """Going by the first frame."""
    if reading.target or (are_paths(given) and discover(given)[0].format in (CSV, ID_PROP)):
        return FORMATION_ENERGY
    frame = next((each for each in read_all(given, ReadOptions(reading)) if isinstance(each, Frame)), None)
    keys = frame.source.keys.get("found", "").split(", ") if frame is not None else []
    return FORMATION_ENERGY if any(tidy(key) in TARGET_KEYS for key in keys) else POTENTIAL


def _check_labels(found: Collection, foundation: AnyModel) -> tuple[list[str], dict[str, Any]]:
    """The study's own check, on all the data. Wild frames move from the data to what is left out."""
    model, data = predictor_of(foundation, Computing()), found.data
    if not model.target.has_forces:
        raise not_a_potential(name_of(foundation))
    predicted = model.predict(counted(data, len(data)))
    findings = check_given_labels(data, predicted, np.full(len(data), Role.DATA))
    found.leave_out(findings.wild, fault=True)
    passed = not findings.causes and not findings.wild
    return findings.causes, {"foundation": name_of(foundation), "passed": passed, "compared": compared(data, predicted)}


def _facts(found: Collection, target: Target) -> dict[str, Any]:
    data = found.data
    return {
        "structures": len(data),
        "atoms": len(data.atoms),
        "elements": data.elements,
        "compositions": _compositions(data),
        "target": target.name,
        "labels": {label: int(data.has(label).sum()) for label in WORDS},
        "ranges": _ranges(data),
        "files": _files(data),
        "left_out": [asdict(entry) for entry in found.left_out],
        "cautions": found.cautions,
    }


def _compositions(data: Dataset) -> dict[str, int]:
    """The number of structures with each reduced formula, the commonest first."""
    _, first, counts = np.unique(compositions(data), return_index=True, return_counts=True)
    formulas = {}
    for k in np.lexsort([first, -counts]):
        amounts = Counter(sorted(data[first[k]].numbers.tolist()))
        divisor = math.gcd(*amounts.values())
        parts = (SYMBOLS[number] + str(amount // divisor) * (amount > divisor) for number, amount in amounts.items())
        formulas["".join(parts)] = int(counts[k])
    return formulas


def _files(data: Dataset) -> dict[str, dict[str, Any]]:
    source_of, energies = data.rows["source"], data.rows["energy"] / data.natoms
    counts, (lowest, highest) = (
        np.bincount(source_of, minlength=len(data.sources)),
        np.full((2, len(data.sources)), np.nan),
    )
    np.fmin.at(lowest, source_of, energies)
    np.fmax.at(highest, source_of, energies)
    files: dict[str, dict[str, Any]] = {}
    for source, count, low, high in zip(data.sources, counts.tolist(), lowest.tolist(), highest.tolist(), strict=True):
        empty = {"structures": 0, "keys": {}, "energy_ev_atom": None, "model_labelled": False}
        entry = files.setdefault(source.path, {"format": source.format, "settings": source.theory} | empty)
        entry["structures"] += count
        entry["keys"] |= source.keys
        entry["model_labelled"] |= source.model_labelled
        if not math.isnan(low):
            ends = [low, high, *(entry["energy_ev_atom"] or ())]
            entry["energy_ev_atom"] = [min(ends), max(ends)]
    return files


def _ranges(data: Dataset) -> dict[str, list[float]]:
    values = {
        "atoms": data.natoms,
        "energy_ev_atom": data.rows["energy"] / data.natoms,
        "force_ev_a": data.atoms["force"],
        "stress_gpa": data.rows["stress"] / units.GPA,
    }
    return {
        name: [float(np.nanmin(each)), float(np.nanmax(each))]
        for name, each in values.items()
        if np.isfinite(each).any()
    }


def in_words(facts: dict[str, Any]) -> str:
    titles = {
        "atoms": "Atoms",
        "energy_ev_atom": "Energy (eV/atom)",
        "force_ev_a": "Force (eV/Å)",
        "stress_gpa": "Stress (GPa)",
    }
    lines = [
        f"{facts['structures']} structures with {facts['atoms']} atoms, for a {facts['target']} model",
        f"Elements: {' '.join(facts['elements'])}",
        "Compositions: " + listing((f"{formula} ({count})" for formula, count in facts["compositions"].items()), 12),
        "Labels: " + ", ".join(f"{label} on {count}" for label, count in facts["labels"].items()),
        *(f"{titles[name]}: {low:.5g} to {high:.5g}" for name, (low, high) in facts["ranges"].items()),
    ]
    if energies := facts["atom_energies"]:
        lines.append("Isolated atoms (eV): " + listing((f"{symbol} {e:.4f}" for symbol, e in energies.items()), 20))
    files = (
        f"{path}: {file['structures']} from {file['format']}; "
        + ", ".join(f"{label} from {key}" for label, key in file["keys"].items())
        + ("; {:.5g} to {:.5g} eV/atom".format(*file["energy_ev_atom"]) if file["energy_ev_atom"] else "")
        for path, file in facts["files"].items()
    )
    lists = {
        "files": list(files),
        "left_out": _by_reason(facts["left_out"]),
        "cautions": facts["cautions"],
        "findings": facts["findings"],
    }
    if (check := facts["label_check"]) and check["passed"]:
        lines += _passed(check)
    for key, entries in lists.items():
        if entries:
            title = key.replace("_", " ").capitalize()
            lines += [f"{title} ({len(facts[key])}):", *(f"  {entry}" for entry in entries[:30])]
            lines += ["  and more; --json lists all"] * (len(entries) > 30)
    return "\n".join(lines)


def _by_reason(left_out: list[dict[str, Any]]) -> list[str]:
    """One line for a file's frames with one reason, so that a long run doesn't hide the other files."""
    alike: dict[tuple[str, str], list[LeftOut]] = {}
    for entry in left_out:
        alike.setdefault((entry["path"], entry["reason"]), []).append(LeftOut(**entry))
    return [f"{first}" + f"; and {len(more)} more of this file" * bool(more) for first, *more in alike.values()]


def _passed(check: dict[str, Any]) -> list[str]:
    lines = [f"The label check of units, signs, order and levels passed. Mean differences from {check['foundation']}:"]
    for key, metric in POTENTIAL.metrics.items():
        found = check["compared"].get(key)
        words = "too few structures to compare"
        if found:
            references = ", after fitting element references" if metric.label == "energy" else ""
            words = f"{found['difference']:.3g} {metric.unit} on {found['structures']} structures{references}"
        lines.append(f"  {metric.title}: {words}")
    return lines
