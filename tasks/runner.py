"""What the process runner and the Slurm runner share."""

import os
import signal
import threading
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mlipflow.errors import UserError
from mlipflow.files import read_json, write_json
from mlipflow.steps import protocol
from mlipflow.steps.chains import Order
from mlipflow.switches import PLAIN
from mlipflow.tasks.progress import Progress, Shown

# As a process reports them, and as a container does. A kernel or a GPU's driver may be the cause.
CRASHES = {
    status: crash.name
    for crash in (signal.SIGSEGV, signal.SIGABRT, signal.SIGILL, signal.SIGBUS)
    for status in (-crash, 128 + crash)
}


class Stopped(Exception):
    """The study was interrupted."""


@dataclass(eq=False)
class Attempt:
    """One try at an order."""

    alone: bool = False  # in a new process that no other order may enter
    settings: dict[str, str] = field(default_factory=dict)  # for that process's environment
    had_company: bool = False

    def join(self, others: list["Attempt"]) -> None:
        others.append(self)
        for attempt in others:
            attempt.had_company |= len(others) > 1

    def after(self, status: int) -> "tuple[Attempt, str] | None":
        """The next try after this one has failed, and its reason, if another could end better."""
        if self.had_company and status != protocol.REFUSED:
            return Attempt(alone=True), "it failed beside other cases; going on alone"
        if (crash := CRASHES.get(status)) and not self.settings:
            return Attempt(True, {PLAIN: f"after {crash}"}), f"it crashed ({crash}); going on in plain PyTorch"
        return None


class Runner:
    jobs = 1  # orders to run at once
    has_gpu = False  # whether one is paid for, so that work must not fall back to the CPU unasked
    environment: Any = None  # for cache keys: what tells this runner's software from the driver's

    def __init__(self) -> None:
        self.progress = Progress()
        self.stop = threading.Event()

    def plan(self, pending: int, jobs: int | None) -> None:
        """Set `jobs` for so many orders that are about to run."""
        raise NotImplementedError

    def execute(self, order: Order, shown: Shown, attempt: Attempt) -> int:
        """Run the order to its end, calling `tick` meanwhile; returns its status, or that of its process."""
        raise NotImplementedError

    def close(self) -> None:
        """End the processes that wait for further steps."""

    def run(self, order: Order, shown: Shown) -> None:
        """Until the order is done; otherwise it raises."""
        write_json(
            order.folder / protocol.ORDER, order.model_copy(update={"has_gpu": self.has_gpu}).model_dump(mode="json")
        )
        attempt = Attempt()
        while True:
            for name in (protocol.ERROR, protocol.PROGRESS):
                (order.folder / name).unlink(missing_ok=True)
            self.tick(shown)
            status = self.execute(order, shown, attempt)
            if order.is_done():  # not the status: Lightning exits 0 on SIGTERM
                return
            self.tick(shown)
            if not (again := attempt.after(status)):
                break
            attempt, reason = again
            self.progress.console.print(f"{order.label}: {reason}")
        if (order.folder / protocol.ERROR).exists():
            raise UserError(read_json(order.folder / protocol.ERROR)["message"])
        if status in (-signal.SIGKILL, 128 + signal.SIGKILL):
            raise UserError(
                "The process was killed, perhaps for want of memory. Run again to resume, with fewer --jobs."
            )
        raise UserError(
            f"The process ended early, with status {status}. Run again to resume. {tail(order.folder / protocol.LOG)}"
        )

    def tick(self, shown: Shown, state: str = "") -> None:
        if self.stop.is_set():
            raise Stopped
        shown.update(state)


def threads_for(cores: int) -> int:
    """The user's own number wins."""
    given = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return max(int(given), 1) if given.isdecimal() else cores


def tail(log: Path) -> str:
    lines = log.read_text(errors="replace").strip().splitlines()[-6:] if log.exists() else []
    return "\n  ".join([f"{log} ends:", *lines]) if lines else ""
