"""Which case to recommend. Only validation errors are read here."""

import math
from typing import Any

from mlipflow.evaluation.errors import POTENTIAL


def recommended(cases: list[dict[str, Any]], formation: bool) -> int | None:
    """The case with the lowest geometric mean of its validation errors, which needs no weights between units."""

    def badness(k: int) -> float:
        errors = [cases[k]["mae_ev_atom"]["val"]] if formation else [cases[k]["val"][key] for key in POTENTIAL]
        known = [error for error in errors if error is not None]
        return math.prod(known) ** (1 / len(known)) if known else math.inf

    return min((k for k, case in enumerate(cases) if "error" not in case), key=badness, default=None)
