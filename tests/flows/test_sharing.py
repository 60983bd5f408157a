"""Cases that share a GPU's process. The runner is told of a GPU; torch finds none, and computes on the CPU."""

import os
import signal

import pytest
import torch
from helpers import User, errors_of, finished, wait_for

FLAGS = ["--fractions", 1, "--seeds", 1, 2, "--epochs", 25]


@pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU's rounding differs from run to run")
def test_cases_in_one_process_equal_those_in_their_own_and_survive_its_crash(tmp_path):
    (tmp_path / "a").mkdir(), (tmp_path / "b").mkdir()
    apart, together = User(tmp_path / "a"), User(tmp_path / "b", CUDA_VISIBLE_DEVICES="0")
    apart.run("finetune", *apart.small_study(), *FLAGS)
    study = together.start("finetune", *apart.small_study(), *FLAGS)
    wait_for(lambda: len(together.steps("train-*/progress.json")) == 4)
    assert len(together.step_processes()) == 1
    assert "going on" not in finished(study).stderr and not together.step_processes()
    assert errors_of(together.results()) == pytest.approx(errors_of(apart.results()), rel=1e-6)
    assert {case["runtime"]["path"] for case in together.results()["cases"] if case["steps"]} == {"numba"}

    # Two cases lose their process. One crashes again on its own, as a faulty kernel would make it.
    study = together.start("finetune", *apart.small_study(), "--fractions", 0.5, "--epochs", 25)
    wait_for(lambda: len(together.steps("train-*/progress.json")) == 6)
    (shared,) = together.step_processes()
    os.kill(shared, signal.SIGSEGV)
    (alone,) = wait_for(lambda: set(together.step_processes()) - {shared})
    os.kill(alone, signal.SIGSEGV)
    messages = finished(study).stderr
    assert messages.count("going on alone") == 2 and messages.count("going on in plain PyTorch") == 1
    runtimes = sorted((case["runtime"] for case in together.results()["cases"][-2:]), key=lambda each: each["path"])
    assert [each["path"] for each in runtimes] == ["numba", "plain PyTorch"]
    assert "after SIGSEGV" in runtimes[1]["path_notes"][0]


def test_a_case_that_raises_leaves_the_others_in_their_process(tmp_path):
    user = User(tmp_path, CUDA_VISIBLE_DEVICES="0")
    flags = [*user.small_study(), "--fractions", 1, "--epochs", 2]
    user.run("finetune", *flags, "--cases", "scratch")
    (model,) = user.steps("model-*")
    (model / "done.json").unlink()
    (model / "checkpoint.pt").mkdir()  # so it can't be removed
    messages = user.run("finetune", *flags, ok=False).stderr
    assert "scratch, 100%: it failed beside" in messages and "fine-tuned, 100%: it failed" not in messages
    tuned, scratch = user.results()["cases"][-2:]
    assert tuned["steps"] > 0 and "Is a directory" in scratch["error"]
