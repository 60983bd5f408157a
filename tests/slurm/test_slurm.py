import json
import os
import re
import signal
import subprocess
from datetime import datetime, timedelta

import httpx
import pytest
from helpers import BIN, ROOT, User, errors_of, finished, wait_for
from serving import api, serving, small_parameters

LONG = ["--cases", "fine-tuned", "--fractions", 1, "--epochs"]


def training_job(user, but=()):
    """Wait until a new job has written a checkpoint."""
    job = wait_for(
        lambda: next((job for job, name in user.queue().items() if "-train-" in name and job not in but), None)
    )
    since = datetime.now().timestamp()
    wait_for(lambda: any(path.stat().st_mtime > since for path in user.steps("model-*/checkpoint.pt")))
    return job


def status_of(address):
    """None for a TLS port, which takes the connection and gives no answer."""
    try:
        return httpx.get(f"http://{address}", trust_env=False, timeout=20).status_code
    except (httpx.ReadError, httpx.RemoteProtocolError):
        return None


def test_a_study_equals_the_local_one_with_a_job_and_a_gcd_for_each_case(user):
    odd = user.folder / 'it\'s "$(touch ran)"\n data.extxyz'
    user.small_study()[1].rename(odd)
    flags = ["--data", odd, *user.small_study()[2:], "--fractions", 1, "--epochs", 3]
    container = ["sh", "-c", f'printenv SLURM_JOB_ID >> {user.folder}/inside.txt; echo Welcome; exec "$@"', "sh"]
    user.site.write_text(user.site.read_text() + f"container = {json.dumps(container)}\n")
    user.run("finetune", *flags, *user.on_slurm)
    prepare, *cases = user.started()
    assert sorted((user.folder / "inside.txt").read_text().split()) == sorted(job for job, *_ in user.started())
    assert "-prepare-" in prepare[1] and len(cases) == 2 and cases[0][2] != cases[1][2]
    user.run("finetune", *flags, *user.on_slurm)
    assert len(user.started()) == 3 and not user.queue() and not (user.folder / "ran").exists()

    local = User(user.folder, MLIPFLOW_HOME=str(user.folder / "elsewhere"))
    local.run("finetune", *flags, "--outdir", "local")
    assert errors_of(user.results()) == pytest.approx(errors_of(user.results("local")), rel=1e-6)


def test_after_scancel_and_a_walltime_the_errors_are_those_of_an_undisturbed_study(user):
    flags = [*user.small_study(), *LONG, 400]
    study = user.start("finetune", *flags, *user.on_slurm)
    user.slurm("scancel", first := training_job(user))
    second = training_job(user, but=[first])
    # Slurm looks at time limits twice a minute, so the job is held still until its limit has struck.
    os.kill(user.step_processes()[0], signal.SIGSTOP)
    user.slurm(
        "scontrol", "update", f"JobId={second}", f"EndTime={datetime.now() + timedelta(seconds=2):%Y-%m-%dT%H:%M:%S}"
    )
    User(user.folder, MLIPFLOW_HOME=str(user.folder / "elsewhere")).run("finetune", *flags, "--outdir", "local")
    messages = finished(study).stderr
    assert "(CANCELLED)" in messages or "ended from outside" in messages
    assert user.slurm("squeue", "-h", "-t", "all", "-j", second, "-o", "%T").strip() == "TIMEOUT"
    assert len(user.started()) == 4
    assert errors_of(user.results()) == pytest.approx(errors_of(user.results("local")), rel=1e-6)


def test_cases_can_share_a_job_and_go_on_together_when_it_is_lost(user):
    user.site.write_text(user.site.read_text() + "cases_per_gpu = 3\n")
    flags = [*user.small_study(), "--cases", "fine-tuned", "--fractions", 1, "--seeds", 1, 2, 3, "--epochs", 60]
    study = user.start("finetune", *flags, *user.on_slurm)
    first = wait_for(lambda: next((job for job, name in user.queue().items() if "-train-" in name), None))
    wait_for(lambda: len(user.steps("train-*/progress.json")) == 3)
    assert len(user.step_processes()) == 1 and len(user.queue()) == 1
    user.slurm("scancel", first)
    assert finished(study).stderr.count("going on in a new one") == 3
    assert len(user.started()) == 3 and not user.queue() and len(user.trained()) == 3


