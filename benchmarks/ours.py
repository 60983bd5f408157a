"""mlipflow's side of each measurement. run.py starts it."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import measuring
import torch
from measuring import now
from torch.utils.flop_counter import FlopCounterMode

from mlipflow import Calculator, demo
from mlipflow.data.collect import collect
from mlipflow.data.dataset import Dataset
from mlipflow.data.readers.labels import Wanted
from mlipflow.models import matmul
from mlipflow.models.io import build, load_model, wrap
from mlipflow.models.model import Model
from mlipflow.models.starts import property_model
from mlipflow.steps.runtime import Runtime
from mlipflow.training.case import Case
from mlipflow.training.recipes import RECIPES, Recipe

REFERENCE = RECIPES["reference", False, "fine-tuned"]


def _epochs(model: Model, data: Dataset, recipe: Recipe) -> dict[str, float]:
    ends: list[float] = []
    Case(data, None, recipe, 0).fit(model, report=lambda _, done: ends.append(now()) if done % 1 == 0 else None)
    return measuring.per_step(ends, -(-len(data) // recipe.batch_size)) if len(ends) > 1 else {}


def train(who: str, device: torch.device, folder: str, path: str, batch_size: int) -> dict[str, float]:
    data, recipe = collect([path], Wanted()).data, replace(REFERENCE, batch_size=batch_size, epochs=12)
    return _epochs(load_model(Path(folder), device=device), data, recipe)


def limit(who: str, device: torch.device, folder: str, path: str, batch_size: int) -> dict[str, float]:
    """How long a step's matrix products would take at this machine's best rate."""
    square = torch.rand(1024, 1024, device=device)
    rate = 2 * 1024**3 / measuring.repeated(lambda: matmul.matmul(square, square))
    matmul.ONEDNN = False  # the counter knows only torch's own products
    torch.set_num_threads(1)  # and sees only its own thread
    data = collect([path], Wanted()).data
    with FlopCounterMode(display=False) as counter:
        _epochs(load_model(Path(folder), device=device), data, replace(REFERENCE, batch_size=batch_size, epochs=1))
    flop = counter.get_total_flops() / -(-len(data) // batch_size)
    return {"seconds": flop / rate, "GFLOP": flop / 1e9, "GFLOP/s": rate / 1e9}


def md(who: str, device: torch.device, folder: str, path: str) -> dict[str, float]:
    return measuring.md_step(Calculator(folder, "gpu" if device.type == "cuda" else "cpu"), path)


def eform(who: str, device: torch.device, name: str, path: str) -> dict[str, float]:
    data = collect([path], Wanted(labels="formation")).data
    model = property_model(name, data.rows["energy"] / data.natoms, torch.float32, device)
    return _epochs(model, data, replace(RECIPES["reference", True, "scratch"], epochs=4))


def read(who: str, device: torch.device, folder: str, path: str) -> dict[str, Any]:
    network, start = load_model(Path(folder)).network, now()
    edges = sum(len(network.graph(frame).edges.i) for frame in collect([path], Wanted()).data)
    return {"seconds": now() - start, "edges": edges}


def large_epoch(who: str, device: torch.device, path: str) -> dict[str, float]:
    """What grows with the data is the same for any width, so a narrow network shows it sooner."""
    data, model = collect([path], Wanted()).data, load_model(demo.FOUNDATION, device=device)
    stock = build(
        "TensorNet", model.network.stock._init_args | {"element_types": data.elements, "cutoff": 5.0, "units": 8}
    )
    start = now()
    _epochs(Model(wrap(stock).to(device), model.references), data, replace(REFERENCE, batch_size=64, epochs=1))
    return {"seconds": now() - start}


if __name__ == "__main__":
    if sys.argv[1] != "md":  # `Calculator` runs in the user's own process, not in a step's
        Runtime.start("cpu", 32)
    measuring.main(globals())
