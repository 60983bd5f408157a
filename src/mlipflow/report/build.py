"""Writing all that an output folder holds."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mlipflow.files import read_json, write_json
from mlipflow.report import Entry
from mlipflow.report.analysis import Analysis
from mlipflow.report.card import card
from mlipflow.report.figures import draw_figures
from mlipflow.report.page import render_page
from mlipflow.report.results import assemble, folder_of
from mlipflow.report.tables import csv_rows
from mlipflow.spreadsheet import write_csv
from mlipflow.steps.prepared import SIDES, Prepared


def build_report(
    folder: Path, prepared: str, summary: Entry, cases: list[Entry], best: int | None, refit: Entry | None, about: Entry
) -> Entry:
    shutil.rmtree(folder, ignore_errors=True)
    study = Prepared.open(Path(prepared))
    analysis = Analysis(study, cases, about["formation"])
    results = assemble(analysis, summary, cases, best, refit, about)
    write_json(folder / "results.json", results)
    write_csv(folder / "results.csv", csv_rows(results))
    write_csv(folder / "split.csv", _split_rows(study))
    if left_out := read_json(Path(prepared, "left-out.json")):
        keys = ("path", "frame", "name", "reason")
        write_csv(
            folder / "left-out.csv", [("file", "frame", "id", "reason"), *([e[k] for k in keys] for e in left_out)]
        )
    draw_figures(folder, results, analysis)
    (folder / "report.html").write_text(render_page(results, folder), encoding="utf-8", errors="backslashreplace")

    models = {folder_of(case): (case, case) for case in cases if "error" not in case}
    if best is not None:
        models["models/best"] = cases[best], cases[best]
        if refit and "error" not in refit:
            models["models/best"] = models[folder_of(refit)] = refit, cases[best]
    for name, (case, scored) in models.items():
        shutil.copytree(case["model"], folder / name)
        (folder / name / "README.md").write_text(
            card(results, case, scored), encoding="utf-8", errors="backslashreplace"
        )
    return {}


def _split_rows(study: Prepared) -> Iterator[tuple[Any, ...]]:
    names, data = {side: name for name, side in SIDES.items()}, study.data
    yield "file", "frame", "id", "set", "group"
    columns = (data.rows["source"], data.rows["index"], data.texts["name"], study.side, study.groups)
    for source, index, name, side, group in zip(*columns, strict=True):
        yield data.sources[source].path, int(index), name, names[side], int(group)
