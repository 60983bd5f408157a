"""The figures, as PNG."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, NullLocator

from mlipflow import units
from mlipflow.data.offsets import atomic_fractions, has_spare_structures, off_composition
from mlipflow.evaluation.errors import paired
from mlipflow.report import Entry
from mlipflow.report.analysis import Analysis
from mlipflow.report.outcomes import Finished

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = {"fine-tuned": "#0072B2", "scratch": "#D55E00", "MEGNet": "#D55E00", "M3GNet": "#009E73"}
GREY = "#666666"
MOST_POINTS = 5000


def draw_figures(folder: Path, results: Entry, analysis: Analysis) -> None:
    if results["means"]:
        error_against_size(results, analysis).savefig(folder / "error-vs-size.png", dpi=130)
    if any("curve" in case for case in results["cases"]):
        learning_curves(results, analysis).savefig(folder / "learning-curves.png", dpi=130)
    if best := results["best"]:
        parity(analysis, analysis.seeds[best["name"]], results["cases"][best["case"]]).savefig(
            folder / "parity.png", dpi=130
        )


def _panels(analysis: Analysis) -> tuple[Figure, list[Any]]:
    count = len(analysis.metrics)
    figure = Figure(figsize=(max(3.5 * count, 5.6), 3.7), layout="constrained")
    axes = list(figure.subplots(1, count, squeeze=False)[0])
    for axis in axes:
        axis.spines[["top", "right"]].set_visible(False)
        axis.grid(alpha=0.25)
    return figure, axes


def _logarithmic(axis: Any) -> None:
    axis.set_yscale("log", nonpositive="mask")
    low, high = axis.get_ylim()
    steps = (1,) if high > 300 * low else (1, 2, 5) if high > 5 * low else (1, 1.5, 2, 3, 4, 5, 6, 8)
    axis.yaxis.set_major_locator(LogLocator(subs=steps))
    axis.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.yaxis.set_minor_formatter(NullFormatter())


def _legend(figure: Figure, axis: Any) -> None:
    handles, labels = axis.get_legend_handles_labels()
    unique = dict(zip(labels, handles, strict=True))
    figure.legend(
        unique.values(), unique, loc="outside lower center", ncols=int(figure.get_figwidth() // 2.2), frameon=False
    )


def _series(case: Entry) -> str:
    return case["name"].split(",")[0]


def error_against_size(results: Entry, analysis: Analysis) -> Figure:
    figure, axes = _panels(analysis)
    trained = [mean for mean in results["means"] if mean["kind"] in ("fine-tuned", "scratch")]
    zero_shot = [mean for mean in results["means"] if mean["kind"] == "zero-shot"]
    for axis, (key, metric) in zip(axes, analysis.metrics.items(), strict=True):
        for series in dict.fromkeys(map(_series, trained)):
            points = [(m["n_train"], m[key]) for m in trained if _series(m) == series and m[key]["mean"] is not None]
            sizes, means = [size for size, _ in points], np.array([error["mean"] for _, error in points])
            bounds = np.array([error["interval"] or [error["mean"]] * 2 for _, error in points]).reshape(-1, 2)
            axis.errorbar(
                sizes, means, np.abs(bounds.T - means), marker="o", capsize=3, color=COLOURS[series], label=series
            )
        # The foundation's own references only measure the gap between functionals, and would flatten the rest.
        for mean, style in zip(reversed(zero_shot[1:] or zero_shot), ("--", ":"), strict=False):
            axis.axhline(mean[key]["mean"] or np.nan, color=GREY, linestyle=style, label=mean["name"])
        for mean in (mean for mean in results["means"] if mean["kind"] == "previous"):
            if mean["n_train"]:
                axis.plot(mean["n_train"], mean[key]["mean"] or np.nan, "D", color="black", label=mean["name"])
        if baseline := results["baseline"]:
            axis.axhline(baseline[key]["test"], color=GREY, linestyle="-.", label=baseline["name"])
        sizes = sorted({mean["n_train"] for mean in trained})
        axis.set(xscale="log", xlabel="Training structures", ylabel=f"{metric.title} error ({metric.unit})")
        axis.set_xticks(sizes, map(str, sizes))
        axis.xaxis.set_minor_locator(NullLocator())
        _logarithmic(axis)
    _legend(figure, axes[0])
    return figure


def learning_curves(results: Entry, analysis: Analysis) -> Figure:
    figure, axes = _panels(analysis)
    cases = [case for case in results["cases"] if "curve" in case]
    sizes = sorted({case["n_train"] for case in cases})
    for axis, metric in zip(axes, analysis.metrics.values(), strict=True):
        factor = metric.factor * (units.GPA if metric.label == "stress" else 1)  # the curves hold stress in GPa
        for case in cases:
            shade = 0.25 + 0.75 * (sizes.index(case["n_train"]) + 1) / len(sizes)
            style = {"color": COLOURS[_series(case)], "alpha": shade, "linewidth": 0.6 + shade}
            val, train = (
                [row.get(f"{s}_{metric.label}", np.nan) * factor for row in case["curve"]] for s in ("val", "train")
            )
            axis.plot(val, label=case["name"], **style)
            if case["n_train"] == sizes[-1]:
                axis.plot(train, linestyle=":", label=f"{case['name']} (training)", **style)
        axis.xaxis.get_major_locator().set_params(integer=True)
        axis.set(xlabel="Epoch", ylabel=f"Validation: {metric.title.lower()} ({metric.unit})")
        _logarithmic(axis)
    _legend(figure, axes[0])
    return figure


def parity(analysis: Analysis, seeds: list[Finished], best: Entry) -> Figure:
    figure, axes = _panels(analysis)
    predicted = analysis.predictions(next(each for each in seeds if each.case.seed == best["seed"]))
    for axis, metric in zip(axes, analysis.metrics.values(), strict=True):
        label, value, owner = paired(analysis.test, predicted, metric)
        title = metric.title
        if metric.label == "energy" and analysis.target.has_forces:
            fractions = atomic_fractions(analysis.test.take(owner))
            if has_spare_structures(fractions):  # or elements' energies, tens of eV apart, would hide every error
                offsets = label - off_composition(fractions, label, rounds=1)
                label, value, title = label - offsets, value - offsets, "Energy less offsets"
        factor, unit = (metric.factor, metric.unit) if metric.label == "stress" else (1, metric.unit.removeprefix("m"))
        # The worst points are always drawn; the rest are thinned.
        worst_first = np.argsort(-np.abs(label - value))
        shown = np.r_[worst_first[:200], worst_first[200 :: len(label) // MOST_POINTS + 1]]
        axis.scatter(
            label[shown] * factor, value[shown] * factor, s=7, alpha=0.5, linewidths=0, color=COLOURS["fine-tuned"]
        )
        axis.axline((label.mean() * factor,) * 2, slope=1, color=GREY, linewidth=0.8)
        axis.set(xlabel=f"{title}, label ({unit})", ylabel=f"Predicted ({unit})")
    figure.suptitle(f"{best['name']}, on the test set", fontsize="medium")
    return figure
