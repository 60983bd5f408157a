"""A Dask SLURMCluster for one job, safe to run on a shared login node."""

import logging
import re
import shlex
import signal
import sys
from pathlib import Path
from typing import Any

from mlipflow.errors import UserError
from mlipflow.files import hash_value, home
from mlipflow.tasks.launch import SECRETS
from mlipflow.tasks.site import Site

CONNECT_SECONDS = 60


def job_prefix() -> str:
    """Job names start with this, so that a later run on the same cache knows its own."""
    return f"mlipflow-{hash_value(str(home()))[:6]}-"


def import_dask() -> None:
    # dask_jobqueue sets a SIGINT handler on import, which makes Ctrl-C exit 0 and raises outside the main thread.
    set_handler, signal.signal = signal.signal, lambda *_: None
    try:
        import dask_jobqueue  # noqa: F401
    finally:
        signal.signal = set_handler


def cluster_for(site: Site, name: str, seats: int = 1) -> Any:
    """Not yet scaled. Its scheduler takes only TLS, and serves no HTTP route."""
    import dask
    from dask_jobqueue import SLURMCluster
    from dask_jobqueue.slurm import SLURMJob

    class Job(SLURMJob):
        submit_command = shlex.join(["env", *(word for secret in SECRETS for word in ("-u", secret)), "sbatch"])

    dask.config.set({"distributed.scheduler.allowed-failures": 0, "distributed.scheduler.http.routes": []})
    for noisy in ("distributed", "dask_jobqueue", "tornado"):
        logging.getLogger(noisy).setLevel(logging.CRITICAL)
    worker_options = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    try:
        return SLURMCluster(
            job_cls=Job,  # type: ignore[arg-type]
            job_name=job_prefix() + name,
            account=site.account,
            queue=site.partition,
            walltime=site.walltime,
            cores=seats,  # the worker's threads, each of which waits for one step
            processes=1,
            job_cpu=site.cores,
            memory=site.memory,
            job_extra_directives=["--no-requeue", *["--gpus-per-node=1"] * site.gpus, *site.directives],
            job_script_prologue=["set -e", *site.prologue, "export DASK_DISTRIBUTED__WORKER__HTTP__ROUTES='[]'"],
            python=f"{shlex.quote(sys.executable)} -P",
            nanny=False,
            death_timeout=CONNECT_SECONDS,
            worker_extra_args=worker_options
            + (["--interface", site.worker_interface] if site.worker_interface else []),
            log_directory=str(slurm_folder()),
            security=True,
            shared_temp_directory=str(slurm_folder()),
            silence_logs=logging.CRITICAL,
            scheduler_options={"dashboard": False, "dashboard_address": "127.0.0.1:0", "interface": site.interface},
        )
    except RuntimeError as error:
        raise UserError(f"Dask can't start its scheduler: {error}. Check --interface.") from error


def slurm_folder() -> Path:
    """For the jobs' logs and their short-lived TLS keys."""
    if not re.fullmatch(r"[\w./+=@:,-]+", str(home())):
        raise UserError(
            f"MLIPFLOW_HOME is {str(home())!r}. A job script can't hold that path safely: for Slurm, use one "
            "without spaces, quotes or other special characters."
        )
    (folder := home() / "slurm").mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder
