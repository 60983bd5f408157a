"""Which case to recommend. Only validation errors and the MD check are read here."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from mlipflow.evaluation.errors import Scores
from mlipflow.evaluation.verdicts import Checks
from mlipflow.targets import Target


class Candidate(NamedTuple):
    validation: Scores
    checks: Checks | None


def instability(checks: Checks | None) -> int:
    """0 if the MD check passed or doesn't apply, 1 if the energy drifted, 2 if the structure collapsed."""
    return 0 if checks is None or checks.md.passed else 1 + checks.md.collapsed


def ranked(candidates: Sequence[Candidate], target: Target) -> list[int]:
    """By the geometric mean of the validation errors, which needs no weights between units; the lowest first."""
    known = [key for key in target.metrics if any(each.validation.mae[key] is not None for each in candidates)]

    def badness(k: int) -> float:
        # Where symmetry makes an error 0 for every model, it must not erase the others.
        errors = ((candidates[k].validation.mae[key], target.metrics[key].resolution) for key in known)
        return math.prod(math.inf if error is None else max(error, least) for error, least in errors)

    return sorted(range(len(candidates)), key=badness)


def recommended(candidates: Sequence[Candidate], target: Target) -> int | None:
    """The most accurate of those that do best in the MD check."""
    return min(ranked(candidates, target), key=lambda k: instability(candidates[k].checks), default=None)
