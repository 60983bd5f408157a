"""The results as rows of text, the first row being the header. The terminal, the page and the UI show the same."""

import math
from collections.abc import Iterator
from typing import Any

from mlipflow.report import Entry
from mlipflow.targets import TARGETS, Metric, Target, rmse_key

Table = list[list[str]]
ABSENT = "–"
SETS = ("train", "val", "test")


def target_of(results: Entry) -> Target:
    return TARGETS[results["target"]]


def metrics_of(results: Entry) -> dict[str, Metric]:
    return target_of(results).metrics


def has_three_errors(results: Entry) -> bool:
    """Whether each error is given for the training, validation and test sets, and not for the test set alone."""
    return "train" in target_of(results).scored_sets


def best_case(results: Entry) -> Entry:
    return results["cases"][results["best"]["case"]]


def refitted(results: Entry) -> Entry | None:
    """The refit, if it is `models/best`."""
    return refit if (refit := results["refit"]) and refit.get("is_best", "error" not in refit) else None


def number(value: float | None) -> str:
    """Three significant digits, and never fewer than the whole number."""
    if value is None:
        return ABSENT
    return f"{value:.{min(max(2 - math.floor(math.log10(abs(value))), 0), 6)}f}" if value else "0"


def with_interval(value: float | None, bounds: list[float] | None) -> str:
    return number(value) + (f" [{number(bounds[0])}, {number(bounds[1])}]" if bounds else "")


def error_on_test(case: Entry, key: str) -> float | None:
    return case[key]["test"] if isinstance(case[key], dict) else case[key]


def _name(case: Entry, results: Entry) -> str:
    several = len({each["seed"] for each in results["cases"]} - {None}) > 1
    return case["name"] + (f", seed {case['seed']}" if several and case.get("seed") is not None else "")


def cases_table(results: Entry, intervals: bool = True) -> Table:
    cases, by_set = results["cases"], has_three_errors(results)
    headings = [f"{name} (eV/atom)" for name in ("Training", "Validation", "Test")]
    header = ["Case", "Structures", *(headings if by_set else (m.heading for m in metrics_of(results).values()))]
    rows = [[*header, "Time (s)"] + ["Published"] * bool(results["published"])]
    for case in [*filter(None, [results["baseline"]]), *cases]:
        name = _name(case, results)
        bounds = case.get("intervals", {}) if intervals else {}
        if "error" in case:
            errors = ["failed", "", ""]
        elif by_set:
            train, val, test = (case["mae_ev_atom"][name] for name in SETS)
            errors = [number(train), number(val), with_interval(test, bounds.get("mae_ev_atom"))]
        else:
            errors = [with_interval(case[key], bounds.get(key)) for key in metrics_of(results)]
        seconds = f"{case['train_seconds']:.0f}" if case.get("train_seconds") else ""
        published = [" / ".join(map(str, case.get("published") or ()))] * bool(results["published"])
        rows.append([name, str(case["n_train"]), *errors, seconds, *published])
    return rows


def rmse_table(results: Entry) -> Table:
    found = metrics_of(results)
    rows = [
        [_name(case, results), *(number(error_on_test(case, rmse_key(key))) for key in found)]
        for case in results["cases"]
        if "error" not in case and all(rmse_key(key) in case for key in found)
    ]
    return rows and [["Root mean square errors", *(metric.heading for metric in found.values())], *rows]


def means_table(results: Entry) -> Table:
    """Empty with one seed."""
    rows, found = [], metrics_of(results)
    for mean in (mean for mean in results["means"] if mean["seeds"] > 1):
        cells = [f"{number(e['mean'])} ± {number(e['spread'])}" if (e := mean.get(key)) else ABSENT for key in found]
        rows.append([mean["name"], str(mean["seeds"]), *cells])
    return rows and [["Mean ± standard deviation", "Seeds", *(metric.heading for metric in found.values())], *rows]


def other_table(results: Entry, intervals: bool = True) -> Table:
    found = metrics_of(results)
    rows = [
        [
            _name(case, results),
            *(with_interval(other[key], other["intervals"][key] if intervals else None) for key in found),
        ]
        for case in results["cases"]
        if (other := case.get("other"))
    ]
    return rows and [["On other chemistry", *(metric.heading for metric in found.values())], *rows]


def spots_table(results: Entry, name: str, heading: str) -> Table:
    found, spots = metrics_of(results), (results["weak_spots"] or {}).get(name, [])
    counted = name != "worst"
    rows = [[s["name"], *[str(s["structures"])] * counted, *(number(s.get(key)) for key in found)] for s in spots]
    return rows and [[heading, *["Structures"] * counted, *(metric.heading for metric in found.values())], *rows]


def csv_rows(results: Entry) -> Iterator[list[Any]]:
    """Every case with unrounded numbers, for `results.csv`."""
    plain = ("name", "kind", "architecture", "references", "n_train", "seed")
    last = ("steps", "train_seconds", "model", "error")
    for k, case in enumerate(results["cases"]):
        row = {key: case.get(key) for key in plain}
        for key in metrics_of(results):
            row |= (
                {f"{key}_{s}": (case[key] or {}).get(s) for s in SETS}
                if has_three_errors(results)
                else {key: case[key]}
            )
            row[f"{key}_low"], row[f"{key}_high"] = case.get("intervals", {}).get(key) or (None, None)
        row |= {key: case.get(key) for key in last}
        row |= {key: error_on_test(case, key) for key in map(rmse_key, metrics_of(results)) if key in case}
        row["level_of_theory"] = results["data"]["level_of_theory"]
        if k == 0:
            yield list(row)
        yield list(row.values())
