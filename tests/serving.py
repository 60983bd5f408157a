"""Running `mlipflow serve` for a test."""

import json
import shlex
import subprocess
from contextlib import contextmanager, suppress

import httpx
from helpers import wait_for

from mlipflow import demo


@contextmanager
def serving(user):
    with (user.folder / "serve.log").open("w") as log:
        user.server = user.start("serve", "--port", 0, stdout=log, stderr=log)
        try:
            wait_for(lambda: "ssh -N -L" in (user.folder / "serve.log").read_text() or user.server.poll() is not None)
            words = shlex.split((user.folder / "home/prefect/env.sh").read_text())
            user.environment |= dict(word.split("=", 1) for word in words if word != "export")
            wait_for(lambda: len(api(user, "deployments/filter")) == 5)
            yield
        finally:
            stop(user.server)


def stop(process):
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(10)
    process.kill()
    process.wait()


def api(user, route, body=None):
    login = tuple(user.environment["PREFECT_API_AUTH_STRING"].split(":"))
    url = f"{user.environment['PREFECT_API_URL']}/{route}"
    return httpx.post(url, json=body or {}, auth=login, trust_env=False, timeout=60).raise_for_status().json()


def small_parameters(user, **changes):
    study = {"data": [str(user.small_study()[1])], "foundation": str(demo.FOUNDATION), "epochs": 2, "fractions": [1]}
    return ["--param", "study=" + json.dumps(study | {"cases": ["fine-tuned"]} | changes)]
