"""The physical checks of the recommended model beside the foundation's."""

from typing import NamedTuple

from mlipflow.errors import listing
from mlipflow.report import Entry
from mlipflow.report.tables import ABSENT, Table, best_case, number, refitted, target_of

SOFT = 0.9  # a force slope below this


class Check(NamedTuple):
    name: str
    passed: bool | None
    finding: str

    def __str__(self) -> str:
        return {True: "passed: ", False: "FAILED: ", None: ""}[self.passed] + self.finding


def paired_checks(results: Entry) -> list[tuple[Check, Check]]:
    if not results["best"] or not target_of(results).has_forces:
        return []
    best = best_case(results)
    zero_shot: Entry = next((case for case in results["cases"] if case["kind"] == "zero-shot"), {})
    # The checks are of models/best itself; the slope needs held-out data, so it is from before a refit.
    ours = findings_of((refitted(results) or best)["checks"], best.get("force_slope"))
    return list(zip(ours, findings_of(results["foundation_checks"], zero_shot.get("force_slope")), strict=True))


def checks_table(results: Entry) -> Table:
    rows = [[ours.name, str(ours), str(foundations)] for ours, foundations in paired_checks(results)]
    return rows and [["Check", "Recommended model", "Foundation"], *rows]


def findings_of(found: Entry, slope: float | None) -> list[Check]:
    pairs, md = found["repulsion"], found["md"]
    repelling = f"{pairs['pairs'] - len(pairs['failed'])} of {pairs['pairs']} pairs repel"
    exceptions = f"; not {listing(pairs['failed'], 5)}" if pairs["failed"] else ""
    outcome = "collapsed" if md["collapsed"] else f"energy within {number(md['drift_mev_atom'])} meV/atom"
    softness = (None, ABSENT) if slope is None else (slope > SOFT, f"slope {slope:.3f}")
    return [
        Check("Repulsion at short range", pairs["passed"], repelling + exceptions),
        Check("Forces not soft", *softness),
        Check("Short MD", md["passed"], f"{outcome} in {md['time_fs']:g} fs from {md['temperature_k']:g} K"),
    ]
