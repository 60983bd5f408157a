"""The short card in each model folder."""

import re

from mlipflow.report import Entry
from mlipflow.report.tables import is_formation
from mlipflow.report.words import errors_of, loading_lines


def markdown_text(text: str) -> str:
    """Users' text, made inert."""
    return re.sub(r"([\\`*_\[\]<>#|!&])", r"\\\1", " ".join(text.split()))


def card(results: Entry, case: Entry, scored: Entry) -> str:
    """`scored` is the case whose errors stand for this one: itself, or the one that it refits."""
    origin = "random weights" if case["kind"] == "scratch" else results["foundation"]
    facts = {
        "Predicts": "formation energies" if is_formation(results) else "energies, forces and stress",
        "Level of theory": results["data"]["level_of_theory"]
        if case.get("references") != "foundation"
        else "the foundation's",
        "Origin": f"{origin}, trained on {case['n_train']} structures by mlipflow {results['versions']['mlipflow']}",
        "Elements trained on": ", ".join(case.get("elements", ["none; the network is the foundation's"])),
        f"Test errors (mean absolute, {scored['n_structures']} structures)": errors_of(scored, results),
    }
    remarks = [results["note"]] if results["note"] else []
    if scored is not case:
        remarks.append("The errors are from before this model was refitted on all the data.")
    if case.get("undetermined_references"):
        remarks.append(
            "The training compositions don't determine every element's reference energy. The undetermined part stays "
            "at its prior, and energies across compositions are unconstrained."
        )
    if "elements" in case:
        remarks.append("Don't use it for other elements: their energies may be on another scale.")
    lines = [f"# {case['name']}", "", *(f"- **{name}:** {markdown_text(value)}" for name, value in facts.items()), ""]
    lines += [f"{markdown_text(remark)}\n" for remark in remarks]
    return "\n".join([*lines, "```python", loading_lines(results, case, "path/to/this/folder"), "```", ""])
