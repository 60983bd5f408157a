"""What the process runner and the Slurm runner share."""

import signal
import threading
from pathlib import Path
from typing import Any

from mlipflow.errors import UserError
from mlipflow.files import read_json, write_json
from mlipflow.steps import protocol
from mlipflow.steps.protocol import Step
from mlipflow.tasks.progress import Progress, Shown


class Stopped(Exception):
    """The study was interrupted."""


class Runner:
    jobs = 1  # steps to run at once
    environment: Any = None  # for cache keys: what tells this runner's software from the driver's

    def __init__(self) -> None:
        self.progress = Progress()
        self.stop = threading.Event()

    def plan(self, pending: int, jobs: int | None) -> None:
        """Set `jobs` for so many steps that are about to run."""
        raise NotImplementedError

    def execute(self, step: Step, shown: Shown) -> int:
        """Run the step's process to its end, calling `tick` meanwhile; returns its exit status."""
        raise NotImplementedError

    def adapted(self, spec: dict[str, Any]) -> dict[str, Any]:
        return spec

    def run(self, step: Step, shown: Shown) -> dict[str, Any]:
        for name in (protocol.DONE, protocol.ERROR, protocol.PROGRESS):
            (step.folder / name).unlink(missing_ok=True)
        write_json(step.folder / protocol.SPEC, self.adapted(step.spec) | {"kind": step.kind})
        self.tick(shown)
        status = self.execute(step, shown)
        if (result := protocol.result_of(step.folder)) is not None:  # never the status: Lightning exits 0 on SIGTERM
            return result
        self.tick(shown)
        if (step.folder / protocol.ERROR).exists():
            raise UserError(read_json(step.folder / protocol.ERROR)["message"])
        if status in (-signal.SIGKILL, 128 + signal.SIGKILL):
            raise UserError(
                "The process was killed, perhaps for want of memory. Run again to resume, with fewer --jobs."
            )
        raise UserError(
            f"The process ended early, with status {status}. Run again to resume. {tail(step.folder / protocol.LOG)}"
        )

    def tick(self, shown: Shown, state: str = "") -> None:
        if self.stop.is_set():
            raise Stopped
        shown.update(state)


def tail(log: Path) -> str:
    lines = log.read_text(errors="replace").strip().splitlines()[-6:] if log.exists() else []
    return "\n  ".join([f"{log} ends:", *lines]) if lines else ""
