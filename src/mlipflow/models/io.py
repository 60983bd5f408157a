"""Between model folders in MatGL's format and `Model`."""

import copy
from pathlib import Path
from typing import Any

import matgl
import matgl.models
import numpy as np
import torch
from matgl.apps.pes import Potential

from mlipflow.data.elements import NUMBERS, SYMBOLS
from mlipflow.data.seen import Seen
from mlipflow.errors import UserError
from mlipflow.files import read_json
from mlipflow.models import folder as folders
from mlipflow.models.m3gnet import FastM3gnet
from mlipflow.models.megnet import FastMegnet
from mlipflow.models.model import Model
from mlipflow.models.network import Network
from mlipflow.models.stock import RepulsiveNetwork, StockNetwork
from mlipflow.models.tensornet.network import FastTensorNet


def load_model(folder: Path, dtype: torch.dtype = torch.float32, device: torch.device | str = "cpu") -> Model:
    folders.check_folder(folder)
    try:
        model = _load(folder, dtype)
    except UserError:
        raise
    except Exception as error:
        reason = str(error).partition("\n")[0]
        raise UserError(f"MatGL {matgl.__version__} can't load {folder} ({reason}). Save or fetch it again.") from error
    model.network.to(device).eval()
    model.about = folders.about(folder)
    return model


def _load(folder: Path, dtype: torch.dtype) -> Model:
    # Not `matgl.load_model`: it would take Warp's weight layout where Warp is installed, and round float64 weights.
    described = read_json(folder / "model.json")
    arguments, state = (torch.load(folder / f, map_location="cpu", weights_only=True) for f in ("model.pt", "state.pt"))
    references = np.zeros(len(SYMBOLS))
    if described["@class"] != "Potential":
        stock = build(described["@class"], arguments, described.get("@model_version", 0))
        return Model(wrap(_filled(stock.to(dtype), state)), references)

    inner = arguments["model"]
    if arguments.get("calc_charge"):
        raise UserError(f"{folder} predicts charges, which mlipflow doesn't support. Use a potential without them.")
    stock = build(inner["@class"], inner["init_args"], inner.get("@model_version", 0))
    potential = _filled(Potential(**arguments | {"model": stock, "compile_model": False}).to(dtype), state)
    if (offsets := state.get("element_refs.property_offset")) is not None:
        references[_numbers(stock)] = offsets.double().numpy()[: len(stock.element_types)]
    scaling = float(potential.data_std), float(potential.data_mean)
    network = RepulsiveNetwork(stock, *scaling, potential.repuls) if potential.calc_repuls else wrap(stock, *scaling)
    return Model(network, references)


def build(name: str, arguments: dict[str, Any], version: float = np.inf) -> Any:
    """A stock MatGL model with random weights."""
    kind = getattr(matgl.models, name)
    if version < kind.__version__:
        raise UserError(
            f"The {name} weights are outdated (version {version}, where MatGL {matgl.__version__} has "
            f"{kind.__version__}), and may load and be wrong. Use a model saved with this MatGL."
        )
    return kind(**arguments | ({"use_warp": False} if name == "TensorNet" else {}))


def _filled(module: Any, state: dict[str, torch.Tensor]) -> Any:
    # With NVIDIA's Warp installed, MatGL saves TensorNet's three projections as one layer.
    for name in [name for name in state if ".distance_proj." in name]:
        for number, third in enumerate(state[name].chunk(3), 1):
            state[name.replace("distance_proj", f"distance_proj{number}")] = third
    missing = set(module.load_state_dict(state, strict=False).missing_keys) & dict(module.named_parameters()).keys()
    if missing:
        raise ValueError(f"it lacks weights such as {min(missing)}")
    return module


def wrap(stock: Any, scale: float = 1.0, shift: float = 0.0) -> Network:
    """The fastest way to evaluate a stock model."""
    if type(stock) is matgl.models.TensorNet and not stock.is_intensive:
        return FastTensorNet(stock, scale, shift)
    if type(stock) is matgl.models.MEGNet and FastMegnet.covers(stock):
        return FastMegnet(stock, scale, shift)
    if type(stock) is matgl.models.M3GNet and FastM3gnet.covers(stock):
        return FastM3gnet(stock, scale, shift)
    return StockNetwork(stock, scale, shift)


def save_model(model: Model, folder: Path, seen: Seen) -> None:
    """The weights with mlipflow's notes."""
    save_weights(model, folder)
    folders.write_notes(folder, model.about, seen)


def save_weights(model: Model, folder: Path) -> None:
    """Write a folder that `matgl.load_model` opens without mlipflow."""
    network = model.network
    stock = build(type(network.stock).__name__, network.stock._init_args).to(network.dtype)
    stock.load_state_dict(network.stock.state_dict())
    if network.per_atom:
        _fold_scaling(stock, network.scale, network.shift)
        stock.save(folder)
    else:
        potential = Potential(
            model=stock,
            data_mean=torch.tensor(network.shift, dtype=torch.float32),
            data_std=torch.tensor(network.scale, dtype=torch.float32),
            element_refs=torch.from_numpy(model.references[_numbers(stock)]),
            calc_repuls=isinstance(network, RepulsiveNetwork),
        )
        if isinstance(network, RepulsiveNetwork):
            potential.repuls = copy.deepcopy(network.repulsion).cpu()
        potential.save(folder)


def _fold_scaling(stock: Any, scale: float, shift: float) -> None:
    # MatGL 4.1 can't reload the TransformedTargetModel that would otherwise carry the scaling.
    last = (stock.output_proj if isinstance(stock, matgl.models.MEGNet) else stock.final_layer).last_linear
    with torch.no_grad():
        last.weight.mul_(scale)
        last.bias.mul_(scale).add_(shift)


def _numbers(stock: Any) -> list[int]:
    return [NUMBERS[element] for element in stock.element_types]
