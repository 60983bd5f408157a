"""Deployments, against real Prefect servers."""

import json
import re
import shutil
import signal
import stat
import subprocess

import httpx
import pytest
import yaml
from helpers import ROOT, User
from serving import api, serving, small_parameters, stop

from mlipflow import demo

pytestmark = pytest.mark.xdist_group("deployments")


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    user = User(tmp_path_factory.mktemp("served"))
    with serving(user):
        yield user


def test_only_the_owner_gets_in(served):
    url, secret = served.environment["PREFECT_API_URL"], served.environment["PREFECT_API_AUTH_STRING"]
    assert url.startswith("http://127.0.0.1:")
    assert httpx.post(f"{url}/flow_runs/filter", trust_env=False).status_code == 401
    assert stat.S_IMODE((served.folder / "home/prefect/password").stat().st_mode) == 0o600
    assert "<title>" in httpx.get(url.removesuffix("api"), trust_env=False, follow_redirects=True).text
    processes = subprocess.check_output(["ps", "-eww", "-o", "args"], text=True)
    assert secret.split(":")[1] not in processes + (served.folder / "serve.log").read_text()


def test_a_deployment_runs_a_study_with_named_tasks_and_artifacts(served):
    served.run(
        "deployment", "run", "finetune/local", *small_parameters(served, outdir="served"), "--watch", program="prefect"
    )
    assert served.results("served")["cases"][-1]["kind"] == "fine-tuned"
    assert "fine-tuned, 100%" in [run["name"] for run in api(served, "task_runs/filter")]
    assert {"table", "markdown", "image", "progress"} <= {
        artifact["type"] for artifact in api(served, "artifacts/filter")
    }
    secret = served.environment["PREFECT_API_AUTH_STRING"].split(":")[1].encode()
    written = [p for name in ("served", "home/steps", "home/results") for p in (served.folder / name).rglob("*")]
    assert not [path for path in written if path.is_file() and secret in path.read_bytes()]


@pytest.mark.parametrize("study", [{"epochs": 0}, {"epocs": 3}, {"fractions": [2]}, {"recipe": "best"}])
def test_invalid_parameters_are_refused_before_anything_is_queued(served, study):
    before = len(api(served, "flow_runs/filter"))
    served.run(
        "deployment", "run", "finetune/local", "--param", f"study={json.dumps(study)}", program="prefect", ok=False
    )
    assert len(api(served, "flow_runs/filter")) == before


def test_command_line_studies_join_the_history(served):
    before = len(api(served, "flow_runs/filter"))
    User(served.folder).run("finetune", *served.small_study(), "--cases", "zero-shot", "--outdir", "by-hand")
    assert len(api(served, "flow_runs/filter")) == before + 1


def test_prefect_yaml_has_the_served_deployments_and_runs_on_a_worker(served):
    described = yaml.safe_load((ROOT / "deployments/prefect.yaml").read_text())["deployments"]
    assert sorted((d["entrypoint"].split(".")[-1], d["name"], d.get("parameters", {})) for d in described) == sorted(
        (d["entrypoint"].split(".")[-1], d["name"], d["parameters"]) for d in api(served, "deployments/filter")
    )
    shutil.copy(ROOT / "deployments/prefect.yaml", served.folder)
    served.environment["MLIPFLOW_WORKDIR"] = str(served.folder)
    served.run("work-pool", "create", "mlipflow", "--type", "process", program="prefect")
    served.run("--no-prompt", "deploy", "--all", program="prefect")
    assert {d["work_pool_name"] for d in api(served, "deployments/filter")} == {"mlipflow"}

    served.server.send_signal(signal.SIGSTOP)  # so that only the worker can take the run; the API is another process
    with (served.folder / "worker.log").open("w") as log:
        worker = served.start("worker", "start", "--pool", "mlipflow", program="prefect", stdout=log, stderr=log)
        try:
            study = {"data": [str(demo.FORMATION)], "limit": 30, "model": ["megnet"], "epochs": 1, "outdir": "worked"}
            served.run(
                "deployment",
                "run",
                "eform/local",
                "--param",
                f"study={json.dumps(study)}",
                "--watch",
                program="prefect",
            )
        finally:
            stop(worker)
            served.server.send_signal(signal.SIGCONT)
    assert served.results("worked")["cases"][0]["architecture"] == "megnet"
    assert re.search("submitting flow run", (served.folder / "worker.log").read_text(), re.IGNORECASE)
