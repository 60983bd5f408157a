"""The Slurm runner: one job for each order, or for a few that share a GPU, and another if that one is lost."""

import signal
import threading
import time
import uuid
from concurrent.futures import Future, wait
from contextlib import suppress

from filelock import FileLock, Timeout

from mlipflow.errors import UserError
from mlipflow.steps import protocol
from mlipflow.steps.chains import Order
from mlipflow.tasks import queue
from mlipflow.tasks.cluster import import_dask, job_prefix, slurm_folder
from mlipflow.tasks.job import Job, JobLost, OutOfMemory, cancel_named
from mlipflow.tasks.progress import Shown
from mlipflow.tasks.runner import Attempt, Runner
from mlipflow.tasks.site import Site


class SlurmRunner(Runner):
    def __init__(self, site: Site) -> None:
        super().__init__()
        self.site, self.has_gpu = site, bool(site.gpus)
        self.environment = [site.container, site.python, site.prologue] if site.container or site.python else None
        self._open: list[Job] = []
        self._seating = threading.Lock()
        slurm_folder()
        cancel_orphans()

    def plan(self, pending: int, jobs: int | None) -> None:
        self.jobs = max(1, min(pending, jobs or self.site.max_jobs * self.site.cases_per_gpu))
        if pending:
            import_dask()

    def execute(self, order: Order, shown: Shown, attempt: Attempt) -> int:
        stalled = False
        for _ in range(self.site.max_resumes + 1):
            before = order.progress_on_disk()
            try:
                return self._in_a_job(order, shown, attempt)
            except JobLost as lost:
                if order.is_done():
                    return 0
                # One loss before any checkpoint can be bad luck; two in a row are a walltime too short.
                if stalled and order.progress_on_disk() == before:
                    raise UserError(f"Two jobs in a row ended ({lost}) without progress. Raise --walltime.") from lost
                stalled = order.progress_on_disk() == before
                self.progress.console.print(f"{order.label}: its job ended ({lost}); going on in a new one")
        raise UserError(f"The case lost its job {self.site.max_resumes + 1} times. Raise --walltime and run again.")

    def _in_a_job(self, order: Order, shown: Shown, attempt: Attempt) -> int:
        while cancel_named(order.name):
            self.tick(shown, "waiting for an earlier job to end")
            time.sleep(min(self.site.poll_seconds, 2))
        job, future = self._seat(order, attempt)
        try:
            while not wait([future], 0.2).done:
                started = (order.folder / protocol.PROGRESS).exists() and job.state != "PENDING"
                self.tick(shown, "" if started else f"job {job.id} {job.state.lower()}" if job.id else "submitting")
            return future.result()
        except OutOfMemory:
            if attempt.had_company:
                return -signal.SIGKILL
            raise
        finally:
            with self._seating:
                job.attempts.remove(attempt)
                if last := not job.attempts:
                    self._open.remove(job)
            if last:
                job.close()

    def _seat(self, order: Order, attempt: Attempt) -> tuple[Job, Future[int]]:
        """A seat in a job that has one left, or in a new job."""
        seats = 1 if attempt.alone else min(self.site.cases_per_gpu, self.jobs)
        with self._seating:
            seated = next(((job, future) for job in self._open if seats > 1 and (future := job.submit(order))), None)
            if not seated:
                name = order.name if seats == 1 else f"{order.chain.kind}-shared-{uuid.uuid4().hex[:12]}"
                self._open.append(job := Job(self.site, name, seats, attempt.settings))
                future = job.submit(order)
                assert future
                seated = job, future
            attempt.join(seated[0].attempts)
            return seated


def cancel_orphans() -> None:
    """Cancel this cache's jobs whose driver is gone, as its free lock shows."""
    for job, name in queue.my_jobs():
        if name.startswith(job_prefix()):
            folder = protocol.folder_of(name.removeprefix(job_prefix()))
            with suppress(Timeout), FileLock(protocol.lock_file(folder, "driver"), timeout=0):
                queue.cancel(job)
