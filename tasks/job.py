"""One Slurm job, from its submission to its end. It runs one order, or several that share its GPU."""

import signal
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import nullcontext
from typing import Any

from filelock import FileLock

from mlipflow.errors import UserError
from mlipflow.steps import protocol
from mlipflow.steps.chains import Order
from mlipflow.tasks import queue
from mlipflow.tasks.cluster import cluster_for, job_prefix, slurm_folder
from mlipflow.tasks.launch import run_in_job
from mlipflow.tasks.runner import Attempt, tail, threads_for
from mlipflow.tasks.site import Site

TERMINATED = (0, -signal.SIGTERM, 128 + signal.SIGTERM)  # how an order ends when Slurm ends its job
SUBMIT_SECONDS = 120


class JobLost(Exception):
    pass


class Job:
    """A thread of its own holds the Dask cluster and asks Slurm for the job's state, whichever orders come and go."""

    def __init__(self, site: Site, name: str, seats: int, settings: dict[str, str]) -> None:
        self.site, self.name, self.seats, self.settings = site, name, seats, settings
        self.attempts: list[Attempt] = []  # that are running
        self.id, self.state = "", "PENDING"
        self._orders: list[tuple[Order, Future[int]]] = []
        self._ended, self._closing, self._lock = False, threading.Event(), threading.Lock()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def submit(self, order: Order) -> Future[int] | None:
        """The future gives the order's status. None if there is no seat: one is never used twice, for the walltime."""
        with self._lock:
            if self._ended or len(self._orders) == self.seats or any(future.done() for _, future in self._orders):
                return None
            self._orders.append((order, future := Future[int]()))
            if len(self._orders) == 1:
                self._thread.start()
            return future

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    def _run(self) -> None:
        from prefect_dask import DaskTaskRunner

        # By this lock other runs know that the job is no orphan. For a job named after its order, the task holds it.
        alive = (
            FileLock(protocol.lock_file(protocol.folder_of(self.name), "driver")) if self.seats > 1 else nullcontext()
        )
        failure: BaseException = JobLost("ended from outside")
        own_client = {"set_as_default": False}  # a default client would be taken up by every other job's runner
        try:
            with (
                alive,
                cluster_for(self.site, self.name, self.seats) as cluster,
                DaskTaskRunner(cluster=cluster, client_kwargs=own_client) as dask,
            ):
                try:
                    queue.check_script(cluster.job_script())
                    cluster.scale(jobs=1)
                    self._watch(cluster, dask.client)
                finally:
                    cancel_named(self.name)
        except BaseException as error:
            failure = error
        with self._lock:
            self._ended = True
            for future in (future for _, future in self._orders if not future.done()):
                future.set_exception(failure)

    def _watch(self, cluster: Any, client: Any) -> None:
        python = [*self.site.container, self.site.python or sys.executable]
        arguments = threads_for(self.site.cores), {"PYTHONNOUSERSITE": "1"} | self.settings
        deadline, remote = time.monotonic() + SUBMIT_SECONDS, list[Any]()
        for due in _polls(self.site.poll_seconds):
            if self._closing.is_set():
                return
            for order, _ in self._orders[len(remote) :]:
                remote.append(client.submit(run_in_job, python, str(order.folder), *arguments, pure=False))
            self.id = self.id or next((worker.job_id for worker in list(cluster.workers.values()) if worker.job_id), "")
            if not self.id:
                if time.monotonic() > deadline:
                    raise UserError("sbatch didn't take the job. Check your limits on queued jobs, or lower --jobs.")
                continue
            if due:
                self.state = queue.state_of(self.id) or self.state
            for (order, future), there in zip(self._orders, remote, strict=False):
                if there.done() and not future.done():
                    future.set_result(self._status(order, there))
            if self.state in queue.ENDED:
                raise self._failure(self.state)

    def _status(self, order: Order, there: Any) -> int:
        """The order's own status. It raises if the job has ended under it."""
        try:
            status = there.result()
        except (FileNotFoundError, PermissionError) as error:
            raise UserError(
                f"Job {self.id} can't start its process: {error}. "
                "Check the site's container and python, and that MLIPFLOW_HOME is shared."
            ) from error
        except Exception:  # Dask has several ways to say that its worker is gone
            status = None
        if status is not None and (status not in TERMINATED or order.is_done()):
            return status
        state = queue.state_of(self.id)
        raise self._failure(state) if state in (*queue.LOST, "OUT_OF_MEMORY") else JobLost("ended from outside")

    def _failure(self, state: str | None) -> Exception:
        if state in queue.LOST:
            return JobLost(state)
        log = slurm_folder() / f"{job_prefix()}{self.name}-{self.id}.err"
        return (OutOfMemory if state == "OUT_OF_MEMORY" else UserError)(
            f"Job {self.id} ended as {state}. Check the site's prologue and memory, and with `mlipflow check-site` "
            f"that jobs can reach this node. {tail(log)}"
        )


class OutOfMemory(UserError):
    pass


def _polls(longest: float) -> Iterator[bool]:
    """A beat of a fifth of a second, True when it is time to ask Slurm: soon at first, then seldom."""
    pause, due = min(1.0, longest), time.monotonic()
    while True:
        time.sleep(0.2)
        if now_due := time.monotonic() > due:
            due, pause = time.monotonic() + pause, min(1.5 * pause, longest)
        yield now_due


def cancel_named(name: str) -> bool:
    """Whether this cache had a job of that name."""
    jobs = [job for job, its_name in queue.my_jobs() if its_name == job_prefix() + name]
    for job in jobs:
        queue.cancel(job)
    return bool(jobs)
