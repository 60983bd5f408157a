"""The step behind `mlipflow check-site`: can a job see the shared folder, and compute right on its device?"""

import socket
import time
from pathlib import Path
from typing import Any

import numpy as np

from mlipflow import demo
from mlipflow.data.collect import collect
from mlipflow.data.dataset import Dataset
from mlipflow.data.readers.labels import Wanted
from mlipflow.kernels.replay import Acceleration
from mlipflow.models.device import DTYPES
from mlipflow.models.io import load_model
from mlipflow.models.model import Model
from mlipflow.steps.protocol import finish
from mlipflow.steps.runtime import Runtime
from mlipflow.study import Selection
from mlipflow.training.case import Case
from mlipflow.training.recipes import Recipe


def run(folder: Path, spec: dict[str, Any]) -> None:
    runtime = Runtime.start(spec["accelerator"], 32, spec["threads"])
    data = collect([str(demo.DATA)], Wanted(), Selection(limit=8)).data
    exact = load_model(demo.FOUNDATION, DTYPES[64]).predict(data).forces
    precision = {}
    for bits, dtype in DTYPES.items():
        try:
            model = load_model(demo.FOUNDATION, dtype, runtime.device)
            error = np.abs(model.predict(data).forces - exact).max()
            stopped = Case(data, data, Recipe(lr=1e-4, epochs=1, batch_size=4), seed=0).fit(model).stopped
            precision[f"float{bits}"] = stopped or ("works" if error < 1e-3 else f"forces are off by {error:.1g} eV/Å")
        except RuntimeError as failure:
            precision[f"float{bits}"] = f"fails: {failure}"
    unseen = [path for path in spec["paths"] if not Path(path).exists()]
    found = {"node": socket.gethostname(), "precision": precision, "unseen": unseen}
    if precision["float32"] != "works":
        return finish(folder, runtime.record() | found)
    fast, plain = (load_model(demo.FOUNDATION, device=runtime.device) for _ in range(2))
    plain.network.use(Acceleration())
    speeds = {"step_ms": _step_ms(fast, data), "plain_step_ms": _step_ms(plain, data)}
    return finish(folder, runtime.record(fast) | found | speeds)


def _step_ms(model: Model, data: Dataset) -> float:
    """A step of the default recipe, once kernels are compiled and graphs captured."""
    ends: list[float] = []
    case = Case(data, None, Recipe(lr=1e-4, epochs=40, batch_size=len(data)), seed=0)
    case.fit(model, report=lambda *_: ends.append(time.perf_counter()))
    return 1e3 * float(np.median(np.diff(ends)))
