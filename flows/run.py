"""One study from its inputs to its output folder. Potentials and formation energies take the same path."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from prefect.task_runners import ThreadPoolTaskRunner

from mlipflow.data.roles import Role
from mlipflow.errors import UserError
from mlipflow.evaluation.choice import Candidate, instability, ranked, recommended
from mlipflow.files import read_json
from mlipflow.flows.artifacts import show_in_ui
from mlipflow.flows.inputs import Inputs, fetch_inputs
from mlipflow.flows.plan import Plan, ToTrain, preparation
from mlipflow.report.outcomes import Case, Failed, Findings, Finished, Outcome, PreviousRound
from mlipflow.report.outdir import check_outdir, differ_in_test_set, place_for_failure, publish
from mlipflow.report.terminal import print_results
from mlipflow.steps.chains import Examined, Order
from mlipflow.steps.report import OUTPUT, Report
from mlipflow.steps.step import Cache
from mlipflow.study import BaseStudy
from mlipflow.study_file import to_toml
from mlipflow.tasks.cached import in_the_driver, through_runner
from mlipflow.tasks.keys import cache_for
from mlipflow.tasks.process import ProcessRunner
from mlipflow.tasks.runner import Runner


class CasesFailed(UserError):
    """Raised once the other cases' results are written."""


def run_study(study: BaseStudy) -> dict[str, Any]:
    """Returns the content of `results.json`."""
    given = [name for role in Role for name in getattr(study, role.setting, [])]
    check_outdir(Path(study.outdir), [study.foundation, *given])
    runner = runner_for(study)
    cache = cache_for(runner.environment)
    inputs = fetch_inputs(study, cache)
    with runner.progress.bars, closing(runner):
        run = Run(inputs, runner, cache)
        findings = run.findings()
    report = Report(findings=findings, data=run.plan.prepared.data, left_out=run.plan.prepared.left_out)
    return _hand_over(in_the_driver(report, cache, "report").folder / OUTPUT, inputs.study, findings)


def runner_for(study: BaseStudy) -> Runner:
    if study.runner == "process":
        return ProcessRunner(study.accelerator)
    from mlipflow.tasks.site import load_site
    from mlipflow.tasks.slurm import SlurmRunner

    return SlurmRunner(load_site(study))


