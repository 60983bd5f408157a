"""The results in the terminal."""

import re
from pathlib import Path
from typing import Any

import rich.box
import rich.table
from rich.console import Console

from mlipflow.report import tables, words


def plain_console() -> Console:
    """Users' text is never markup, and a log file has no right edge."""
    console = Console(markup=False, highlight=False, emoji=False)
    console.width = console.width if console.is_terminal else 200
    return console


def print_table(console: Console, rows: tables.Table) -> None:
    if rows:
        table = rich.table.Table(box=rich.box.SIMPLE_HEAD, pad_edge=False)
        for k, heading in enumerate(rows[0]):
            table.add_column(heading.replace(" (", "\n("), justify="right" if k else "left", overflow="fold")
        for row in rows[1:]:
            table.add_row(*row)
        console.print(table)


def print_results(results: dict[str, Any], outdir: Path, remarks: list[str]) -> None:
    console = plain_console()
    for rows in (tables.cases_table(results, False), tables.means_table(results), tables.other_table(results, False)):
        print_table(console, rows)
    lines = [*words.answer(results), *words.cautions(results)]
    lines += [
        note
        for note in results["data"]["notes"]
        if note.startswith("Left out") or re.search("previous round|now that", note)
    ]
    lines += remarks
    for line in (*lines, f"Report: {outdir / 'report.html'}"):
        console.print(line, soft_wrap=True)
