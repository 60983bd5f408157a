"""What the cases' test predictions say together: means over seeds, comparisons, trends and weak spots."""

from collections.abc import Iterator
from itertools import combinations, pairwise
from pathlib import Path

import numpy as np

from mlipflow.data.elements import SYMBOLS
from mlipflow.data.predictions import Predictions
from mlipflow.evaluation.comparisons import compare, doubled, over_seeds
from mlipflow.evaluation.errors import error_sums, metrics
from mlipflow.evaluation.intervals import Sums, interval
from mlipflow.models.references import fit_shift
from mlipflow.report import Entry
from mlipflow.steps.prepared import Prepared

WORST = 10


class Analysis:
    def __init__(self, prepared: Prepared, cases: list[Entry], formation: bool) -> None:
        self.prepared, self.test, self.formation = prepared, prepared.take("test"), formation
        self.metrics = {key: m for key, m in metrics(formation).items() if self.test.has(m.label).any()}
        groups = prepared.groups[prepared.indices("test")]
        self.seeds: dict[str, list[Entry]] = {}
        self.sums: dict[tuple[str, str], list[Sums]] = {}
        for case in (case for case in cases if "error" not in case):
            self.seeds.setdefault(case["name"], []).append(case)
            predicted = self.predictions(case)
            for key, metric in self.metrics.items():
                self.sums.setdefault((case["name"], key), []).append(
                    error_sums(self.test, predicted, metric).by(groups)
                )

    def predictions(self, case: Entry) -> Predictions:
        return Predictions.load(Path(case["predictions"], "test.npz"))

    def means(self) -> list[Entry]:
        """For each case, over its seeds: the mean error, its interval and the standard deviation."""
        rows = []
        for name, seeds in self.seeds.items():
            row = {key: seeds[0][key] for key in ("name", "kind", "architecture", "n_train")} | {"seeds": len(seeds)}
            for key in self.metrics:
                each, mean = [sums.mean() for sums in self.sums[name, key]], over_seeds(self.sums[name, key])
                spread = float(np.std(np.array(each), ddof=1)) if len(each) > 1 and None not in each else None
                row[key] = {"mean": mean.mean(), "interval": interval(mean), "spread": spread}
            rows.append(row)
        return rows

    def _series(self) -> list[list[str]]:
        """The names of each model's trained cases, by size."""
        series: dict[tuple[str, str], list[str]] = {}
        for name in sorted(self.seeds, key=self._size):
            if (case := self.seeds[name][0])["kind"] != "zero-shot":
                series.setdefault((case["kind"], case["architecture"]), []).append(name)
        return list(series.values())

    def _size(self, name: str) -> int:
        return self.seeds[name][0]["n_train"]

    def _pairs(self) -> Iterator[tuple[str, str]]:
        series = self._series()
        zero_shot = [name for name, seeds in self.seeds.items() if seeds[0]["kind"] == "zero-shot"]
        for names in series:
            if zero_shot and self.seeds[names[0]][0]["kind"] == "fine-tuned":
                yield from ((name, zero_shot[-1]) for name in dict.fromkeys((names[0], names[-1])))
            yield from ((larger, smaller) for smaller, larger in pairwise(names))
        for first, second in combinations(series, 2):
            yield from ((a, b) for a in first for b in second if self._size(a) == self._size(b))

    def comparisons(self) -> list[Entry]:
        return [
            {"case": a, "against": b, **{key: compare(self.sums[a, key], self.sums[b, key]) for key in self.metrics}}
            for a, b in self._pairs()
        ]

    def doubling(self) -> list[Entry]:
        return [
            {"case": names[-1], "sizes": len(names)}
            | {key: doubled([self._size(n) for n in names], [self.sums[n, key] for n in names]) for key in self.metrics}
            for names in self._series()
        ]

    def baseline(self) -> Entry:
        """A linear model of the composition alone."""
        train = self.prepared.take("train")
        weights, (metric,) = fit_shift(train, np.zeros(len(train))), self.metrics.values()
        errors = {}
        for name in ("train", "val", "test"):
            data = self.prepared.take(name)
            predicted = Predictions.labels_of(data)._replace(energy=data.composition @ weights)
            errors[name] = error_sums(data, predicted, metric).mean()
        return {"name": "composition only", "n_train": len(train), "mae_ev_atom": errors}

    def weak_spots(self, case: Entry) -> Entry:
        """One case's errors by element and by `config_type`, and its worst structures."""
        test, predicted = self.test, self.predictions(case)
        sums = {key: error_sums(test, predicted, metric) for key, metric in self.metrics.items()}

        def row(name: str, members: np.ndarray) -> Entry:
            errors = {key: Sums(each.total[members], each.terms[members]).mean() for key, each in sums.items()}
            return {"name": name, "structures": len(members)} | errors

        by_element, composition = [], test.composition.tocsc()
        atom_errors = np.abs(predicted.forces - test.atoms["force"]).mean(1) * 1e3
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
