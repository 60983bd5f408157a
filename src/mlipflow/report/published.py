"""The reference study's figures: "Train and fine-tune a potential", in ENCCS's MLIP hands-on lesson."""

from mlipflow.report.outcomes import Case
from mlipflow.targets import POTENTIAL, Target

SOURCE = "ENCCS MLIP hands-on lesson, MatPES r2SCAN and Materials Project DFT data, one run on LUMI"

# By kind, and by references or number of training structures: meV/atom, meV/Å and GPa.
_POTENTIALS = {
    ("zero-shot", "foundation"): (7949.7, 148.2, 1.19),
    ("zero-shot", "atoms"): (165.9, 148.2, 1.19),
    ("fine-tuned", 84): (60.4, 127.8, 0.75),
    ("fine-tuned", 420): (82.7, 120.1, 0.70),
    ("fine-tuned", 840): (51.8, 112.0, 0.63),
    ("scratch", 84): (512.7, 427.0, 2.97),
    ("scratch", 420): (282.9, 406.4, 2.63),
    ("scratch", 840): (222.5, 339.6, 2.37),
}
_MEGNET = (0.097, 0.140, 0.137)  # eV/atom on the training, validation and test sets


def published(case: Case, target: Target) -> tuple[float, ...] | None:
    if target is not POTENTIAL:
        return _MEGNET if (case.kind, case.architecture, case.n_train) == ("scratch", "megnet", 4000) else None
    return _POTENTIALS.get((case.kind, case.references or case.n_train))
