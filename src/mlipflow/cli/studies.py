"""The commands that run flows."""

import os
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from mlipflow import demo
from mlipflow.errors import UserError, listing
from mlipflow.study import BaseStudy, EformStudy, Study
from mlipflow.study_file import kind_of, load_study


def flows() -> ModuleType:
    """Prefect reads its settings on import; its console log would repeat our errors with tracebacks."""
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    os.environ["DO_NOT_TRACK"] = "1"
    return import_module("mlipflow.flows")


def run(kind: type[BaseStudy], file: Path | None, changes: dict[str, Any]) -> None:
    study = load_study(kind, file, changes, Path.cwd())
    getattr(flows(), study.learns.command)(study)


def run_demo(outdir: Path) -> None:
    shared: dict[str, Any] = {"foundation": demo.FOUNDATION, "note": demo.NOTE}
    potential = {"data": demo.DATA, "other_data": demo.OTHER, "atom_energies": demo.ATOM_ENERGIES, "epochs": 30}
    formation = {"data": demo.FORMATION, "model": ["foundation", "megnet"], "epochs": 20, "batch_size": 16}
    loaded = flows()
    from mlipflow.flows.server import connected

    with connected():
        loaded.finetune(Study(**shared | potential, outdir=str(outdir)))
        loaded.eform(EformStudy(**shared | formation, outdir=str(outdir / "eform")))


def _site_study(file: Path | None, changes: dict[str, Any]) -> BaseStudy:
    study = load_study(kind_of(file) if file else Study, file, changes, Path.cwd())
    flows()
    return study


def print_job_script(file: Path | None, changes: dict[str, Any]) -> None:
    study = _site_study(file, changes)
    from mlipflow.flows.sites import job_script

    print(job_script(study))


def run_site_check(file: Path | None, changes: dict[str, Any]) -> None:
    study = _site_study(file, changes)
    from mlipflow.flows.sites import check_site

    found = check_site(study)
    print(f"A job on {found.node} connected back, and shares MLIPFLOW_HOME.")
    for bits, outcome in found.precision.items():
        print(f"Training in float{bits}: {outcome}")
    if runtime := found.runtime:
        print(
            f"Device: {runtime.device}, with torch {runtime.versions['torch']} and MatGL {runtime.versions['matgl']}."
        )
        print(f"Path: {runtime.path}.", *(f"{note}." for note in runtime.path_notes), sep="\n  ")
        print(f"A small training step: {found.step_ms:.1f} ms, and {found.plain_step_ms:.1f} ms in plain PyTorch.")
    if found.unseen:
        raise UserError(f"The job can't see {listing(found.unseen)}. Put the inputs on a shared file system.")
    if found.precision[study.float_bits] != "works":
        raise UserError(f"float{study.float_bits} doesn't work on this device. Try the other --float-bits.")
