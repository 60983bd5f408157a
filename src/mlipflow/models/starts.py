"""The models that training starts from."""

import numpy as np
import torch
from ase.data import covalent_radii

from mlipflow.data.elements import NUMBERS, SYMBOLS
from mlipflow.models.io import build, wrap
from mlipflow.models.model import Model
from mlipflow.models.network import Network
from mlipflow.models.periodic import places
from mlipflow.models.stock import RepulsiveNetwork
from mlipflow.models.tensornet.network import FastTensorNet

# MatGL's tutorial models. These arguments give 100 Gaussians on 0 to 5 Å; a `bond_expansion` couldn't be reloaded.
PROPERTY_MODELS = {
    "megnet": (
        "MEGNet",
        {
            "dim_node_embedding": 16,
            "dim_edge_embedding": 100,
            "gauss_width": 0.5,
            "nblocks": 3,
            "hidden_layer_sizes_input": (64, 32),
            "hidden_layer_sizes_conv": (64, 64, 32),
            "hidden_layer_sizes_output": (32, 16),
            "activation_type": "softplus2",
        },
    ),
    "m3gnet": ("M3GNet", {"is_intensive": True, "readout_type": "set2set", "threebody_cutoff": 4.0}),
}


def property_model(architecture: str, targets: np.ndarray, dtype: torch.dtype, device: torch.device) -> Model:
    """A random MEGNet or M3GNet whose output is standardised on `targets`."""
    name, arguments = PROPERTY_MODELS[architecture]
    stock = build(name, {**arguments, "cutoff": 4.0, "element_types": SYMBOLS[1:104]}).to(dtype)
    return Model(wrap(stock, float(targets.std()) or 1.0, float(targets.mean())).to(device), np.zeros(len(SYMBOLS)))


def with_random_weights(network: Network) -> Network:
    """The same architecture, elements, cutoff and scaling."""
    return _rebuilt(network, {})


def start_elements_alike(network: Network) -> None:
    """Make random element embeddings smooth across the periodic table, so that rare elements learn from others."""
    numbers = [NUMBERS[element] for element in network.elements]
    points = np.column_stack([places()[numbers] / [8, 4, 32], covalent_radii[numbers] / 0.7])
    covariance = np.exp(-((points[:, None] - points) ** 2).sum(2) / 2) + 0.005 * np.eye(len(numbers))
    mixing = torch.from_numpy(np.linalg.cholesky(covariance))
    for module in network.modules():
        if isinstance(module, torch.nn.Embedding) and module.num_embeddings == len(numbers):
            module.weight.data = mixing.to(module.weight) @ module.weight.data


def with_radial_functions(network: Network, count: int) -> Network:
    """The same function from more smooth Bessel functions, whose weights start at 0. Other models stay as they are."""
    arguments = network.stock._init_args
    smooth = (
        isinstance(network, FastTensorNet) and arguments["rbf_type"] == "SphericalBessel" and arguments["use_smooth"]
    )
    if not smooth or arguments["max_n"] >= count:
        return network
    wider = _rebuilt(network, {"max_n": count})
    old = network.stock.state_dict()
    for name, new in wider.stock.state_dict().items():
        new.zero_()[tuple(map(slice, old[name].shape))] = old[name]
    return wider


def _rebuilt(network: Network, changes: dict[str, int]) -> Network:
    stock = build(type(network.stock).__name__, network.stock._init_args | changes).to(network.dtype)
    if isinstance(network, RepulsiveNetwork):
        return RepulsiveNetwork(stock, network.scale, network.shift, network.repulsion).to(network.device)
    return wrap(stock, network.scale, network.shift).to(network.device)
