"""Site profiles: what a Slurm cluster needs to know to run one step in one job."""

import re
from importlib.resources import files
from pathlib import Path

from mlipflow.errors import UserError
from mlipflow.study import Cluster, Settings, option
from mlipflow.study_file import read_toml, validated

# These reach the job script, where Slurm and Dask quote nothing.
NAME = r"^[A-Za-z0-9_][A-Za-z0-9_.,:+@-]*$"


class Site(Settings):
    account: str | None = option(None, "Slurm account.", pattern=NAME)
    account_prefix: str = option("", "Put before an account given as a bare number; the account is then required.")
    partition: str | None = option(None, "Slurm partition.", pattern=NAME)
    walltime: str = option("02:00:00", "Time limit of each job.", pattern=r"^(\d+-)?\d+(:\d\d){0,2}$")
    cores: int = option(4, "Cores for each job.", ge=1)
    memory: str = option("16GiB", "Memory for each job.", pattern=r"^\d+ ?[MG]i?B$")
    gpus: int = option(1, "GPUs for each job: 1, or 0 on a CPU partition.", ge=0, le=1)
    cases_per_gpu: int = option(1, "Cases that share one job and its GPU.", ge=1, le=16)
    interface: str | None = option(None, "Interface on which jobs reach the driver.", pattern=NAME)
    worker_interface: str | None = option(None, "Interface of the compute nodes.", pattern=NAME)
    directives: list[str] = option([], "Further options for #SBATCH lines.")
    prologue: list[str] = option([], "Shell lines that run first in each job.")
    container: list[str] = option([], "Command that runs a program in the container, word by word.")
    python: str | None = option(None, "Python that has torch and mlipflow. By default the driver's.")
    max_jobs: int = option(16, "Jobs in the queue at once, unless --jobs is given.", ge=1)
    max_resumes: int = option(10, "New jobs for a case that keeps losing its job.", ge=0)
    poll_seconds: float = option(30, "Longest time between two calls of squeue.", gt=0)


def load_site(cluster: Cluster) -> Site:
    shipped = files("mlipflow.sites") / f"{cluster.site}.toml"
    path = Path(str(shipped)) if re.fullmatch(r"\w+", cluster.site) and shipped.is_file() else Path(cluster.site)
    if not path.is_file():
        raise UserError(f"There is no site {cluster.site}. Give lumi, generic or the path of a TOML file.")
    given = {key: value for key, value in cluster.only(Cluster).items() if value is not None and key != "site"}
    site = validated(Site, read_toml(path) | given, f"The site {cluster.site}")
    if any("\n" in directive for directive in site.directives):
        raise UserError(f"A directive in {path} has a line break. Give each directive as its own entry.")
    if site.account_prefix and not site.account:
        raise UserError(f"The site {cluster.site} needs your project number. Pass --account.")
    if site.account and site.account.isdecimal():
        site.account = site.account_prefix + site.account
    return site
