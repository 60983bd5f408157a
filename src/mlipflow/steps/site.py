"""The step behind `mlipflow check-site`: can a job see the shared folder, and compute right and fast on its device?"""

import socket
import time
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from mlipflow import demo
from mlipflow.data.dataset import Dataset
from mlipflow.records import Record
from mlipflow.steps.context import Context, Device
from mlipflow.steps.step import Step
from mlipflow.study import Selection
from mlipflow.training.recipes import Recipe
from mlipflow.training.record import Runtime

if TYPE_CHECKING:
    from mlipflow.models.model import Model


class SiteFindings(Record):
    node: str
    precision: dict[int, str]  # by bits: "works", or what went wrong in training
    unseen: list[str]  # paths
    runtime: Runtime | None  # the rest is of float32, if that works
    step_ms: float | None
    plain_step_ms: float | None


class TrySite(Step[SiteFindings]):
    kind, result_type = "site", SiteFindings

    paths: list[str]
    device: Device
    occasion: str  # never the same twice, so that it is never cached

    def run(self, folder: Path, context: Context) -> SiteFindings:
        from mlipflow.data.collect import collect
        from mlipflow.data.readers.labels import ReadOptions
        from mlipflow.kernels.replay import Acceleration
        from mlipflow.models.device import DTYPES
        from mlipflow.models.io import load_model

        family = context.family(None, self.device)
        data = collect([str(demo.DATA)], ReadOptions(), Selection(limit=8)).data
        exact, precision = load_model(demo.FOUNDATION, DTYPES[64]).predict(data).forces, {}
        for bits, dtype in DTYPES.items():
            try:
                precision[bits] = _verdict(load_model(demo.FOUNDATION, dtype, family.hardware.device), data, exact)
            except RuntimeError as failure:
                precision[bits] = f"fails: {failure}"
        step_ms = plain_step_ms = runtime = None
        if precision[32] == "works":
            fast, plain = (load_model(demo.FOUNDATION, device=family.hardware.device) for _ in range(2))
            plain.network.use(Acceleration())
            step_ms, plain_step_ms, runtime = _step_ms(fast, data), _step_ms(plain, data), family.runtime(fast)
        return SiteFindings(
            node=socket.gethostname(),
            precision=precision,
            unseen=[path for path in self.paths if not Path(path).exists()],
            runtime=runtime,
            step_ms=step_ms,
            plain_step_ms=plain_step_ms,
        )


def _verdict(model: "Model", data: Dataset, exact_forces: np.ndarray) -> str:
    from mlipflow.training.training import Training

    error = np.abs(model.predict(data).forces - exact_forces).max()
    stopped = Training(data, data, Recipe(lr=1e-4, epochs=1, batch_size=4), seed=0).fit(model).stopped
    return stopped or ("works" if error < 1e-3 else f"forces are off by {error:.1g} eV/Å")


def _step_ms(model: "Model", data: Dataset) -> float:
    """A step of the default recipe, once kernels are compiled and graphs captured."""
    from mlipflow.training.training import Training

    ends: list[float] = []
    training = Training(data, None, Recipe(lr=1e-4, epochs=40, batch_size=len(data)), seed=0)
    training.fit(model, report=lambda *_: ends.append(time.perf_counter()))
    return 1e3 * float(np.median(np.diff(ends)))
