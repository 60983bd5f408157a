"""Writing all that an output folder holds."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mlipflow.data.roles import THREE_SETS
from mlipflow.data.sets import SET_NAMES, Sets
from mlipflow.data.writers import write_extxyz
from mlipflow.files import write_json
from mlipflow.models.folder import ABOUT, about, model_files
from mlipflow.report import Entry
from mlipflow.report.analysis import Analysis
from mlipflow.report.card import card
from mlipflow.report.figures import draw_figures
from mlipflow.report.lineage import Stage
from mlipflow.report.outcomes import Findings, Finished
from mlipflow.report.page import render_page
from mlipflow.report.results import assemble, folder_of
from mlipflow.report.tables import csv_rows
from mlipflow.spreadsheet import write_csv


def build_report(folder: Path, findings: Findings, sets: Sets, left_out: list[Entry]) -> None:
    analysis = Analysis(sets, findings.outcomes, findings.target)
    results = assemble(findings, analysis)
    write_json(folder / "results.json", results)
    write_csv(folder / "results.csv", csv_rows(results))
    write_csv(folder / "split.csv", _split_rows(sets))
    (folder / "sets").mkdir()
    for name in THREE_SETS:
        write_extxyz(folder / "sets" / f"{name}.extxyz", sets.take(name), findings.target)
    if left_out:
        rows = ([entry[key] for key in ("path", "frame", "name", "reason")] for entry in left_out)
        write_csv(folder / "left-out.csv", [("file", "frame", "id", "reason"), *rows])
    draw_figures(folder, results, analysis)
    (folder / "report.html").write_text(render_page(results, folder), encoding="utf-8", errors="backslashreplace")
    _write_models(folder, findings, results, sets)


def _write_models(folder: Path, findings: Findings, results: Entry, sets: Sets) -> None:
    """Each with its entry in the results, and the entry of the case whose errors stand for it."""
    models = {
        folder_of(outcome.case): (outcome, entry, entry)
        for outcome, entry in zip(findings.outcomes, results["cases"], strict=True)
        if isinstance(outcome, Finished)
    }
    if findings.best is not None:
        models["models/best"] = models[folder_of(findings.outcomes[findings.best].case)]
        if isinstance(findings.refit, Finished):
            refit = models[folder_of(findings.refit.case)] = (
                findings.refit,
                results["refit"],
                results["cases"][findings.best],
            )
            if findings.refit_is_best:
                models["models/best"] = refit
    for name, (outcome, entry, scored) in models.items():
        (copy := folder / name).mkdir(parents=True)
        for path in model_files(Path(outcome.model.path)):
            shutil.copyfile(path, copy / path.name)
        lineage = _lineage(outcome, findings, sets)
        write_json(
            copy / ABOUT, about(copy) | {"lineage": [stage.model_dump(exclude_defaults=True) for stage in lineage]}
        )
        (copy / "README.md").write_text(card(results, entry, scored, lineage), "utf-8", "backslashreplace")


def _lineage(outcome: Finished, findings: Findings, sets: Sets) -> list[Stage]:
    case, trained = outcome.case, outcome.trained
    if case.kind == "previous" and findings.previous:
        return findings.previous.lineage
    if case.references == "foundation":
        return findings.foundation_lineage
    study: Entry = findings.model_dump(include={"level_of_theory", "note"})
    study["version"] = outcome.runtime.versions["mlipflow"]
    if trained:
        learnt = "trained" if trained.best_epoch else "references"
        latest = Stage.model_validate(
            study | {"what": learnt, "structures": case.n_train, "elements": trained.elements}
        )
    elif case.references == "fitted":
        latest = Stage(
            what="references", structures=findings.counts["train"], elements=sets.take("train").elements, **study
        )
    else:
        latest = Stage(what="atoms", **study)
    if case.kind != "scratch":
        return [*findings.foundation_lineage, latest]
    name = "The foundation's architecture" if case.architecture == "foundation" else case.name.partition(",")[0]
    return [Stage(what="random", name=name), latest]


def _split_rows(sets: Sets) -> Iterator[tuple[Any, ...]]:
    data, names = sets.data, {int(k): name for name in SET_NAMES for k in sets.indices(name)}
    yield "file", "frame", "id", "set", "group"
    for k in sorted(names):
        path, index = data.sources[data.rows["source"][k]].path, int(data.rows["index"][k])
        yield path, index, data.texts["name"][k], names[k], int(sets.groups[k])