def test_faults_fail_at_once_with_their_reason(user):
    flags = ["finetune", *user.small_study(), *user.on_slurm]
    assert "invalid partition" in user.run(*flags, "--partition", "nowhere", ok=False).stderr.lower()
    assert not user.started()
    assert "can't use one" in user.run(*flags[:-2], ok=False).stderr  # a GPU was paid for
    assert len(user.started()) == 1
    user.site.write_text(user.site.read_text().replace("jobs.txt']", "jobs.txt', 'module-is-missing']"))
    assert "module-is-missing: command not found" in user.run(*flags, ok=False).stderr
    assert len(user.started()) == 2 and not user.queue()


def test_signals_leave_no_job_and_a_killed_driver_no_orphan(user):
    flags = ["finetune", *user.small_study(), *user.on_slurm, *LONG, 50_000]
    for stop in (signal.SIGINT, signal.SIGTERM):
        study = user.start(*flags, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
        wait_for(lambda: any("-train-" in name for name in user.queue().values()))
        study.send_signal(stop)
        finished(study, ok=False)
        assert not user.queue()

    user.site.write_text(user.site.read_text() + 'directives = ["--hold"]\n')
    study = user.start(*flags)
    (orphan,) = wait_for(user.queue)
    study.kill(), study.communicate()
    assert orphan in user.queue()
    user.site.write_text(user.site.read_text().replace('"--hold"', ""))
    user.run(*flags[:-1], 1)
    assert not user.queue() and orphan not in [job for job, *_ in user.started()]


def test_cancelling_in_prefect_leaves_no_job_and_no_port_or_job_gets_a_secret(user):
    with serving(user):
        changes = small_parameters(user, epochs=50_000, accelerator="cpu")
        watcher = user.start(
            "deployment",
            "run",
            "finetune/local",
            *changes,
            "--param",
            f'site="{user.site}"',
            "--watch",
            program="prefect",
        )
        job = training_job(user)
        assert all(len(fields) == 3 for fields in user.started())  # a fourth would be the password

        script = user.slurm("scontrol", "write", "batch_script", job, "-")
        assert (
            "tls://" in script
            and "PRIVATE KEY" not in script
            and user.environment["PREFECT_API_AUTH_STRING"] not in script
        )
        scheduler = re.search(r"tls://127.0.0.1:(\d+)", script)[1]
        worker = subprocess.check_output(
            ["pgrep", "-f", f"dask_worker tls://127.0.0.1:{scheduler}"], text=True
        ).split()[0]
        sockets = subprocess.check_output(["ss", "-Hltnp"], text=True).splitlines()
        driver = re.search(r"pid=\d+,", next(line for line in sockets if f":{scheduler} " in line))[0]
        addresses = [line.split()[3] for line in sockets if driver in line or f"pid={worker}," in line]
        assert len(addresses) >= 2 and all(address.startswith("127.0.0.1:") for address in addresses)
        answers = [
            status_of(f"{address}/{route}") for address in addresses for route in ("json/identity.json", "metrics")
        ]
        assert set(answers) == {404, None} and status_of(f"127.0.0.1:{scheduler}/metrics") is None

        (run,) = api(user, "flow_runs/filter")
        user.run("flow-run", "cancel", run["id"], program="prefect")
        finished(watcher, ok=False)
        wait_for(lambda: not user.queue(), 60)
        assert len(user.started()) == 2


def test_the_site_check_runs_one_job(user):
    output = user.run("check-site", *user.on_slurm).stdout
    assert "connected back" in output and output.count("works") == 2 and len(user.started()) == 1
    assert re.search(r"Path: numba\.\nA small training step: [\d.]+ ms, and [\d.]+ ms in plain PyTorch", output)


@pytest.mark.parametrize("script", ["driver-in-job.sbatch", "one-allocation.sbatch"])
def test_the_batch_scripts(user, script):
    user.environment["PATH"] = f"{BIN}:{user.environment['PATH']}"
    del user.environment["CUDA_VISIBLE_DEVICES"]
    study = ["finetune", *user.small_study(), *LONG, 1, "--accelerator", "cpu", "--site", user.site]
    user.slurm("sbatch", "--wait", "--partition=small-g", ROOT / "deployments" / script, *map(str, study))
    assert user.results()["cases"][0]["steps"] > 0
    assert len(user.started()) == (2 if script.startswith("driver") else 0)
