"""The Prefect tasks. Each takes a `Step`, leaves its files in the step's folder, and returns a small JSON result."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from prefect import Task, task

from mlipflow.data import hub
from mlipflow.files import home
from mlipflow.steps.protocol import Result, Step, finish, lock_file, result_of
from mlipflow.study import Selection
from mlipflow.tasks.runner import Runner


def _cached(name: str) -> Any:
    return task(
        name=name,
        cache_key_fn=lambda context, parameters: parameters["step"].key,
        persist_result=True,
        result_serializer="json",
    )


def for_step(plain: Task, step: Step) -> Task:
    """The task as it must run for this step: named after it, and afresh if files of the cached result are gone."""
    return plain.with_options(
        task_run_name=step.label.replace("{", "{{").replace("}", "}}"),
        result_storage=home() / "results",
        refresh_cache=result_of(step.folder) is None,
    )


def run(plain: Task, step: Step, *more: Any) -> Result:
    return for_step(plain, step)(step, *more)


@contextmanager
def _alone(step: Step, waiting: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Another run may be at the same step. The lock is the system's, so it ends with a killed process."""
    lock = FileLock(lock_file(step.folder, "driver"))
    while not lock.is_locked:
        try:
            lock.acquire(timeout=0.5)
        except Timeout:
            waiting()
    try:
        step.folder.mkdir(exist_ok=True)
        yield
    finally:
        lock.release()


def _here(step: Step, work: Callable[[Path], Result]) -> Result:
    with _alone(step):
        if (result := result_of(step.folder)) is None:
            finish(step.folder, result := work(step.folder))
        return result


def _elsewhere(step: Step, runner: Runner) -> Result:
    with runner.progress.of(step) as shown, _alone(step, lambda: runner.tick(shown, "waiting for another run")):
        return result_of(step.folder) or runner.run(step, shown)


@_cached("prefetch")
def prefetch(step: Step) -> Result:
    if "foundation" in step.spec:
        return _here(step, lambda folder: hub.fetch_foundation(step.spec["foundation"], folder))
    fetch = hub.fetch_eform if step.spec["formation"] else hub.fetch_matpes
    return _here(step, lambda folder: fetch(Selection(**step.spec["selection"]), folder))


@_cached("prepare")
def prepare(step: Step, runner: Runner) -> Result:
    return _elsewhere(step, runner)


@_cached("train-case")
def train_case(step: Step, runner: Runner) -> Result:
    return _elsewhere(step, runner)


@_cached("evaluate")
def evaluate(step: Step) -> Result:
    from mlipflow.evaluation.cases import score_case

    return _here(step, lambda folder: score_case(**step.spec))


@_cached("report")
def report(step: Step) -> Result:
    from mlipflow.report.build import build_report

    return _here(step, lambda folder: build_report(folder / "output", **step.spec))
