"""Models that go through MatGL's forward pass, the fast MEGNet and M3GNet, and model folders."""

import json
import shutil
from contextlib import nullcontext

import matgl
import numpy as np
import pytest
import torch
from ase.build import bulk
from helpers import SHARED, as_frames, awkward_structures, demo_data, needs_shared, rattled, stock_outputs
from matgl.apps.pes import Potential
from pymatgen.io.ase import AseAtomsAdaptor

from mlipflow import demo
from mlipflow.data.seen import Seen
from mlipflow.errors import UserError
from mlipflow.families import family_of
from mlipflow.models.device import Hardware
from mlipflow.models.io import build, load_model, save_model, wrap
from mlipflow.models.m3gnet import FastM3gnet
from mlipflow.models.starts import property_model
from mlipflow.models.stock import StockNetwork
from mlipflow.training.recipes import Recipe
from mlipflow.training.training import Training

NOTHING = Seen()
POTENTIALS = {
    "M3GNet": {"is_intensive": False, "units": 8, "dim_node_embedding": 8, "dim_edge_embedding": 8, "nblocks": 1},
    "CHGNet": {"cutoff": 4.0, "num_blocks": 2, "dim_atom_embedding": 8, "dim_bond_embedding": 8},
    "SO3Net": {"is_intensive": False, "units": 8, "dim_node_embedding": 8, "nblocks": 1, "lmax": 1},
}


def saved_potential(name, folder, **options):
    torch.manual_seed(0)
    stock = build(name, POTENTIALS[name])
    references = torch.linspace(-3, -1, len(stock.element_types))
    Potential(stock, data_mean=0.3, data_std=2.0, element_refs=references, **options).save(folder)
    return folder


@pytest.mark.parametrize("name", POTENTIALS)
def test_other_potentials_train_and_agree_with_stock(name, tmp_path):
    case = Training(demo_data(4), None, Recipe(lr=1e-3, epochs=2, batch_size=2, optimizer="adam"), seed=0)
    model = case.start(load_model(saved_potential(name, tmp_path / "start")), False, {})
    assert not case.fit(model).stopped
    save_model(model, tmp_path / "end", NOTHING)
    crystals = [atoms for key, atoms in awkward_structures().items() if key in ("compound", "skewed", "one atom")]
    got = load_model(tmp_path / "end").predict(as_frames(crystals))
    expected = [stock_outputs(matgl.load_model(tmp_path / "end"), atoms) for atoms in crystals]
    assert got.energy == pytest.approx([energy.item() for energy, _, _ in expected], abs=1e-4)
    assert got.forces == pytest.approx(torch.cat([forces for _, forces, _ in expected]).detach().numpy(), abs=1e-4)
    assert got.stress == pytest.approx(torch.stack([stress for _, _, stress in expected]).detach().numpy(), abs=1e-5)


@pytest.mark.parametrize("name", POTENTIALS)
def test_other_potentials_take_molecules_and_lone_atoms(name, tmp_path):
    model = load_model(saved_potential(name, tmp_path))
    for atoms in (atoms for atoms in awkward_structures().values() if not atoms.pbc.any()):
        energy, forces, _ = model.predict(as_frames([atoms]))
        assert np.isfinite(energy).all() and np.isfinite(forces).all()


def test_a_repulsion_term_is_kept(tmp_path):
    atoms = bulk("LiF", "rocksalt", a=3.0)
    plain = load_model(saved_potential("M3GNet", tmp_path / "plain")).predict(as_frames([atoms])).energy
    save_model(load_model(saved_potential("M3GNet", tmp_path / "zbl", calc_repuls=True)), tmp_path / "again", NOTHING)
    repelled = load_model(tmp_path / "again")
    assert repelled.predict(as_frames([atoms])).energy > plain + 0.1
    assert isinstance(matgl.load_model(tmp_path / "again").repuls, type(repelled.network.repulsion))


def test_float64_takes_over_where_the_device_fails_in_float32(tmp_path, monkeypatch):
    def prod(tensor, *args, **kwargs):
        if tensor.dtype == torch.float32:
            raise RuntimeError("HIP error 209")
        return tensor.prod(*args, **kwargs)

    folder = saved_potential("SO3Net", tmp_path)
    monkeypatch.setattr(torch, "prod", prod)
    family = family_of(folder, Hardware(torch.device("cpu"), 32))
    assert family.runtime(family.open(folder)).float_bits == 64 and matgl.float_th == torch.float32


