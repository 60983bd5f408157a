"""One study from its inputs to its output folder. Potentials and formation energies take the same path."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from prefect.task_runners import ThreadPoolTaskRunner

from mlipflow.errors import UserError
from mlipflow.evaluation.choice import recommended
from mlipflow.files import read_json
from mlipflow.flows.artifacts import show_in_ui
from mlipflow.flows.inputs import fetch_inputs
from mlipflow.flows.plan import Case, Plan, prepare_step
from mlipflow.report.outdir import check_outdir, publish
from mlipflow.report.terminal import print_results
from mlipflow.steps.protocol import Result, Step, result_of
from mlipflow.study import BaseStudy
from mlipflow.study_file import to_toml
from mlipflow.tasks import cached
from mlipflow.tasks.keys import key_of
from mlipflow.tasks.process import ProcessRunner
from mlipflow.tasks.runner import Runner


class CasesFailed(UserError):
    """Raised once the other cases' results are written."""


def run_study(study: BaseStudy) -> Result:
    """Returns the content of `results.json`."""
    outdir = Path(study.outdir)
    check_outdir(outdir, [study.foundation, *study.data, *study.test_data, *study.val_data])
    runner = runner_for(study)
    inputs = fetch_inputs(study)
    with runner.progress.bars, closing(runner):
        step = prepare_step(inputs, runner.environment)
        runner.plan(int(result_of(step.folder) is None), 1)
        plan = Plan(inputs, step, cached.run(cached.prepare, step, runner), runner.environment)
        cases = plan.zero_shot() + plan.trained()
        if not cases:
            raise UserError("None of --cases applies to this data and these models. Ask for another kind.")
        outcomes = _fan_out(cases, runner, study.jobs)
        for case, outcome in zip(cases, outcomes, strict=True):
            if "error" not in outcome:
                outcome |= cached.run(cached.evaluate, plan.evaluate_step(case))
        best, refit = recommended(outcomes, study.formation), None
        if getattr(study, "refit", False) and best is not None and cases[best].step:
            (refit,) = _fan_out([plan.refit(cases[best], outcomes[best])], runner, 1)
        output = _report(plan, outcomes, best, refit)

    results = read_json(output / "results.json")
    moved = publish(output, outdir, {"study.toml": to_toml(inputs.study)})
    print_results(results, outdir, moved)
    show_in_ui(results, output)
    if problems := results["problems"]:
        raise CasesFailed("\n".join(["Not all was done:", *problems]))
    return results


def runner_for(study: BaseStudy) -> Runner:
    if study.runner == "process":
        return ProcessRunner(study.accelerator)
    from mlipflow.tasks.site import load_site
    from mlipflow.tasks.slurm import SlurmRunner

    return SlurmRunner(load_site(study))


def _fan_out(cases: list[Case], runner: Runner, jobs: int | None) -> list[Result]:
    """Train the cases, the largest first. A failed one gets an `error`, and the others go on."""
    steps = [case.step for case in sorted(cases, key=lambda case: -case.entry["n_train"]) if case.step]
    runner.plan(sum(result_of(step.folder) is None for step in steps), jobs)
    with _threads(runner) as pool:
        futures = {
            step.key: pool.submit(cached.for_step(cached.train_case, step), {"step": step, "runner": runner})
            for step in steps
        }
        results = {key: future.result(raise_on_failure=False) for key, future in futures.items()}
    outcomes = []
    for case in cases:
        result = results[case.step.key] if case.step else {}
        if isinstance(result, BaseException):
            result = {"error": str(result) or type(result).__name__}
        outcomes.append(case.entry | result | {"model": str(case.model), "predictions": str(case.predictions)})
    return outcomes


@contextmanager
def _threads(runner: Runner) -> Iterator[Any]:
    with ThreadPoolTaskRunner[Any](max_workers=runner.jobs) as pool:
        try:
            yield pool
        except BaseException:  # Ctrl-C, SIGTERM or a cancelled run: each thread ends its process or job
            runner.stop.set()
            raise


def _report(plan: Plan, outcomes: list[Result], best: int | None, refit: Result | None) -> Path:
    study = plan.study
    spec = {
        "prepared": str(plan.prepare.folder),
        "summary": plan.summary,
        "cases": outcomes,
        "best": best,
        "refit": refit,
        "about": {
            "formation": study.formation,
            "note": study.note,
            "published": study.published,
            "recipe": study.recipe,
            "foundation": study.foundation if plan.inputs.foundation else None,
            "inputs": plan.inputs.hashes,
        },
    }
    step = Step("report", "report", key_of("report", **spec), spec)
    cached.run(cached.report, step)
    return step.folder / "output"
