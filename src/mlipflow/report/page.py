"""`report.html`: one file that needs no network."""

import base64
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from mlipflow.report import checks, tables, words


def render_page(results: dict[str, Any], figures: Path) -> str:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=StrictUndefined
    )
    images = {path.stem: base64.b64encode(path.read_bytes()).decode() for path in figures.glob("*.png")}
    return environment.get_template("page.html.jinja").render(
        results=results, images=images, checks=checks, tables=tables, words=words
    )
