"""The step behind `mlipflow check-site`: can a job see the shared folder, and compute right on its device?"""

import socket
from pathlib import Path
from typing import Any

import numpy as np

from mlipflow import demo
from mlipflow.data.collect import collect
from mlipflow.data.readers.labels import Wanted
from mlipflow.models.device import DTYPES
from mlipflow.models.io import load_model
from mlipflow.steps.protocol import finish
from mlipflow.steps.runtime import Runtime
from mlipflow.study import Selection
from mlipflow.training.case import Case
from mlipflow.training.recipes import Recipe


def run(folder: Path, spec: dict[str, Any]) -> None:
    runtime = Runtime.start(spec["accelerator"], 32)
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
    finish(folder, runtime.record() | {"node": socket.gethostname(), "precision": precision, "unseen": unseen})
