"""Trying a Slurm site before a study is sent there."""

import shutil
import uuid

from filelock import FileLock

from mlipflow.steps.chains import Order, SiteCheck
from mlipflow.steps.context import Device
from mlipflow.steps.protocol import lock_file
from mlipflow.steps.site import SiteFindings, TrySite
from mlipflow.study import BaseStudy
from mlipflow.tasks.cluster import cluster_for, import_dask
from mlipflow.tasks.keys import cache_for
from mlipflow.tasks.site import load_site
from mlipflow.tasks.slurm import SlurmRunner


def job_script(study: BaseStudy) -> str:
    site = load_site(study)
    import_dask()
    with cluster_for(site, "train", site.cases_per_gpu) as cluster:
        return cluster.job_script()


def check_site(study: BaseStudy) -> SiteFindings:
    """Run one short job, and return what it found."""
    site = load_site(study).model_copy(update={"walltime": study.walltime or "00:10:00", "max_resumes": 0})
    paths = [name for name in (*study.data, study.foundation) if name.startswith("/") and "*" not in name]
    device = Device(accelerator=study.accelerator, float_bits=32)
    chain = SiteCheck(step=TrySite(paths=paths, device=device, occasion=uuid.uuid4().hex))
    runner = SlurmRunner(site)
    runner.plan(1, 1)
    order = Order(chain=chain, cache=cache_for(runner.environment), label="site check")
    with FileLock(lock_file(order.folder, "driver")), runner.progress.bars, runner.progress.of(order) as shown:
        runner.run(order, shown)
    found = chain.run(order.look_up)
    for folder in (order.folder, order.cache.folder(chain.step)):
        shutil.rmtree(folder)
    return found
