"""`mlipflow evaluate`."""

from typing import Any

import numpy as np

from mlipflow.commands.common import (
    AnyModel,
    counted,
    folder_of,
    given_structures,
    name_of,
    predictor_of,
    settings_of,
    warn,
)
from mlipflow.data.dataset import Dataset
from mlipflow.data.elements import NUMBERS
from mlipflow.data.readers.labels import ReadOptions
from mlipflow.data.seen import Seen
from mlipflow.errors import UserError
from mlipflow.evaluation.comparisons import compare
from mlipflow.evaluation.conventions import wrong_conventions
from mlipflow.evaluation.errors import error_sums, force_slope, score
from mlipflow.models.folder import seen_structures
from mlipflow.models.predictor import Predictor
from mlipflow.report.checks import findings_of
from mlipflow.report.tables import number, with_interval
from mlipflow.report.words import differences
from mlipflow.study import Computing, Reading, Selection
from mlipflow.targets import TARGETS, rmse_key


def evaluate(
    model: AnyModel,
    data: Any,
    *,
    against: Any = (),
    include_seen: bool = False,
    md_temperature: float | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Score a model on labelled data. Returns what `mlipflow evaluate --json` prints.

    Args:
        model: A model's folder, its name on the hub, or any ASE calculator.
        data: Files, folders or patterns, or ASE's `Atoms` with their labels.
        against: Further models. Each is scored on the same structures, and `model` is compared with it in pairs.
        include_seen: Also count the structures that one of the models was trained on.
        md_temperature: Also run the physical checks, with their MD from this temperature in K.
        settings: The command's other flags, such as `energy_key`, `limit` or `accelerator`.
    """
    reading, selection, computing = settings_of((Reading, Selection, Computing), settings)
    given = given_structures(data)
    models = [model, *(against if isinstance(against, list | tuple) else [against])]
    folders = list(map(folder_of, models))
    predictors = [predictor_of(each, computing) for each in models]
    target = predictors[0].target
    if unlike := [
        name_of(each) for each, predictor in zip(models, predictors, strict=True) if predictor.target is not target
    ]:
        raise UserError(
            f"{unlike[0]} doesn't predict {target.description}, as {name_of(model)} does. Compare like models."
        )
    if md_temperature is not None and not (target.has_forces and 0 < md_temperature <= 10_000):
        raise UserError("The physical checks need a potential, and a temperature of up to 10,000 K.")

    from mlipflow.data.collect import collect, refuse_faults, summary  # these bring torch, through vesin
    from mlipflow.data.contradictions import conflicts
    from mlipflow.data.split import independent_groups
    from mlipflow.evaluation.physics import physical_checks

    found = collect(given, ReadOptions(reading, target), selection)
    refuse_faults(found, given, reading)
    for caution in ([f"Left out: {summary(found.left_out)}."] if found.left_out else []) + found.cautions:
        warn(caution)
    for clash in () if reading.mix_settings else conflicts(found.data):
        warn(clash)
    seen = sum((seen_structures(folder) for folder in folders if folder), Seen()).among(found.data)
    scored = _scored(found.data, seen, include_seen, predictors)
    groups, results, sums = independent_groups(scored), list[dict[str, Any]](), []
    for predictor in predictors:
        predicted = predictor.predict(counted(scored, len(scored)))
        for cause in wrong_conventions(scored, predicted) if target.has_forces and not results else ():
            warn(f"The labels may be misread. {cause}")
        result = score(scored, predicted, groups, target).flat()
        result["unseen_elements"] = predictor.unseen(np.unique(found.data.atoms["number"]))
        if md_temperature is not None:
            checks = physical_checks(predictor, scored, md_temperature)
            result |= {"checks": checks.model_dump(), "force_slope": force_slope(scored, predicted)}
        results.append(result)
        labelled = ((key, metric) for key, metric in target.metrics.items() if scored.has(metric.label).any())
        sums.append({key: error_sums(scored, predicted, metric).by(groups) for key, metric in labelled})
    for other, result, theirs in zip(models[1:], results[1:], sums[1:], strict=True):
        result |= {
            "model": name_of(other),
            "comparison": {key: compare([sums[0][key]], [theirs[key]]) for key in theirs},
        }
    counts = {"n_seen": int(seen.sum()), "n_model_labelled": int(scored.model_labelled.sum())}
    return results[0] | {"target": target.name, **counts, "cautions": found.cautions, "against": results[1:]}


def _scored(data: Dataset, seen: np.ndarray, include_seen: bool, predictors: list[Predictor]) -> Dataset:
    """The structures that count, which are the same for all the models."""
    keep = np.ones(len(data), bool) if include_seen else ~seen
    if seen.any():
        who = "The model has" if len(predictors) == 1 else "The models have"
        warn(
            f"{who} seen {seen.sum()} of the {len(data)} structures."
            + ("" if include_seen else " They are not counted.")
        )
    if not keep.any():
        raise UserError("No structure is new to the model. Give other data, or pass --include-seen.")
    for predictor in predictors:
        if unseen := predictor.unseen(np.unique(data.atoms["number"])):
            warn(predictor.unseen_message(unseen))
            if not predictor.target.has_forces:
                keep &= data.composition[:, [NUMBERS[element] for element in unseen]].sum(1) == 0
                if not keep.any():
                    raise UserError("Every structure has such an element, so nothing can be scored.")
                warn("Those structures are not counted.")
    return data.take(np.flatnonzero(keep))


def in_words(found: dict[str, Any], model: str) -> str:
    metrics = TARGETS[found["target"]].metrics

    def errors(result: dict[str, Any]) -> list[str]:
        lines = [
            f"  {metric.heading}: {with_interval(result[key], result['intervals'][key])}"
            + ("" if result[key] is None else f"; root mean square {number(result[rmse_key(key)])}")
            for key, metric in metrics.items()
        ]
        checks = findings_of(result["checks"], result["force_slope"]) if "checks" in result else []
        return lines + [f"  {check.name}: {check}" for check in checks]

    count, groups = found["n_structures"], found["n_groups"]
    lines = [
        f"Mean absolute errors on {count} structures in {groups} independent groups [95% intervals]:",
        *errors(found),
    ]
    if found["n_model_labelled"]:
        lines.append(f"{found['n_model_labelled']} of them are model-labelled, so these are not errors against DFT.")
    for other in found["against"]:
        lines += [f"{other['model']}:", *errors(other)]
        lines.append(f"{model} against {other['model']}: {differences(other['comparison'], metrics)}.")
    return "\n".join(lines)
