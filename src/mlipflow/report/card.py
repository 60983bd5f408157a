"""The short card in each model folder. It is fit to share: it names none of the user's files."""

import re

from mlipflow.data.elements import NUMBERS
from mlipflow.report import Entry
from mlipflow.report.lineage import Stage
from mlipflow.report.tables import target_of
from mlipflow.report.words import errors_of, instability, loading_lines


def markdown_text(text: str) -> str:
    """Users' text, made inert."""
    return re.sub(r"([\\`*_\[\]<>#|!&])", r"\\\1", " ".join(text.split()))


def card(results: Entry, case: Entry, scored: Entry, lineage: list[Stage]) -> str:
    """`scored` is the case whose errors stand for this one: itself, or the one that it refits."""
    learnt = {element for stage in lineage if stage.what in ("trained", "earlier") for element in stage.elements}
    facts = {
        "Predicts": target_of(results).description,
        "Level of theory": lineage[-1].level_of_theory or "the foundation's",
        "Elements trained on": ", ".join(sorted(learnt, key=NUMBERS.__getitem__)) or "none beyond the foundation's own",
        f"Test errors (mean absolute, {scored['n_structures']} structures)": errors_of(scored, results),
    }
    remarks = [results["note"]] if results["note"] and results["note"] != lineage[-1].note else []
    if failure := instability(case):
        remarks.append(f"In the MD check it {failure}.")
    if scored is not case:
        remarks.append("The errors are from before this model was refitted on all the data.")
    if case.get("undetermined_references"):
        remarks.append(
            "The training compositions don't determine every element's reference energy. The undetermined part stays "
            "at its prior, and energies across compositions are unconstrained."
        )
    if lineage[-1].elements:
        remarks.append("Use it only for the elements of its last stage: others' energies may be on another scale.")
    lines = [f"# {case['name']}", "", *(f"- **{name}:** {markdown_text(value)}" for name, value in facts.items())]
    lines += ["", "## Origin", "", *(f"{k}. {markdown_text(str(stage))}" for k, stage in enumerate(lineage, 1))]
    lines += ["", "## Use", "", *(f"{markdown_text(remark)}\n" for remark in remarks)]
    return "\n".join([*lines, "```python", loading_lines(results, case, "path/to/this/folder"), "```", ""])
