"""How a model came to be, stage by stage. It is kept in `mlipflow.json`, and names no folder of the user's."""

from pathlib import Path
from typing import Literal

from pydantic import ConfigDict

from mlipflow.errors import UserError
from mlipflow.files import hash_path
from mlipflow.models.folder import ABOUT, about, seen_structures
from mlipflow.records import Record


class Stage(Record):
    model_config = ConfigDict(extra="ignore")

    # "references" and "atoms" change only the element references. "earlier" is for a model that has no lineage.
    what: Literal["foundation", "earlier", "random", "trained", "references", "atoms"]
    name: str = ""  # of a foundation or an architecture
    sha256: str = ""  # of a foundation's `state.pt`
    structures: int = 0
    elements: list[str] = []  # noqa: RUF012 (pydantic copies it)
    level_of_theory: str = ""
    note: str = ""  # the study's
    version: str = ""  # mlipflow's

    def __str__(self) -> str:
        data = f"{self.structures} structures of {', '.join(self.elements)}"
        start = {
            "foundation": f"The foundation {self.name} (weights {self.sha256[:12]})",
            "earlier": f"A model from mlipflow (weights {self.sha256[:12]}) that had seen {data}",
            "random": f"{self.name} with random weights",
            "trained": f"Trained on {data}",
            "references": f"Weights kept, and element references set for {data}",
            "atoms": "Weights kept, and element references set to isolated-atom energies",
        }[self.what]
        details = [f"level of theory: {self.level_of_theory}", f"mlipflow {self.version}"] if self.version else []
        return "; ".join([start, *details]) + (f". {self.note}" if self.note else ".")


def lineage_of(folder: Path, name: str) -> list[Stage]:
    """Of a model that a study starts from. `name` is its name on the hub, or its folder's own."""
    notes = about(folder)
    if "lineage" in notes:
        try:
            return [Stage.model_validate(stage) for stage in notes["lineage"]]
        except (ValueError, TypeError) as error:
            raise UserError(f"The lineage in {folder / ABOUT} is damaged. Copy the model again.") from error
    weights = hash_path(folder / "state.pt")
    if "elements" in notes:
        count = len(seen_structures(folder).fingerprints)
        return [Stage(what="earlier", sha256=weights, structures=count, elements=notes["elements"])]
    return [Stage(what="foundation", name=name, sha256=weights)]
