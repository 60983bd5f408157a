"""A real Slurm, private to the test run."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest
from helpers import User, wait_for

SITE = """
partition = "small-g"
cores = 7
memory = "20GiB"
interface = "lo"
worker_interface = "lo"
poll_seconds = 1
prologue = ['echo "$SLURM_JOB_ID $SLURM_JOB_NAME $ROCR_VISIBLE_DEVICES $PREFECT_API_AUTH_STRING" >> {folder}/jobs.txt']
"""


@pytest.fixture(scope="session")
def slurm_conf():
    if not all(map(shutil.which, ("slurmctld", "slurmd", "munged", "sbatch"))) or os.geteuid():
        pytest.skip("a private Slurm needs root, and Debian's slurmctld, slurmd, slurm-client and munge")
    with tempfile.TemporaryDirectory(dir="/tmp") as name, socket.socket() as first, socket.socket() as second:
        ports = [str(s.bind(("127.0.0.1", 0)) or s.getsockname()[1]) for s in (first, second)]
        first.close(), second.close()
        try:
            subprocess.run(["bash", Path(__file__).with_name("slurm-up.sh"), name, *ports], check=True)
            yield f"{name}/slurm.conf"
        finally:
            for file in Path(name).glob("*.pid"):
                os.kill(int(file.read_text()), signal.SIGKILL)


class ClusterUser(User):
    def __init__(self, folder, conf):
        super().__init__(folder, SLURM_CONF=conf)
        self.site = folder / "site.toml"
        self.site.write_text(SITE.format(folder=folder))
        self.on_slurm = ["--runner", "slurm", "--site", self.site, "--accelerator", "cpu"]

    def slurm(self, *words):
        return subprocess.check_output(words, env=self.environment, text=True, cwd=self.folder)

    def queue(self):
        """The ids of unfinished jobs, with their names."""
        lines = self.slurm("squeue", "-h", "-t", "PENDING,RUNNING", "-o", "%i %j").splitlines()
        return dict(line.split() for line in lines)

    def started(self):
        """Id, name and GCD of each job that has run."""
        log = self.folder / "jobs.txt"
        return [line.split() for line in log.read_text().splitlines()] if log.exists() else []


@pytest.fixture
def user(tmp_path, slurm_conf):
    user = ClusterUser(tmp_path, slurm_conf)
    yield user
    user.slurm("scancel", "--user=root")
    wait_for(lambda: not user.slurm("squeue", "-h"))