class Run:
    """Making one prepares the data."""

    def __init__(self, inputs: Inputs, runner: Runner, cache: Cache) -> None:
        self.inputs, self.study, self.runner, self.cache = inputs, inputs.study, runner, cache
        order = Order(chain=(chain := preparation(inputs)), cache=cache, label="prepare")
        runner.plan(int(not order.is_done()), 1)
        task, parameters = through_runner(order, runner)
        task(**parameters)
        self.plan = Plan(inputs, chain, chain.run(order.look_up))

    def findings(self) -> Findings:
        study, previous, prepared = self.study, self.inputs.previous, self.plan.prepared
        zero_shot, to_train = self.plan.zero_shot(), self.plan.to_train()
        if not zero_shot and not to_train:
            raise UserError("None of --cases applies to this data and these models. Ask for another kind.")
        outcomes = [*(self._scored(*each, each[0].name) for each in zero_shot), *self._trained(to_train, study.jobs)]
        best, most_accurate = _choice(outcomes, study)
        refit, refit_is_best = None, False
        if getattr(study, "refit", False) and best is not None and best >= len(zero_shot):
            refit, refit_is_best = self._refit(to_train[best - len(zero_shot)], outcomes[best])
        earlier = None
        if previous and prepared.previous:  # it is a yardstick, and is never recommended: it lacks the new data
            outcomes.append(self._scored(previous.case, prepared.previous, previous.case.name))
            new = prepared.split.new_in_training
            earlier = PreviousRound(folder=str(study.previous), new_structures=new, lineage=previous.lineage)
        foundation = self.inputs.foundation
        return Findings(
            target=study.learns,
            outcomes=outcomes,
            best=best,
            most_accurate=most_accurate,
            refit=refit,
            refit_is_best=refit_is_best,
            previous=earlier,
            foundation=study.foundation if foundation else None,
            foundation_lineage=self.inputs.foundation_lineage,
            foundation_checks=next((each.checks for each in prepared.zero_shot.values()), None),
            notes=prepared.notes,
            cautions=prepared.read.cautions,
            atom_energies=prepared.read.atom_energies,
            inputs=self.inputs.digests | ({study.foundation: foundation.digest} if foundation else {}),
            **prepared.split.model_dump(include={"counts", "level_of_theory", "unseen_elements"}),
            **study.model_dump(include={"note", "recipe", "published"}),
        )

    def _trained(self, cases: list[ToTrain], jobs: int | None) -> list[Outcome]:
        """Train the cases, the largest first. If one fails, the others go on."""
        orders = [Order(chain=each.chain, cache=self.cache, label=each.label) for each in cases]
        self.runner.plan(sum(not order.is_done() for order in orders), jobs)
        with _threads(self.runner) as pool:
            largest_first = sorted(range(len(cases)), key=lambda k: -cases[k].case.n_train)
            futures = {k: pool.submit(*through_runner(orders[k], self.runner)) for k in largest_first}
            errors = {k: future.result(raise_on_failure=False) for k, future in futures.items()}
        outcomes: list[Outcome] = []
        for k, (each, order) in enumerate(zip(cases, orders, strict=True)):
            if isinstance(errors[k], BaseException):
                outcomes.append(Failed(case=each.case, error=str(errors[k]) or type(errors[k]).__name__))
            else:
                fraction = each.chain.train.train.fraction
                outcomes.append(self._scored(each.case, each.chain.run(order.look_up), each.label, fraction))
        return outcomes

    def _scored(self, case: Case, examined: Examined, label: str, fraction: float = 1.0) -> Finished:
        step = self.plan.score(examined, fraction, case.seed or 0)
        return Finished(
            case=case,
            model=examined.model,
            test_predictions=examined.predictions.get("test"),
            scores=in_the_driver(step, self.cache, f"score {label}").result if step.sets else None,
            checks=examined.checks,
            runtime=examined.runtime,
            trained=examined.trained,
        )

    def _refit(self, chosen: ToTrain, outcome: Outcome) -> tuple[Outcome, bool]:
        """Also whether it is to be recommended, which it isn't if it does worse in the MD check."""
        assert isinstance(outcome, Finished) and outcome.trained
        stop_at = outcome.trained.best_epoch / outcome.trained.recipe.epochs
        (refit,) = self._trained([self.plan.refit(chosen, stop_at)], 1)
        return refit, isinstance(refit, Finished) and instability(refit.checks) <= instability(outcome.checks)


def _choice(outcomes: list[Outcome], study: BaseStudy) -> tuple[int | None, int | None]:
    """The places of the recommended case, and of the most accurate one."""
    candidates = {
        k: Candidate(each.scores.sets["val"], each.checks)
        for k, each in enumerate(outcomes)
        if isinstance(each, Finished) and each.scores
    }
    places, each = list(candidates), list(candidates.values())
    best = recommended(each, study.learns)
    return (None, None) if best is None else (places[best], places[ranked(each, study.learns)[0]])


@contextmanager
def _threads(runner: Runner) -> Iterator[Any]:
    with ThreadPoolTaskRunner[Any](max_workers=runner.jobs) as pool:
        try:
            yield pool
        except BaseException:  # Ctrl-C, SIGTERM or a cancelled run: each thread ends its process or job
            runner.stop.set()
            raise


def _hand_over(output: Path, study: BaseStudy, findings: Findings) -> dict[str, Any]:
    results, outdir, remarks = read_json(output / "results.json"), Path(study.outdir), []
    trained = [each for each in findings.outcomes if each.case.kind in ("fine-tuned", "scratch")]
    if trained and not any(map(_learnt, trained)) and (aside := place_for_failure(outdir)) != outdir:
        remarks.append(f"This run trained no model, so the earlier results stay in {outdir}. Its own are in {aside}")
        outdir = aside
    if moved := publish(output, outdir, {"study.toml": to_toml(study)}):
        remarks.append(f"The folder's earlier results are now in {moved}")
        if differ_in_test_set(moved, outdir):
            remarks.append(
                "They had another test set, so their errors don't compare with these. To keep a study's test set as "
                f"its data grows, pass --previous {moved}"
            )
    print_results(results, outdir, remarks)
    show_in_ui(results, output)
    if problems := results["problems"]:
        raise CasesFailed("\n".join(["Not all was done:", *problems]))
    return results


def _learnt(outcome: Outcome) -> bool:
    """Not if it failed, or diverged before it had beaten its starting model."""
    trained = outcome.trained if isinstance(outcome, Finished) else None
    return bool(trained and (trained.best_epoch or not trained.stopped))
