"""The results in Prefect's UI."""

import base64
from pathlib import Path
from typing import Any

from prefect.artifacts import create_image_artifact, create_markdown_artifact, create_table_artifact

from mlipflow.report.card import markdown_text
from mlipflow.report.tables import cases_table
from mlipflow.report.words import answer
from mlipflow.tasks.progress import has_ui


def show_in_ui(results: dict[str, Any], output: Path) -> None:
    if not has_ui():
        return
    header, *rows = cases_table(results)
    create_table_artifact([dict(zip(header, row, strict=True)) for row in rows], key="results", description="Results")
    plain = map(markdown_text, (*answer(results), *results["problems"]))
    create_markdown_artifact("\n\n".join(plain), key="answer", description="Which model to use")
    for figure in sorted(output.glob("*.png")):
        image = "data:image/png;base64," + base64.b64encode(figure.read_bytes()).decode()
        create_image_artifact(image, key=figure.stem, description=figure.stem.replace("-", " ").capitalize())
