"""What a study hands back: JSON, tables, figures, HTML and model cards."""

from typing import Any

Entry = dict[str, Any]  # `results.json`, or an object in it
