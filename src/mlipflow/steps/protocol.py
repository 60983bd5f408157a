"""How the driver and a process of steps talk: through small files in a folder. Nothing here imports torch."""

import time
from pathlib import Path

from mlipflow.files import home, write_json

ORDER, ERROR, PROGRESS, LOG = "order.json", "error.json", "progress.json", "log.txt"
CHECKPOINT = "checkpoint.pt"
ENDED = "mlipflow-step-ended"  # begins the line by which a process gives an order's name and status
FAILED, REFUSED = 1, 3  # statuses: by an unforeseen error, and by one that the user can mend


def folder_of(name: str) -> Path:
    return home() / "steps" / name


def lock_file(folder: Path, holder: str) -> Path:
    folder.parent.mkdir(parents=True, exist_ok=True)
    return folder.with_name(f".{folder.name}.{holder}.lock")


class Reporter:
    """Tells the driver how far the work is, about once a second."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._last = folder, 0.0
        self._first: tuple[str, float, float] = ("", 0.0, 0.0)

    def __call__(self, phase: str, done: float = 0.0, detail: str = "") -> None:
        """`done` is the fraction of the phase."""
        now = time.monotonic()
        if phase != self._first[0]:
            self._first = (phase, done, now)
        elif now - self._last < 1:
            return
        _, first, since = self._first
        left = (now - since) * (1 - done) / (done - first) if done > first else None
        write_json(self.folder / PROGRESS, {"text": f"{phase} {detail}".strip(), "done": done, "seconds_left": left})
        self._last = now
