"""Starting a step's process. The local runner and the Dask worker of a Slurm job both do it through here."""

import os
import subprocess
from pathlib import Path

from mlipflow.steps.protocol import LOG

SECRETS = ("PREFECT_API_AUTH_STRING", "PREFECT_SERVER_API_AUTH_STRING", "PREFECT_API_KEY", "HF_TOKEN")
# OpenMP's threads spin long while they wait, which makes a step many times slower when other work shares its cores.
DEFAULTS = {"GOMP_SPINCOUNT": "3000", "HF_HUB_OFFLINE": "1"}


def start(python: list[str], folder: Path, settings: dict[str, str]) -> subprocess.Popen[bytes]:
    """The process ends when its standard input closes, so it can't outlive the caller."""
    environment = {name: value for name, value in os.environ.items() if name not in SECRETS}
    with (folder / LOG).open("ab") as log:
        return subprocess.Popen(
            [*python, "-P", "-m", "mlipflow.steps", str(folder)],  # -P: the user's own modules must not shadow ours
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            env=DEFAULTS | environment | settings,
        )


def run_in_job(python: list[str], folder: str, settings: dict[str, str]) -> int:
    """Variables such as $SIF are those of the job, after the site's prologue."""
    process = start([os.path.expandvars(word) for word in python], Path(folder), settings)
    status = process.wait()
    assert process.stdin
    process.stdin.close()
    return status
