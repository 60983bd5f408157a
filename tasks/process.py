"""The local runner: a process for each core or GPU. On a GPU, several cases share that process."""

import os
import sys
import threading
import time
from concurrent.futures import wait
from dataclasses import dataclass, field
from pathlib import Path

from mlipflow.steps.chains import Order
from mlipflow.steps.protocol import REFUSED
from mlipflow.tasks.launch import StepProcess
from mlipflow.tasks.progress import Shown
from mlipflow.tasks.runner import Attempt, Runner, threads_for

# ROCm applies HIP's and CUDA's lists on top of its own, so only the innermost that is set gets narrowed.
GPU_LISTS = ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
MEMORY_PER_JOB = 2 * 2**30
CASES_PER_GPU = 6


@dataclass
class Place:
    """A GPU, or a share of the cores, with the process that computes there."""

    settings: dict[str, str] = field(default_factory=dict)
    process: StepProcess | None = None
    attempts: list[Attempt] = field(default_factory=list)  # that are running
    trusted: bool = True  # whether further orders may enter the process

    def close(self) -> None:
        if self.process:
            self.process.close()
        self.process, self.trusted = None, True


class ProcessRunner(Runner):
    def __init__(self, accelerator: str) -> None:
        super().__init__()
        self.cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self._gpus = [] if accelerator == "cpu" else visible_gpus()
        self.has_gpu = bool(self._gpus) and "SLURM_JOB_ID" in os.environ
        self._places = [Place(gpu) for gpu in self._gpus]
        self._choosing = threading.Lock()

    def plan(self, pending: int, jobs: int | None) -> None:
        memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        room = CASES_PER_GPU * len(self._gpus) or min(self.cores, memory // MEMORY_PER_JOB)
        self.jobs = max(1, min(pending, jobs or room))
        if not self._gpus:
            self._places += [Place() for _ in range(len(self._places), self.jobs)]

    def close(self) -> None:
        for place in self._places:
            place.close()

    def execute(self, order: Order, shown: Shown, attempt: Attempt) -> int:
        while not (place := self._enter(order, attempt)):
            self.tick(shown, "waiting for a GPU")
            time.sleep(0.2)
        status, processes = None, min(self.jobs, len(self._gpus) or self.jobs)
        try:
            assert place.process
            future = place.process.submit(order.folder, threads_for(max(self.cores // processes, 1)))
            while not wait([future], 0.2).done:
                self.tick(shown)
            return (status := future.result())
        finally:
            with self._choosing:
                place.attempts.remove(attempt)
                place.trusted &= status in (0, REFUSED)
                if not place.attempts and not place.trusted:
                    place.close()

    def _enter(self, order: Order, attempt: Attempt) -> Place | None:
        """Take the least busy place that is open to this attempt, if there is one."""
        with self._choosing:
            may_share = self._gpus and not attempt.alone
            places = [place for place in self._places if not place.attempts or (may_share and place.trusted)]
            if not (place := min(places, key=lambda place: len(place.attempts), default=None)):
                return None
            if not place.attempts and (attempt.alone or (place.process and place.process.status is not None)):
                place.close()
            place.process = place.process or StepProcess(
                [sys.executable], order.folder, place.settings | attempt.settings
            )
            place.trusted = not attempt.alone
            attempt.join(place.attempts)
            return place


def visible_gpus() -> list[dict[str, str]]:
    """For each GPU, the variable that gives a process that one alone. Found without torch."""
    for name in GPU_LISTS:
        if name in os.environ:
            return [{name: gpu} for gpu in os.environ[name].split(",") if gpu not in ("", "-1", "NoDevFiles")]
    return [{"CUDA_VISIBLE_DEVICES": str(k)} for k, _ in enumerate(Path("/dev").glob("nvidia[0-9]*"))]
