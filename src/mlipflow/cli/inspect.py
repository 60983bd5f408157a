"""`mlipflow inspect`."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from mlipflow import units
from mlipflow.cli.common import counted, model_folder, need_new_file, need_paths, open_model
from mlipflow.data import theory
from mlipflow.data.collect import Collection, collect
from mlipflow.data.dataset import Dataset
from mlipflow.data.discover import discover
from mlipflow.data.frame import Frame, LeftOut
from mlipflow.data.readers import read_input
from mlipflow.data.readers.labels import TARGETS, WORDS, Wanted, tidy
from mlipflow.data.writers import XYZ_SUFFIXES, write_extxyz
from mlipflow.errors import UserError, listing
from mlipflow.files import replacing
from mlipflow.study import Computing, Reading, Selection

CHECKED = 3000  # structures compared with the foundation


def run_inspect(
    paths: Sequence[str],
    foundation: str | None,
    as_json: bool,
    write: Path | None,
    reading: Reading,
    selection: Selection,
) -> None:
    need_paths(paths)
    if write:
        need_new_file(write, XYZ_SUFFIXES)
    formation = _has_formation_energies(paths, reading)
    found = collect(paths, Wanted(reading, "formation" if formation else "potential"), selection)
    findings = [] if reading.mix_settings else theory.conflicts(found.data.sources)
    if foundation and not formation and len(found.data):
        findings += _check_labels(found, foundation)
    if not len(found.data) and not found.isolated:
        findings.append("No structure is usable.")
    try:
        atom_energies = theory.energies_of_isolated(found.isolated)
    except UserError as error:
        atom_energies, findings = {}, [*findings, str(error)]
    misread = bool(findings)
    findings += [] if reading.skip_bad_frames else map(str, found.faults)

    facts = _facts(found, formation) | {"atom_energies": atom_energies, "findings": findings}
    print(json.dumps(facts, indent=1) if as_json else _in_words(facts))
    if write and not misread:
        order = {str(item.path): k for k, item in enumerate(discover(paths))}
        isolated = (replace(frame, config_type="IsolatedAtom") for frame in found.isolated)
        frames = sorted(chain(found.data, isolated), key=lambda frame: (order[frame.source.path], frame.index))
        with replacing(write) as temporary:
            write_extxyz(temporary, frames, formation)
    if findings:
        unwritten = f" {write} was not written." if write and misread else ""
        raise UserError(f"A study would stop at this data: {findings[0]}{unwritten}")


def _has_formation_energies(paths: Sequence[str], reading: Reading) -> bool:
    """Whether the data is for `mlipflow eform`, going by its first frame."""
    first = discover(paths)[0]
    if reading.target or first.format in ("csv", "id_prop"):
        return True
    frame = next((f for f in read_input(first, Wanted(reading)) if isinstance(f, Frame)), None)
    return frame is not None and any(tidy(key) in TARGETS for key in frame.source.keys.get("found", "").split(", "))


def _check_labels(found: Collection, foundation: str) -> list[str]:
    """Wild frames move from the data to what is left out."""
    from mlipflow.evaluation.label_check import check_labels

    model = open_model(model_folder(foundation), Computing())
    if model.formation:
        raise UserError(f"{foundation} predicts a property, not forces. The foundation must be a potential.")
    chosen = np.sort(np.random.default_rng(0).permutation(len(found.data))[:CHECKED])
    sample = found.data.take(chosen)
    findings = check_labels(sample, model.predict(counted(sample, len(sample))))
    found.left_out += [sample[k].left_out(reason, fault=True) for k, reason in findings.wild.items()]
    found.data = found.data.take(np.delete(np.arange(len(found.data)), chosen[list(findings.wild)]))
    return findings.causes


def _facts(found: Collection, formation: bool) -> dict[str, Any]:
    data = found.data
    counts = Counter(data.rows["source"].tolist())
    files: dict[str, dict[str, Any]] = {}
    for k, source in enumerate(data.sources):
        entry = files.setdefault(
            source.path, {"format": source.format, "structures": 0, "keys": {}, "settings": source.theory}
        )
        entry["structures"] += counts[k]
        entry["keys"] |= source.keys
    return {
        "structures": len(data),
        "atoms": len(data.atoms),
        "elements": data.elements,
        "target": "formation energy" if formation else "potential",
        "labels": {label: int(data.has(label).sum()) for label in WORDS},
        "ranges": _ranges(data),
        "files": files,
        "left_out": [asdict(entry) for entry in found.left_out],
    }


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


def _in_words(facts: dict[str, Any]) -> str:
    titles = {
        "atoms": "Atoms",
        "energy_ev_atom": "Energy (eV/atom)",
        "force_ev_a": "Force (eV/Å)",
        "stress_gpa": "Stress (GPa)",
    }
    lines = [
        f"{facts['structures']} structures with {facts['atoms']} atoms, for a {facts['target']} model",
        f"Elements: {' '.join(facts['elements'])}",
        "Labels: " + ", ".join(f"{label} on {count}" for label, count in facts["labels"].items()),
        *(f"{titles[name]}: {low:.5g} to {high:.5g}" for name, (low, high) in facts["ranges"].items()),
    ]
    if energies := facts["atom_energies"]:
        lines.append("Isolated atoms (eV): " + listing((f"{symbol} {e:.4f}" for symbol, e in energies.items()), 20))
    files = (
        f"{path}: {file['structures']} from {file['format']}; "
        + ", ".join(f"{label} from {key}" for label, key in file["keys"].items())
        for path, file in facts["files"].items()
    )
    left_out = (LeftOut(**entry) for entry in facts["left_out"])
    for title, entries in (("Files", list(files)), ("Left out", list(left_out)), ("Findings", facts["findings"])):
        if entries:
            lines += [f"{title} ({len(entries)}):", *(f"  {entry}" for entry in entries[:30])]
            lines += ["  and more; --json lists all"] * (len(entries) > 30)
    return "\n".join(lines)
