"""The Prefect tasks. Whether work is cached is for `steps.step.Cache` to say; Prefect is told, and shows it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from filelock import FileLock, Timeout
from prefect import Task, task

from mlipflow.files import home
from mlipflow.steps.chains import Order
from mlipflow.steps.context import Context
from mlipflow.steps.protocol import lock_file
from mlipflow.steps.step import Cache, Done, R, Step
from mlipflow.tasks.runner import Runner

TASK_NAMES = {"prepare": "prepare", "train": "train-case"}


def _do(work: Callable[[], Any]) -> None:
    work()


def _task(name: str, label: str, key: str, is_done: bool) -> Task:
    """A task that calls its one argument. Results are in the steps' own folders, so it returns nothing."""
    return task(
        name=name,
        task_run_name=label.replace("{", "{{").replace("}", "}}"),
        cache_key_fn=lambda context, parameters: key,
        persist_result=True,
        result_serializer="json",
        result_storage=home() / "results",
        refresh_cache=not is_done,
    )(_do)


def in_the_driver(step: Step[R], cache: Cache, label: str) -> Done[R]:
    """For a step that is light, and needs no torch."""
    _task(step.kind, label, cache.folder(step).name, bool(cache.find(step)))(lambda: cache.obtain(step, Context()))
    return cache.obtain(step, Context())


def through_runner(order: Order, runner: Runner) -> tuple[Task, dict[str, Any]]:
    """The task and its parameters."""

    def work() -> None:
        with runner.progress.of(order) as shown, _alone(order, lambda: runner.tick(shown, "waiting for another run")):
            if not order.is_done():
                runner.run(order, shown)

    return _task(TASK_NAMES[order.chain.kind], order.label, order.name, order.is_done()), {"work": work}


@contextmanager
def _alone(order: Order, waiting: Callable[[], None]) -> Iterator[None]:
    """Another run may have the same order. The lock is the system's, so it ends with a killed process."""
    lock = FileLock(lock_file(order.folder, "driver"))
    while not lock.is_locked:
        try:
            lock.acquire(timeout=0.5)
        except Timeout:
            waiting()
    try:
        yield
    finally:
        lock.release()