@pytest.mark.parametrize("architecture", ["megnet", "m3gnet"])
def test_property_models_carry_their_scaling_and_agree_with_stock(architecture, tmp_path):
    torch.manual_seed(0)
    model = property_model(architecture, np.array([-40.0, 20.0]), torch.float32, torch.device("cpu"))
    symmetric = bulk("OLi2", "fluorite", a=4.6, cubic=True)
    doped = symmetric * (2, 1, 1)
    doped.symbols[1] = "Na"
    turned = symmetric[::-1] * (1, 1, 2)
    turned.rotate(40, (1, 2, 3), rotate_cell=True)
    crystals = [symmetric, turned, doped, rattled(doped), bulk("Cs", "bcc", a=6.1)]
    before = model.predict(as_frames(crystals)).energy / [len(atoms) for atoms in crystals]
    save_model(model, tmp_path, NOTHING)
    stock = matgl.load_model(tmp_path)
    for atoms, ours in list(zip(crystals, before, strict=True))[:-1]:
        assert float(stock.predict_structure(AseAtomsAdaptor.get_structure(atoms))) == pytest.approx(ours, abs=2e-5)
    assert before[0] == pytest.approx(before[1], abs=2e-5) and np.isfinite(before[-1])
    assert len(set(before.round(6))) >= 3


def test_megnet_merges_equivalent_atoms_and_keeps_stocks_gradients():
    torch.manual_seed(0)
    network = property_model("megnet", np.array([-1.0, 1.0]), torch.float64, torch.device("cpu")).network
    atoms = bulk("OLi2", "fluorite", a=4.6, cubic=True)
    graph = network.graph(*as_frames([atoms]))
    assert len(graph.types) == 2
    weights = [p for p in network.stock.parameters() if p.requires_grad]
    ours = torch.autograd.grad(network(network.pack([graph]), False).energy[0] / len(atoms), weights)
    matgl.set_default_dtype("float", 64)
    try:
        network.stock.predict_structure(AseAtomsAdaptor.get_structure(atoms))
    finally:
        matgl.set_default_dtype("float", 32)
    for got, expected in zip(ours, torch.autograd.grad(network.stock.feature_dict["final"], weights), strict=True):
        assert got.numpy() == pytest.approx(expected.numpy(), abs=1e-9)


@pytest.mark.parametrize(
    "arguments",
    [
        {"is_intensive": False, "use_smooth": True, "nblocks": 2},
        {"readout_type": "set2set", "max_l": 2, "max_n": 4, "cutoff": 4.0},
        {"readout_type": "weighted_atom", "max_l": 1, "activation_type": "tanh"},
        {"readout_type": "reduce_atom", "threebody_cutoff": 5.0},
    ],
)
def test_the_fast_m3gnet_has_the_outputs_and_gradients_of_matgls_forward_pass(arguments):
    torch.manual_seed(0)
    sizes = {"units": 16, "dim_node_embedding": 16, "dim_edge_embedding": 8, "nblocks": 1}
    stock = build("M3GNet", sizes | arguments).double()
    for three_body in stock.three_body_interactions:  # as it starts, it hardly counts
        three_body.update_network_bond.layers[0].weight.data *= 30

    def results(network):
        batch = network.pack([network.graph(frame) for frame in as_frames(awkward_structures().values())])
        outputs = [each for each in network.train()(batch, not network.per_atom) if each is not None]
        loss = sum(each.square().sum() for each in outputs)
        return [*outputs, *torch.autograd.grad(loss, list(stock.parameters()), materialize_grads=True)]

    fast = wrap(stock)
    assert isinstance(fast, FastM3gnet) and str(fast.acceleration) == "numba"
    for got, expected in zip(results(fast), results(StockNetwork(stock)), strict=True):
        assert (got - expected).norm() <= 1e-6 * expected.norm() + 1e-12


def test_outdated_weights_are_refused(tmp_path):
    shutil.copytree(demo.FOUNDATION, tmp_path, dirs_exist_ok=True)
    described = json.loads((tmp_path / "model.json").read_text())
    described["kwargs"]["model"]["@model_version"] = 1
    (tmp_path / "model.json").write_text(json.dumps(described))
    with pytest.raises(UserError, match=r"outdated.*direction of edges"):
        load_model(tmp_path)


