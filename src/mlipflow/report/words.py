"""The results in sentences."""

from collections.abc import Iterator

from mlipflow.errors import listing
from mlipflow.report import Entry
from mlipflow.report.checks import paired_checks
from mlipflow.report.tables import (
    best_case,
    error_on_test,
    has_three_errors,
    metrics_of,
    number,
    refitted,
    target_of,
    with_interval,
)
from mlipflow.targets import Metric

OVERFIT = 1.3  # a validation error this many times the training error


def errors_of(case: Entry, results: Entry) -> str:
    return "; ".join(
        f"{metric.title.lower()} {with_interval(error_on_test(case, key), case['intervals'][key])} {metric.unit}"
        for key, metric in metrics_of(results).items()
        if error_on_test(case, key) is not None
    )


def answer(results: Entry) -> list[str]:
    """Which model to use, and how good it is."""
    if not results["best"]:
        return ["No case finished, so there is no model."]
    case = best_case(results)
    seed = "" if case["seed"] is None else f" (seed {case['seed']})"
    bounds = "with 95% intervals" if any(case["intervals"].values()) else "too few for intervals"
    lines = [
        *_recommendation(results, f"“{case['name']}”{seed}"),
        f"Its mean absolute errors on {case['n_structures']} test structures ({case['n_groups']} independent groups, "
        f"{bounds}): {errors_of(case, results)}.",
    ]
    if refit := refitted(results):
        lines.append(
            f"It was then trained again on all {refit['n_train']} structures. The errors are from before that refit."
        )
    elif (refit := results["refit"]) and "error" not in refit:
        lines.append(f"Its refit on all the data, {refit['model']}, is not recommended: it {instability(refit)}.")
    return lines + list(_gain(results))


def instability(case: Entry) -> str:
    """How a case failed the MD check; empty if it didn't."""
    if not case.get("checks") or (md := case["checks"]["md"])["passed"]:
        return ""
    how = "collapses" if md["collapsed"] else f"lets the energy drift by {number(md['drift_mev_atom'])} meV/atom"
    return f"{how} within {md['time_fs']:g} fs from {md['temperature_k']:g} K"


def _recommendation(results: Entry, name: str) -> list[str]:
    lowest = results["cases"][results["best"].get("most_accurate", results["best"]["case"])]
    if failure := instability(refitted(results) or best_case(results)):
        lines = [
            f"No model passes the MD check, so don't trust any of them in MD yet: even models/best {failure}. Add "
            "hotter and more compressed structures to the data.",
            f"For single points, models/best is {name}.",
        ]
    elif lowest is best_case(results):
        lines = [f"Use models/best: it is {name}, which has the lowest validation errors."]
    else:
        lines = [
            f"Use models/best: it is {name}, the most accurate on validation data of those that pass the MD check."
        ]
    if lowest is not best_case(results):
        lines.append(f"{lowest['model']} has lower validation errors, but {instability(lowest)}.")
    return lines


def _gain(results: Entry) -> Iterator[str]:
    """What a round's new data did."""
    names = [case["name"] for case in results["cases"] if case["kind"] == "previous"]
    for pair in (pair for pair in results["comparisons"] if pair["against"] in names):
        yield (
            f"With {results['previous']['new_structures']} new training structures, against the previous round's "
            f"model on the same test set: {differences(pair, metrics_of(results))}."
        )


def cautions(results: Entry) -> list[str]:
    lines = [results["note"]] if results["note"] else []
    lines += results["data"].get("cautions", [])
    if unseen := results["data"]["unseen_elements"]:
        lines.append(f"No training structure has {listing(unseen, 30)}, which the test set has.")
    if not target_of(results).has_forces and results["foundation"]:
        lines.append(
            "MatPES foundations were trained on Materials Project structures. If this data is from there, they have "
            "seen close relatives of the test crystals, and errors on new crystals may be larger."
        )
    if results["published"]:
        lines.append(f"Published figures: {results['published']}. They compare only where the data is the same.")
    for case in (case for case in results["cases"] if "curve" in case):
        if case["best_epoch"] == 0:
            lines.append(f"“{case['name']}” never beat its starting model on validation data, so that model was kept.")
        elif has_three_errors(results) and (errors := case["mae_ev_atom"])["val"] > OVERFIT * errors["train"]:
            lines.append(
                f"“{case['name']}” overfits: {number(errors['train'])} eV/atom in training against "
                f"{number(errors['val'])} in validation. More data will help more than more epochs."
            )
    for ours, foundations in paired_checks(results):
        if ours.passed is False:
            also = ", as the foundation does" if foundations.passed is False else ""
            lines.append(f"The recommended model fails the check “{ours.name}”{also}: {ours.finding}.")
    return list(dict.fromkeys(lines))


def differences(pair: Entry, metrics: dict[str, Metric]) -> str:
    """A paired comparison of two models."""
    clauses = []
    for key, metric in ((key, metric) for key, metric in metrics.items() if key in pair):
        verdict, title = pair[key]["verdict"], metric.title.lower()
        if verdict in ("lower", "higher"):
            size = with_interval(abs(pair[key]["difference"]), sorted(map(abs, pair[key]["interval"])))
            clauses.append(f"the {title} error is really {verdict}, by {size} {metric.unit}")
        else:
            clauses.append(
                f"the {title} difference " + ("is within noise" if verdict == "noise" else "can't be judged")
            )
    return "; ".join(clauses)


def comparisons(results: Entry) -> Iterator[str]:
    for pair in results["comparisons"]:
        yield f"“{pair['case']}” against “{pair['against']}”: {differences(pair, metrics_of(results))}."


def doubling(results: Entry) -> Iterator[str]:
    for trend in results["doubling"]:
        found = [(metric, trend[key]) for key, metric in metrics_of(results).items() if trend.get(key)]
        if not found:
            yield f"Beyond “{trend['case']}”: too few points to tell. That takes three sizes and five test groups."
            continue
        changes = (
            f"{m.title.lower()} from {number(e['now'])} to {with_interval(e['estimate'], e['interval'])} {m.unit}"
            for m, e in found
        )
        yield f"Doubling “{trend['case']}” to {found[0][1]['n_train']} structures should take {'; '.join(changes)}."


def loading_lines(results: Entry, case: Entry, folder: str) -> str:
    if target_of(results).has_forces:
        return (
            f'from mlipflow import Calculator\natoms.calc = Calculator("{folder}")\n\n'
            f'# or without mlipflow\nimport matgl\npotential = matgl.load_model("{folder}")'
        )
    start = f'import matgl\nmodel = matgl.load_model("{folder}")\n'
    if case["architecture"] != "foundation":
        return start + "ev_per_atom = float(model.predict_structure(structure))  # a pymatgen Structure"
    return start + (
        "from matgl.ext.ase import PESCalculator\n"
        "ev_per_atom = PESCalculator(model).get_potential_energy(atoms) / len(atoms)  # ASE Atoms"
    )
