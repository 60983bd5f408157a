"""Showing how far the running orders are: in the terminal, in a log, and in Prefect's UI."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

import rich.progress
from prefect import get_run_logger
from prefect.artifacts import create_progress_artifact, update_progress_artifact
from prefect.context import TaskRunContext
from prefect.settings import get_current_settings
from rich.console import Console

from mlipflow.files import read_json
from mlipflow.steps.chains import Order
from mlipflow.steps.protocol import PROGRESS

LOG_SECONDS = 20  # between lines, where there is no terminal to redraw
UI_SECONDS = 2


class Progress:
    def __init__(self) -> None:
        self.console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
        columns = (
            rich.progress.TextColumn("{task.description}", markup=False),
            rich.progress.BarColumn(20),
            rich.progress.TextColumn("{task.fields[text]}", markup=False),
        )
        self.bars = rich.progress.Progress(*columns, console=self.console, transient=True)
        self.bars.disable = not self.console.is_terminal

    @contextmanager
    def of(self, order: Order) -> Iterator["Shown"]:
        shown = Shown(self, order)
        try:
            yield shown
            shown.to_ui(1.0, "done")
            self.console.print(f"{order.label}: done in {_clock(time.monotonic() - shown.started)}")
        finally:
            self.bars.remove_task(shown.bar)


class Shown:
    def __init__(self, progress: Progress, order: Order) -> None:
        self.progress, self.order = progress, order
        self.bar = progress.bars.add_task(order.label, total=1, text="")
        self.started = self._logged = self._sent = time.monotonic()
        self._artifact: Any = None
        self._last = ""

    def update(self, state: str = "") -> None:
        """`state` stands in for the order's own report, before there is one."""
        done, text = 0.0, state or "starting"
        with suppress(OSError):
            if not state:
                report = read_json(self.order.folder / PROGRESS)
                left = f", {_clock(report['seconds_left'])} left" if report["seconds_left"] else ""
                done, text = report["done"], report["text"] + left
        self.progress.bars.update(self.bar, completed=done, text=text)
        now = time.monotonic()
        if self.progress.bars.disable and now - self._logged > LOG_SECONDS:
            self._logged = now
            self.progress.console.print(f"{self.order.label}: {text}")
        if now - self._sent > UI_SECONDS and text != self._last:
            self._sent, self._last = now, text
            self.to_ui(done, text)

    def to_ui(self, done: float, text: str) -> None:
        if not TaskRunContext.get() or not has_ui():
            return
        with suppress(Exception):  # a server that is away for a moment must not end a training
            get_run_logger().info("%s", text)
            if self._artifact is None:
                self._artifact = create_progress_artifact(100 * done, description=self.order.label)
            else:
                update_progress_artifact(self._artifact, 100 * done, description=f"{self.order.label}: {text}")


def has_ui() -> bool:
    """A temporary server has none, and keeps no logs."""
    return get_current_settings().logging.to_api.enabled


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds))).removeprefix("0:")
