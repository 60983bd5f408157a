"""What the cases' test predictions say together: means over seeds, comparisons, trends and weak spots."""

from collections.abc import Iterator
from itertools import combinations, pairwise
from pathlib import Path

import numpy as np

from mlipflow.data.elements import SYMBOLS
from mlipflow.data.predictions import Predictions
from mlipflow.data.sets import Sets
from mlipflow.evaluation.comparisons import compare, doubled, over_seeds
from mlipflow.evaluation.errors import error_sums
from mlipflow.evaluation.intervals import Sums, interval
from mlipflow.models.references import fit_shift
from mlipflow.report import Entry
from mlipflow.report.outcomes import Case, Finished, Outcome
from mlipflow.targets import Target

WORST = 10


class Analysis:
    def __init__(self, sets: Sets, outcomes: list[Outcome], target: Target) -> None:
        self.sets, self.test, self.target = sets, sets.take("test"), target
        self.metrics = {key: metric for key, metric in target.metrics.items() if self.test.has(metric.label).any()}
        groups = sets.groups[sets.indices("test")]
        self.seeds: dict[str, list[Finished]] = {}  # by the case's name
        self.sums: dict[tuple[str, str], list[Sums]] = {}  # by that and the metric, for each seed
        for outcome in (outcome for outcome in outcomes if isinstance(outcome, Finished)):
            self.seeds.setdefault(outcome.case.name, []).append(outcome)
            predicted = self.predictions(outcome)
            for key, metric in self.metrics.items():
                sums = error_sums(self.test, predicted, metric).by(groups)
                self.sums.setdefault((outcome.case.name, key), []).append(sums)

    def predictions(self, outcome: Finished) -> Predictions:
        assert outcome.test_predictions
        return Predictions.load(Path(outcome.test_predictions.path))

    def means(self) -> list[Entry]:
        """For each case, over its seeds: the mean error, its interval and the standard deviation."""
        rows = []
        for name, seeds in self.seeds.items():
            row = self._case(name).model_dump(include={"name", "kind", "architecture", "n_train"}) | {
                "seeds": len(seeds)
            }
            for key in self.metrics:
                each, mean = [sums.mean() for sums in self.sums[name, key]], over_seeds(self.sums[name, key])
                spread = float(np.std(np.array(each), ddof=1)) if len(each) > 1 and None not in each else None
                row[key] = {"mean": mean.mean(), "interval": interval(mean), "spread": spread}
            rows.append(row)
        return rows

    def _case(self, name: str) -> Case:
        return self.seeds[name][0].case

    def _named(self, *kinds: str) -> list[str]:
        return [name for name in self.seeds if self._case(name).kind in kinds]

    def _series(self) -> list[list[str]]:
        """The names of each model's trained cases, by size."""
        series: dict[tuple[str, str], list[str]] = {}
        for name in sorted(self._named("fine-tuned", "scratch"), key=self._size):
            series.setdefault((self._case(name).kind, self._case(name).architecture), []).append(name)
        return list(series.values())

    def _size(self, name: str) -> int:
        return self._case(name).n_train

    def _pairs(self, best: Finished | None) -> Iterator[tuple[str, str]]:
        series, zero_shot = self._series(), self._named("zero-shot")
        if best:
            yield from ((best.case.name, previous) for previous in self._named("previous"))
        for names in series:
            if zero_shot and self._case(names[0]).kind == "fine-tuned":
                yield from ((name, zero_shot[-1]) for name in dict.fromkeys((names[0], names[-1])))
            yield from ((larger, smaller) for smaller, larger in pairwise(names))
        for first, second in combinations(series, 2):
            yield from ((a, b) for a in first for b in second if self._size(a) == self._size(b))

    def comparisons(self, best: Finished | None) -> list[Entry]:
        return [
            {"case": a, "against": b, **{key: compare(self.sums[a, key], self.sums[b, key]) for key in self.metrics}}
            for a, b in self._pairs(best)
        ]

    def doubling(self) -> list[Entry]:
        return [
            {"case": names[-1], "sizes": len(names)}
            | {key: doubled([self._size(n) for n in names], [self.sums[n, key] for n in names]) for key in self.metrics}
            for names in self._series()
        ]

    def baseline(self) -> Entry:
        """A linear model of the composition alone."""
        train = self.sets.take("train")
        weights, (metric,) = fit_shift(train, np.zeros(len(train))), self.metrics.values()
        errors = {}
        for name in ("train", "val", "test"):
            data = self.sets.take(name)
            predicted = Predictions.labels_of(data)._replace(energy=data.composition @ weights)
            errors[name] = error_sums(data, predicted, metric).mean()
        return {"name": "composition only", "n_train": len(train), "mae_ev_atom": errors}

    def weak_spots(self, outcome: Finished) -> Entry:
        """One case's errors by element and by `config_type`, and its worst structures."""
        test, predicted = self.test, self.predictions(outcome)
        sums = {key: error_sums(test, predicted, metric) for key, metric in self.metrics.items()}

        def row(name: str, members: np.ndarray) -> Entry:
            errors = {key: Sums(each.total[members], each.terms[members]).mean() for key, each in sums.items()}
            return {"name": name, "structures": len(members)} | errors

        by_element, composition = [], test.composition.tocsc()
        atom_errors = np.abs(predicted.forces - test.atoms["force"]) * 1e3
        for number in np.unique(test.atoms["number"]):
            by_element.append(row(SYMBOLS[number], composition[:, [number]].nonzero()[0]))
            if "force_mae_mev_a" in sums:  # on the element's own atoms
                own = atom_errors[test.atoms["number"] == number]
                by_element[-1]["force_mae_mev_a"] = Sums(np.nan_to_num(own), np.isfinite(own)).mean()
        types, kind = np.unique(test.texts["config_type"], return_inverse=True)
        commonest = np.sort(np.argsort(-np.bincount(kind), kind="stable")[: 50 * any(types)])
        # Each error counts relative to its own mean.
        badness = sum(each.total / np.maximum(each.terms, 1) / (each.mean() or 1) for each in sums.values())
        return {
            "by_element": by_element,
            "by_config_type": [row(str(types[k]) or "(none)", np.flatnonzero(kind == k)) for k in commonest],
            "worst": [row(test[k].where, np.array([k])) for k in np.argsort(-np.asarray(badness))[:WORST]],
        }