@needs_shared
def test_the_real_outdated_weights_are_refused_and_the_converted_ones_are_right():
    for name in ("tensornet", "m3gnet"):
        with pytest.raises(UserError, match="outdated"):
            load_model(SHARED / f"models/{name}-outdated")
    energy = load_model(SHARED / "models/tensornet-matpes-pbe").predict(as_frames([bulk("LiF", "rocksalt", a=4.07)]))[0]
    assert energy / 2 == pytest.approx(-4.785, abs=1e-3)


def test_a_damaged_folder_gets_a_message(tmp_path):
    shutil.copytree(demo.FOUNDATION, tmp_path, dirs_exist_ok=True)
    (tmp_path / "state.pt").write_bytes(b"cut")
    with pytest.raises(UserError, match="can't load"):
        load_model(tmp_path)


@pytest.mark.parametrize("name", ["state.pt", "model.pt", "fingerprints.npy", "mlipflow.json"])
@pytest.mark.parametrize("saved_by", ["mlipflow", "MatGL"])
def test_a_folder_with_a_few_bytes_zeroed_is_refused(name, saved_by, tmp_path):
    if saved_by == "mlipflow" or name.startswith(("fingerprints", "mlipflow")):
        save_model(load_model(demo.FOUNDATION), tmp_path, Seen(np.arange(1, 100, dtype=np.uint64)))
    else:
        shutil.copytree(demo.FOUNDATION, tmp_path, dirs_exist_ok=True)
    content = bytearray((tmp_path / name).read_bytes())
    start = len(content) // 2 if name != "model.pt" else 200
    content[start : start + 100] = bytes(100)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match="damaged"):
        load_model(tmp_path)


def test_weights_in_the_layout_that_warp_gives_them_load(tmp_path):
    """As `matgl.layers._embedding_warp` joins them."""
    shutil.copytree(demo.FOUNDATION, tmp_path, dirs_exist_ok=True)
    state, stem = torch.load(tmp_path / "state.pt"), "model.tensor_embedding.distance_proj"
    for kind in ("weight", "bias"):
        state[f"{stem}.{kind}"] = torch.cat([state.pop(f"{stem}{number}.{kind}") for number in (1, 2, 3)])
    torch.save(state, tmp_path / "state.pt")
    joined, apart = (load_model(folder).predict(demo_data(3)).forces for folder in (tmp_path, demo.FOUNDATION))
    np.testing.assert_array_equal(joined, apart)


@pytest.mark.parametrize(
    ("potential", "network", "has_charge_setting", "refused"),
    [
        ("pes", "_m3gnet", False, True),  # MatGL 1
        ("_pes_dgl", "_m3gnet", True, True),  # 2
        ("_pes_pyg", "_m3gnet_pyg", True, False),  # 3
        ("_pes_dgl", "_m3gnet_dgl", True, False),
        ("pes", "_m3gnet", True, False),  # 4
    ],
)
def test_m3gnet_potentials_from_before_matgl_3_are_refused(potential, network, has_charge_setting, refused, tmp_path):
    described = json.loads((saved_potential("M3GNet", tmp_path) / "model.json").read_text())
    described["@module"], described["kwargs"]["model"]["@module"] = f"matgl.apps.{potential}", f"matgl.models.{network}"
    if not has_charge_setting:
        del described["kwargs"]["calc_charge"]
    (tmp_path / "model.json").write_text(json.dumps(described))
    with pytest.raises(UserError, match="outdated M3GNet") if refused else nullcontext():
        assert load_model(tmp_path).network.cutoff == 5


def test_a_potential_saved_with_numpy_references_loads(tmp_path):
    stock = build("M3GNet", POTENTIALS["M3GNet"])
    Potential(stock, element_refs=np.linspace(-3, -1, len(stock.element_types))).save(tmp_path)
    assert load_model(tmp_path).references[1] == pytest.approx(-3)


def test_a_saved_model_never_asks_for_warp(tmp_path):
    save_model(load_model(demo.FOUNDATION), tmp_path, NOTHING)
    assert torch.load(tmp_path / "model.pt")["model"]["init_args"]["use_warp"] is False
