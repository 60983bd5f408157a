"""Studies that are killed, fail in part, or come with their own sets."""

import os
import signal

import ase.io
import pytest
import torch
from helpers import ERRORS, User, errors_of, finished, wait_for

from mlipflow import demo


def test_a_killed_run_resumes_and_two_runs_share_a_cache(tmp_path):
    (tmp_path / "a").mkdir(), (tmp_path / "b").mkdir()
    killed, twins = User(tmp_path / "a"), User(tmp_path / "b")
    flags = [*killed.small_study(), "--cases", "fine-tuned", "--fractions", 1, "--epochs", 120, "--float-bits", 64]
    process = killed.start("finetune", *flags)
    wait_for(lambda: killed.steps("model-*/checkpoint.pt"))
    process.send_signal(signal.SIGKILL)
    process.communicate()
    (checkpoint,) = killed.steps("model-*/checkpoint.pt")
    state = torch.load(checkpoint)
    curve = state["history"]["curve"]
    state["history"]["seconds"] += 1000  # a mark that shows in the results only if the run went on from here
    wait_for(lambda: not killed.step_processes())
    torch.save(state, checkpoint)
    killed.run("finetune", *flags)
    assert 1 < len(curve) < 120 and killed.results()["cases"][0]["train_seconds"] > 1000

    for run in [twins.start("finetune", *flags, "--outdir", name) for name in ("one", "two")]:
        finished(run)
    assert len(twins.trained()) == 1 and killed.results()["float_bits"] == 64
    for name in ("one", "two"):
        assert errors_of(twins.results(name)) == pytest.approx(errors_of(killed.results()), rel=1e-6)


def test_a_failed_case_loses_no_other(user):
    flags = [*user.small_study(), "--fractions", 1, "--epochs", 2, "--lr-scratch", 1e15, "--recipe", "reference"]
    assert "scratch, 100%, seed 42: Training diverged" in user.run("finetune", *flags, ok=False).stderr
    earlier = user.results()
    assert "earlier results stay" in user.run("finetune", *flags, "--cases", "zero-shot", "scratch", ok=False).stdout
    assert user.results() == earlier and user.results("mlipflow-results/failed")["problems"]
    assert (user.folder / "mlipflow-results/models/best/state.pt").exists()

    before = len(user.steps("train-*/progress.json"))
    process = user.start("finetune", *user.small_study(), "--fractions", 1, "--epochs", 30, "--jobs", 1)
    wait_for(lambda: len(user.steps("train-*/progress.json")) > before)
    os.kill(*user.step_processes(), signal.SIGKILL)
    assert "fine-tuned, 100%, seed 42: The process was killed" in finished(process, ok=False).stderr
    failed, other = user.results()["cases"][-2:]
    assert "killed" in failed["error"] and failed[ERRORS[0]] is None and other[ERRORS[0]] > 0
    assert "failed" in (user.folder / "mlipflow-results/report.html").read_text()


def test_wrong_labels_stop_a_study_before_training(user):
    flags = [*user.small_study(), "--gradients"]
    assert "Pass --no-gradients" in user.run("finetune", *flags, ok=False).stderr and not user.trained()
    (user.folder / "atoms.json").write_text('{"Li": -2.4, "O": -5}')
    assert (
        "no isolated-atom energy for N, F"
        in user.run("finetune", *flags, "--atom-energies", "atoms.json", ok=False).stderr
    )


def test_own_test_set_other_chemistry_replay_and_seeds(user):
    ase.io.write(user.folder / "test.extxyz", ase.io.read(demo.DATA, "35:50"))
    ase.io.write(user.folder / "other.extxyz", ase.io.read(demo.OTHER, ":20"))
    sets = ["--test-data", "test.extxyz", "--other-data", "other.extxyz", "--replay-data", demo.OTHER]
    user.run(
        "finetune",
        *user.small_study(),
        *sets,
        "--cases",
        "fine-tuned",
        "--fractions",
        0.5,
        "--seeds",
        1,
        2,
        "--epochs",
        2,
    )
    results = user.results()
    assert results["split"]["test"] == 15 and results["split"]["train"] + results["split"]["val"] == 35
    assert (results["data"]["other"], results["data"]["replay"]) == (20, 40)
    assert any("5 structures are in the test set too" in note for note in results["data"]["notes"])
    assert results["means"][0][ERRORS[1]]["spread"] > 0 and results["cases"][0]["other"][ERRORS[1]] > 0


def test_other_chemistry_may_be_at_another_level_of_theory(user):
    ase.io.write(user.folder / "own.extxyz", own := ase.io.read(demo.DATA, ":150"))
    other = ase.io.read(demo.DATA, "150:153")
    for atoms in other:
        atoms.calc.results["energy"] -= 15 * len(atoms)
    ase.io.write(user.folder / "other.extxyz", other)
    flags = ["--foundation", demo.FOUNDATION, "--cases", "zero-shot", "--data", "own.extxyz"]
    assert "wild label" in user.run("finetune", *flags, "other.extxyz", ok=False).stderr
    user.run("finetune", *flags, "--other-data", "other.extxyz")
    assert (sum(user.results()["split"].values()), user.results()["data"]["other"]) == (len(own), 3)


def test_when_no_model_holds_in_md_the_answer_opens_with_that(user):
    squeezed = ase.io.read(demo.DATA, ":30")
    for atoms in squeezed:
        atoms.set_cell(0.62 * atoms.cell, scale_atoms=True)
    ase.io.write(user.folder / "data.extxyz", squeezed)
    flags = ["--cases", "zero-shot", "--no-label-check", "--md-temperature", 10_000]
    output = user.run("finetune", *user.small_study(), *flags).stdout
    assert "No model passes the MD check" in output and "Use models/best" not in output
    assert "In the MD check it" in (user.folder / "mlipflow-results/models/best/README.md").read_text()
