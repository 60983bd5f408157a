"""The Slurm runner: one job for each step, and another if that one is lost."""

import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from mlipflow.errors import UserError
from mlipflow.files import home
from mlipflow.steps import protocol
from mlipflow.steps.protocol import Step
from mlipflow.tasks import queue
from mlipflow.tasks.cluster import cluster_for, import_dask, job_prefix, slurm_folder
from mlipflow.tasks.launch import run_in_job
from mlipflow.tasks.progress import Shown
from mlipflow.tasks.runner import Runner, tail
from mlipflow.tasks.site import Site

TERMINATED = (0, -signal.SIGTERM, 128 + signal.SIGTERM)  # how a step ends when Slurm ends its job
SUBMIT_SECONDS = 120


class JobLost(Exception):
    pass


class SlurmRunner(Runner):
    def __init__(self, site: Site) -> None:
        super().__init__()
        self.site = site
        self.environment = [site.container, site.python, site.prologue] if site.container or site.python else None
        slurm_folder()
        cancel_orphans()

    def plan(self, pending: int, jobs: int | None) -> None:
        self.jobs = max(1, min(pending, jobs or self.site.max_jobs))
        if pending:
            import_dask()

    def adapted(self, spec: dict[str, Any]) -> dict[str, Any]:
        # A job that pays for a GPU must not fall back to the CPU unasked.
        return spec | {"accelerator": "gpu"} if self.site.gpus and spec["accelerator"] == "auto" else spec

    def execute(self, step: Step, shown: Shown) -> int:
        stalled = False
        for _ in range(self.site.max_resumes + 1):
            before = _saved(step)
            try:
                return self._job(step, shown)
            except JobLost as lost:
                if protocol.result_of(step.folder) is not None:
                    return 0
                # One loss before any checkpoint can be bad luck; two in a row are a walltime too short.
                if stalled and _saved(step) == before:
                    raise UserError(f"Two jobs in a row ended ({lost}) without progress. Raise --walltime.") from lost
                stalled = _saved(step) == before
                self.progress.console.print(f"{step.label}: its job ended ({lost}); going on in a new one")
        raise UserError(f"The case lost its job {self.site.max_resumes + 1} times. Raise --walltime and run again.")

    def _job(self, step: Step, shown: Shown) -> int:
        from prefect_dask import DaskTaskRunner

        python = [*self.site.container, self.site.python or sys.executable]
        settings = {"OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", str(self.site.cores)), "PYTHONNOUSERSITE": "1"}
        self._clear(step, shown)
        with cluster_for(self.site, step.name) as cluster, DaskTaskRunner(cluster=cluster) as dask_runner:
            try:
                queue.check_script(cluster.job_script())
                future = dask_runner.client.submit(run_in_job, python, str(step.folder), settings, pure=False)
                cluster.scale(jobs=1)
                return self._watch(step, shown, self._submitted(cluster, shown), future)
            finally:
                _cancel_named(job_prefix() + step.name)

    def _clear(self, step: Step, shown: Shown) -> None:
        """Wait until no earlier job of this step is left."""
        while _cancel_named(job_prefix() + step.name):
            self.tick(shown, "waiting for an earlier job to end")
            time.sleep(min(self.site.poll_seconds, 2))

    def _submitted(self, cluster: Any, shown: Shown) -> str:
        deadline = time.monotonic() + SUBMIT_SECONDS
        while not (jobs := [worker.job_id for worker in list(cluster.workers.values()) if worker.job_id]):
            if time.monotonic() > deadline:
                raise UserError("sbatch didn't take the job. Check your limits on queued jobs, or lower --jobs.")
            self.tick(shown, "submitting")
            time.sleep(0.1)
        return jobs[0]

    def _watch(self, step: Step, shown: Shown, job: str, future: Any) -> int:
        state: str | None = "PENDING"
        for due in _polls(self.site.poll_seconds):
            if future.done():
                break
            if due and (state := queue.state_of(job) or state) in queue.ENDED:
                break
            started = (step.folder / protocol.PROGRESS).exists() and state != "PENDING"
            self.tick(shown, "" if started else f"job {job} {str(state).lower()}")
        if future.done():
            status = _status(future, job)
            if status is not None and (status not in TERMINATED or protocol.result_of(step.folder) is not None):
                return status
            state = queue.state_of(job)
            if state != "OUT_OF_MEMORY":
                raise JobLost(state if state in queue.LOST else "ended from outside")
        if state in queue.LOST:
            raise JobLost(state)
        log = slurm_folder() / f"{job_prefix()}{step.name}-{job}.err"
        raise UserError(
            f"Job {job} ended as {state}. Check the site's prologue and memory, and with `mlipflow check-site` "
            f"that jobs can reach this node. {tail(log)}"
        )


def _status(future: Any, job: str) -> int | None:
    """The step's exit status, or None if its Dask worker is gone."""
    try:
        return future.result()
    except (FileNotFoundError, PermissionError) as error:
        raise UserError(
            f"Job {job} can't start the step: {error}. "
            "Check the site's container and python, and that MLIPFLOW_HOME is shared."
        ) from error
    except Exception:  # Dask has several ways to say so
        return None


def _polls(longest: float) -> Iterator[bool]:
    """A beat of a fifth of a second, True when it is time to ask Slurm: soon at first, then seldom."""
    pause, due = min(1.0, longest), time.monotonic()
    while True:
        time.sleep(0.2)
        if now_due := time.monotonic() > due:
            due, pause = time.monotonic() + pause, min(1.5 * pause, longest)
        yield now_due


def _saved(step: Step) -> list[int]:
    """Changes whenever training has put progress on disk."""
    folder = Path(step.spec.get("trained", step.folder))
    return [
        path.stat().st_mtime_ns for name in (protocol.CHECKPOINT, protocol.DONE) if (path := folder / name).exists()
    ]


def _cancel_named(name: str) -> bool:
    jobs = [job for job, its_name in queue.my_jobs() if its_name == name]
    for job in jobs:
        queue.cancel(job)
    return bool(jobs)


def cancel_orphans() -> None:
    """Cancel this cache's jobs whose driver is gone, as its free lock shows."""
    for job, name in queue.my_jobs():
        if name.startswith(job_prefix()):
            folder = home() / "steps" / name.removeprefix(job_prefix())
            with suppress(Timeout), FileLock(protocol.lock_file(folder, "driver"), timeout=0):
                queue.cancel(job)
