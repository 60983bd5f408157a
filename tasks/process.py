"""The local runner: a process for each step, with the cores and GPUs shared out."""

import os
import subprocess
import sys
import threading
from pathlib import Path

from mlipflow.steps.protocol import Step
from mlipflow.tasks.launch import start
from mlipflow.tasks.progress import Shown
from mlipflow.tasks.runner import Runner

# ROCm applies HIP's and CUDA's lists on top of its own, so only the innermost that is set gets narrowed.
GPU_LISTS = ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
MEMORY_PER_JOB = 2 * 2**30


class ProcessRunner(Runner):
    def __init__(self, accelerator: str) -> None:
        super().__init__()
        self.cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self._gpus = [] if accelerator == "cpu" else visible_gpus()
        self._load = [0] * len(self._gpus)
        self._choosing = threading.Lock()

    def plan(self, pending: int, jobs: int | None) -> None:
        memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        self.jobs = max(1, min(pending, jobs or len(self._gpus) or min(self.cores, memory // MEMORY_PER_JOB)))

    def adapted(self, spec: dict) -> dict:
        # Slurm names the GPUs that it gave us; a job that pays for one must not fall back to the CPU.
        paid_for = self._gpus and "SLURM_JOB_ID" in os.environ
        return spec | {"accelerator": "gpu"} if paid_for else spec

    def execute(self, step: Step, shown: Shown) -> int:
        threads = os.environ.get("OMP_NUM_THREADS") or str(max(self.cores // self.jobs, 1))
        if not self._gpus:
            return self._wait(step, shown, {"OMP_NUM_THREADS": threads})
        with self._choosing:
            gpu = self._load.index(min(self._load))
            self._load[gpu] += 1
        try:
            return self._wait(step, shown, {"OMP_NUM_THREADS": threads} | self._gpus[gpu])
        finally:
            with self._choosing:
                self._load[gpu] -= 1

    def _wait(self, step: Step, shown: Shown, settings: dict[str, str]) -> int:
        with start([sys.executable], step.folder, settings) as process:
            try:
                while True:
                    try:
                        return process.wait(0.2)
                    except subprocess.TimeoutExpired:
                        self.tick(shown)
            finally:
                process.kill()


def visible_gpus() -> list[dict[str, str]]:
    """For each GPU, the variable that gives a process that one alone. Found without torch."""
    for name in GPU_LISTS:
        if name in os.environ:
            return [{name: gpu} for gpu in os.environ[name].split(",") if gpu not in ("", "-1", "NoDevFiles")]
    return [{"CUDA_VISIBLE_DEVICES": str(k)} for k, _ in enumerate(Path("/dev").glob("nvidia[0-9]*"))]
