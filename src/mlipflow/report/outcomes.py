"""All that a study found, as the report takes it in."""

from typing import Literal

from mlipflow.evaluation.errors import CaseScores
from mlipflow.evaluation.verdicts import Checks
from mlipflow.records import Record, Stored, TargetField
from mlipflow.report.lineage import Stage
from mlipflow.training.record import Runtime, Trained


class Case(Record):
    """What is compared."""

    name: str
    kind: Literal["zero-shot", "fine-tuned", "scratch", "previous"]
    architecture: str
    n_train: int
    seed: int | None = None
    references: str | None = None  # of a zero-shot case


class Failed(Record):
    case: Case
    error: str


class Finished(Record):
    case: Case
    model: Stored
    test_predictions: Stored | None  # a refit has neither these nor scores
    scores: CaseScores | None
    checks: Checks | None
    runtime: Runtime
    trained: Trained | None


Outcome = Finished | Failed


class PreviousRound(Record):
    folder: str
    new_structures: int  # in training
    lineage: list[Stage]


class Findings(Record):
    target: TargetField
    outcomes: list[Outcome]
    best: int | None
    most_accurate: int | None  # on validation data; it differs from the best if it failed the MD check
    refit: Outcome | None
    refit_is_best: bool
    previous: PreviousRound | None
    foundation: str | None  # as the user named it
    foundation_lineage: list[Stage]
    foundation_checks: Checks | None
    counts: dict[str, int]  # of each set
    notes: list[str]
    cautions: list[str]  # on the data; they are shown beside the errors
    level_of_theory: str
    unseen_elements: list[str]
    atom_energies: dict[str, float]
    inputs: dict[str, str]  # their hashes
    note: str  # the user's
    recipe: str
    published: bool
