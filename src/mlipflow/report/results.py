"""The content of `results.json`. `docs/results.md` describes the format."""

import re

from mlipflow.evaluation.errors import metrics
from mlipflow.report import Entry
from mlipflow.report.analysis import Analysis
from mlipflow.report.published import SOURCE, published

FORMAT = 1


def folder_of(case: Entry) -> str:
    words = case["name"] + ("" if case["seed"] is None else f" seed {case['seed']}")
    return "models/" + re.sub(r"[^a-z0-9.]+", "-", words.lower()).strip("-")


def assemble(
    analysis: Analysis, summary: Entry, cases: list[Entry], best: int | None, refit: Entry | None, about: Entry
) -> Entry:
    formation, runtime = about["formation"], summary["runtime"]
    entries = [_entry(case, about) for case in cases]
    production = _entry(refit, about) if refit else None
    problems = [
        f"{case['name']}, seed {case['seed']}: {problem}"
        for case in (*cases, *filter(None, [refit]))
        if (problem := case.get("error") or case.get("stopped"))
    ]
    return {
        "format": FORMAT,
        "target": "formation energy" if formation else "potential",
        "split": {name: summary["split"][name] for name in ("train", "val", "test")},
        "best": None if best is None else {"case": best, "name": cases[best]["name"], "model": "models/best"},
        "cases": entries,
        "refit": production,
        "problems": problems,
        "means": analysis.means(),
        "comparisons": analysis.comparisons(),
        "doubling": analysis.doubling(),
        "baseline": analysis.baseline() if formation else None,
        "weak_spots": None if best is None else analysis.weak_spots(cases[best]),
        "foundation_checks": summary["checks"],
        "data": {key: summary[key] for key in ("notes", "level_of_theory", "unseen_elements", "atom_energies")}
        | {name: summary["split"][name] for name in ("gap", "other", "replay")},
        "published": SOURCE if about["published"] else None,
        **{key: about[key] for key in ("note", "recipe", "foundation", "inputs")},
        **{key: runtime[key] for key in ("versions", "device", "float_bits")},
    }


def _entry(case: Entry, about: Entry) -> Entry:
    entry = {key: value for key, value in case.items() if key != "predictions"}
    if "error" in case:
        entry |= dict.fromkeys((*metrics(about["formation"]), "steps", "train_seconds", "model"))
    else:
        entry["model"] = folder_of(case)
    if about["published"]:
        entry["published"] = published(case, about["formation"])
    return entry
