"""Trying a Slurm site before a study is sent there."""

import shutil
import uuid
from typing import Any

from filelock import FileLock

from mlipflow.steps.protocol import Step, lock_file
from mlipflow.study import BaseStudy
from mlipflow.tasks.cluster import cluster_for, import_dask
from mlipflow.tasks.site import load_site
from mlipflow.tasks.slurm import SlurmRunner


def job_script(study: BaseStudy) -> str:
    site = load_site(study)
    import_dask()
    with cluster_for(site, "train", site.cases_per_gpu) as cluster:
        return cluster.job_script()


def check_site(study: BaseStudy) -> dict[str, Any]:
    """Run one short job, and return what it found."""
    site = load_site(study).model_copy(update={"walltime": study.walltime or "00:10:00", "max_resumes": 0})
    paths = [name for name in (*study.data, study.foundation) if name.startswith("/") and "*" not in name]
    step = Step("check", "site check", uuid.uuid4().hex, {"accelerator": study.accelerator, "paths": paths})
    runner = SlurmRunner(site)
    runner.plan(1, 1)
    with FileLock(lock_file(step.folder, "driver")), runner.progress.bars, runner.progress.of(step) as shown:
        step.folder.mkdir()
        result = runner.run(step, shown)
    shutil.rmtree(step.folder)
    return result
