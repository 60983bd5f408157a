"""The content of `results.json`. `docs/results.md` describes the format."""

import re
from importlib.metadata import version

from mlipflow.evaluation.errors import CaseScores
from mlipflow.report import Entry
from mlipflow.report.analysis import Analysis
from mlipflow.report.outcomes import Case, Failed, Findings, Finished, Outcome
from mlipflow.report.published import SOURCE, published
from mlipflow.targets import Target, rmse_key

FORMAT = 1


def folder_of(case: Case) -> str:
    words = case.name + ("" if case.seed is None else f" seed {case.seed}")
    return "models/" + re.sub(r"[^a-z0-9.]+", "-", words.lower()).strip("-")


def assemble(findings: Findings, analysis: Analysis) -> Entry:
    outcomes, counts, best = findings.outcomes, findings.counts, findings.best
    chosen = None if best is None else outcomes[best]
    assert chosen is None or isinstance(chosen, Finished)
    refit = None
    if findings.refit and chosen:
        refit = _entry(findings.refit, findings) | {"from": chosen.case.name, "is_best": findings.refit_is_best}
    return {
        "format": FORMAT,
        "target": findings.target.name,
        "split": {name: counts[name] for name in ("train", "val", "test")},
        "best": chosen
        and {"case": best, "name": chosen.case.name, "model": "models/best", "most_accurate": findings.most_accurate},
        "cases": [_entry(outcome, findings) for outcome in outcomes],
        "refit": refit,
        "previous": findings.previous and findings.previous.model_dump(exclude={"lineage"}),
        "problems": [problem for outcome in (*outcomes, findings.refit) if outcome and (problem := _problem(outcome))],
        "means": analysis.means(),
        "comparisons": analysis.comparisons(chosen),
        "doubling": analysis.doubling(),
        "baseline": None if findings.target.has_forces else analysis.baseline(),
        "weak_spots": chosen and analysis.weak_spots(chosen),
        "foundation_checks": findings.foundation_checks and findings.foundation_checks.model_dump(),
        "data": findings.model_dump(
            include={"notes", "cautions", "level_of_theory", "unseen_elements", "atom_energies"}
        )
        | {name: counts[name] for name in ("gap", "other", "replay")},
        "published": SOURCE if findings.published else None,
        **findings.model_dump(include={"note", "recipe", "foundation", "inputs"}),
        **_computed_with(outcomes),
    }


def _problem(outcome: Outcome) -> str:
    problem = outcome.error if isinstance(outcome, Failed) else outcome.trained and outcome.trained.stopped
    return f"{outcome.case.name}, seed {outcome.case.seed}: {problem}" if problem else ""


def _computed_with(outcomes: list[Outcome]) -> Entry:
    for outcome in outcomes:
        if isinstance(outcome, Finished):
            return outcome.runtime.model_dump(include={"versions", "device", "float_bits"})
    return {"versions": {"mlipflow": version("mlipflow")}, "device": None, "float_bits": None}


def _entry(outcome: Outcome, findings: Findings) -> Entry:
    case, metrics = outcome.case, findings.target.metrics
    entry = case.model_dump(exclude=None if case.references else {"references"})
    if isinstance(outcome, Failed):
        absent = (*metrics, *map(rmse_key, metrics), "steps", "train_seconds", "model")
        entry |= {"error": outcome.error} | dict.fromkeys(absent)
    else:
        entry |= outcome.trained.model_dump() if outcome.trained else {"steps": 0, "train_seconds": 0.0}
        entry |= outcome.model_dump(include={"checks", "runtime"})
        entry |= {"model": folder_of(case), "model_hash": outcome.model.digest}
        entry |= _errors(outcome.scores, findings.target) if outcome.scores else {}
    return entry | ({"published": published(case, findings.target)} if findings.published else {})


def _errors(scores: CaseScores, target: Target) -> Entry:
    by_set = {name: each.flat() for name, each in scores.sets.items()}
    if "train" in target.scored_sets:  # each error is then given for all three sets
        keys = (*target.metrics, *map(rmse_key, target.metrics))
        return by_set["test"] | {key: {name: each[key] for name, each in by_set.items()} for key in keys}
    return by_set.pop("test") | by_set | {"force_slope": scores.force_slope}
