"""mlipflow's side of each measurement. run.py starts it."""

import json
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import measuring
import numpy as np
import torch
from measuring import now

from mlipflow import Calculator, demo
from mlipflow.data.collect import collect
from mlipflow.data.dataset import Dataset
from mlipflow.data.readers.labels import ReadOptions
from mlipflow.data.seen import Seen
from mlipflow.models.device import set_up_thread
from mlipflow.models.io import build, load_model, save_model, wrap
from mlipflow.models.model import Model
from mlipflow.models.starts import property_model
from mlipflow.targets import FORMATION_ENERGY, POTENTIAL
from mlipflow.training.recipes import RECIPES, Recipe, sized
from mlipflow.training.training import Training

REFERENCE = RECIPES["reference", POTENTIAL, "fine-tuned"]


def _epochs(model: Model, data: Dataset, recipe: Recipe, val: Dataset | None = None) -> dict[str, float]:
    ends: list[float] = []
    Training(data, val, recipe, 0).fit(model, report=lambda _, done: ends.append(now()) if done % 1 == 0 else None)
    return measuring.per_step(ends, -(-len(data) // recipe.batch_size)) if len(ends) > 1 else {}


def train(who: str, device: torch.device, folder: str, path: str, batch_size: int) -> dict[str, float]:
    data, recipe = collect([path], ReadOptions()).data, replace(REFERENCE, batch_size=batch_size, epochs=12)
    return _epochs(load_model(Path(folder), device=device), data, recipe)


def default_case(
    folder: str, path: str, batch_size: int, device: torch.device, **changes: Any
) -> tuple[Training, Model]:
    """Fine-tuning as a study does it, with a seventh as many structures to validate on."""
    data = collect([path], ReadOptions()).data
    recipe = sized(replace(RECIPES["default", POTENTIAL, "fine-tuned"], batch_size=batch_size, **changes), data)
    case = Training(data, data.take(np.arange(max(len(data) // 7, 1))), recipe, 0)
    return case, case.start(load_model(Path(folder), device=device), False, {})


def train_default(who: str, device: torch.device, folder: str, path: str, batch_size: int) -> dict[str, float]:
    case, model = default_case(folder, path, batch_size, device, epochs=16)
    return _epochs(model, case.train, case.recipe, case.val)


def narrow_model(who: str, device: torch.device, folder: str, path: str, out: str) -> dict[str, float]:
    """The foundation's shape with 32 channels, trained just enough to hold together in MD."""
    foundation, data = load_model(Path(folder)), collect([path], ReadOptions()).data
    case = Training(data, None, Recipe(lr=6e-3, epochs=15, batch_size=1), 0)
    torch.manual_seed(0)
    network = wrap(build("TensorNet", foundation.network.stock._init_args | {"units": 32})).to(device)
    case.fit(model := case.start(Model(network, foundation.references), False, {}))
    save_model(model, Path(out), Seen())
    return {}


def md(who: str, device: torch.device, folder: str, path: str) -> dict[str, float]:
    return measuring.md_step(Calculator(folder, "gpu" if device.type == "cuda" else "cpu"), path)


def eform(who: str, device: torch.device, name: str, path: str) -> dict[str, float]:
    data = collect([path], ReadOptions(target=FORMATION_ENERGY)).data
    model = property_model(name, data.rows["energy"] / data.natoms, torch.float32, device)
    return _epochs(model, data, replace(RECIPES["reference", FORMATION_ENERGY, "scratch"], epochs=6))


def read(who: str, device: torch.device, folder: str, path: str) -> dict[str, Any]:
    network, start = load_model(Path(folder)).network, now()
    edges = sum(len(network.graph(frame).edges.i) for frame in collect([path], ReadOptions()).data)
    return {"seconds": now() - start, "edges": edges}


def large_epoch(who: str, device: torch.device, path: str) -> dict[str, float]:
    """What grows with the data is the same for any width, so a narrow network shows it sooner."""
    data, model = collect([path], ReadOptions()).data, load_model(demo.FOUNDATION, device=device)
    stock = build(
        "TensorNet", model.network.stock._init_args | {"element_types": data.elements, "cutoff": 5.0, "units": 8}
    )
    start = now()
    _epochs(Model(wrap(stock).to(device), model.references), data, replace(REFERENCE, batch_size=64, epochs=1))
    return {"seconds": now() - start}


if __name__ == "__main__":
    if sys.argv[1] != "md":  # `Calculator` runs in the user's own process, not in a step's
        set_up_thread("cpu" if json.loads(sys.argv[2])[1] == "cpu" else "gpu")
    measuring.main(globals())
