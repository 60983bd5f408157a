"""The fast TensorNet against stock MatGL in float64."""

import re
from pathlib import Path

import matgl
import numpy as np
import pytest
import torch
from ase import Atoms
from ase.build import bulk
from helpers import SHARED, as_frames, awkward_structures, demo_data, needs_shared, rattled, standin, stock_outputs
from hypothesis import given
from hypothesis import strategies as st
from matgl.apps.pes import Potential
from scipy.spatial.transform import Rotation
from torch.utils._python_dispatch import TorchDispatchMode

from mlipflow import demo, units
from mlipflow.errors import UserError
from mlipflow.models.io import build, load_model, save_model, wrap
from mlipflow.models.model import Model
from mlipflow.models.starts import with_radial_functions
from mlipflow.models.tensornet import network as fast
from mlipflow.models.tensornet.radial import Series
from mlipflow.training.batches import Examples
from mlipflow.training.case import Case
from mlipflow.training.objective import loss_and_errors
from mlipflow.training.recipes import Recipe

PBE = SHARED / "models/tensornet-matpes-pbe"
FOUNDATIONS = [demo.FOUNDATION, pytest.param(PBE, marks=needs_shared)]
ARCHITECTURES = [
    {"units": 8, "nblocks": 1, "rbf_type": "Gaussian", "num_rbf": 12},
    {"units": 12, "nblocks": 3, "rbf_type": "SphericalBessel", "equivariance_invariance_group": "SO(3)"},
    {"units": 8, "nblocks": 2, "rbf_type": "SphericalBessel", "use_smooth": True, "activation_type": "tanh"},
    {"units": 8, "nblocks": 0, "rbf_type": "Gaussian", "num_rbf": 40, "width": 30.0, "cutoff": 4.0},
    {"units": 8, "nblocks": 1, "rbf_type": "ExpNorm", "num_rbf": 8},
]


@pytest.fixture(scope="module")
def model():
    return load_model(demo.FOUNDATION, torch.float64)


def assert_agrees(folder):
    structures = list(awkward_structures().values())
    oracle, ours = matgl.load_model(folder).double(), load_model(folder)
    assert isinstance(ours.network, fast.FastTensorNet)
    for atoms in structures:
        energy, forces, stress = (value.detach().numpy() for value in stock_outputs(oracle, atoms))
        got = ours.predict(as_frames([atoms]))
        assert got.energy[0] == pytest.approx(energy, abs=1e-5 * len(atoms))
        assert got.forces == pytest.approx(forces, abs=1e-4)
        if atoms.pbc.all():
            assert got.stress[0] == pytest.approx(stress, abs=1e-3 * units.GPA)


@pytest.mark.parametrize("folder", FOUNDATIONS)
def test_float32_agrees_with_stock_before_and_after_training(folder, tmp_path):
    assert_agrees(folder)
    data = standin().take(np.arange(24)) if folder == PBE else demo_data(24)
    case = Case(data, None, Recipe(lr=1e-3, epochs=4, batch_size=6, radial_functions=10), seed=0)
    trained = case.start(load_model(folder), False, {})
    case.fit(trained)
    save_model(trained, tmp_path, np.empty(0, np.uint64))
    assert_agrees(tmp_path)


def gradients(potential, network, structures):
    def loss(energy, forces, stress):
        return energy.square().sum() + forces.square().sum() + (100 * stress).square().sum()

    ours = [p for p in network.stock.parameters() if p.requires_grad]
    theirs = [p for p in potential.model.parameters() if p.requires_grad]
    batch = network.pack([network.graph(frame) for frame in as_frames(structures)])
    fast_loss = loss(*network.train()(batch))
    stock_loss = sum(loss(*stock_outputs(potential.train(), atoms)) for atoms in structures)
    assert fast_loss.item() == pytest.approx(stock_loss.item(), rel=1e-5)
    return zip(torch.autograd.grad(fast_loss, ours), torch.autograd.grad(stock_loss, theirs), strict=True)


@pytest.mark.parametrize("arguments", ARCHITECTURES)
def test_any_architecture_has_stocks_outputs_and_parameter_gradients(arguments, monkeypatch):
    monkeypatch.setattr(fast, "CPU_BLOCK", 7)  # several blocks, as large cells have
    torch.manual_seed(0)
    stock = build("TensorNet", arguments | {"is_intensive": False}).double()
    crystals = [atoms for atoms in awkward_structures().values() if atoms.pbc.all()]
    for ours, theirs in gradients(Potential(stock, data_std=3.0).double(), wrap(stock, 3.0), crystals):
        assert ours.numpy() == pytest.approx(theirs.numpy(), abs=1e-6 * theirs.abs().max().item() + 1e-12)


@needs_shared
def test_float32_parameter_gradients_of_the_real_foundation():
    oracle = matgl.load_model(PBE).double()
    oracle.element_refs = None
    crystals = [rattled(bulk("LiF", "rocksalt", a=4.1, cubic=True) * (3, 2, 1)), awkward_structures()["compound"]]
    for ours, theirs in gradients(oracle, load_model(PBE).network, crystals):
        assert (ours - theirs).norm() < 1e-3 * theirs.norm()


@pytest.mark.parametrize("folder", FOUNDATIONS)
@pytest.mark.parametrize("distance", [0.05, 0.3, 0.71, 0.73, 1.41, 1.43])
def test_very_short_distances_are_right_in_relative_terms(folder, distance):
    atoms = Atoms("LiOF", [(0, 0, 0), (distance, 0, 0), (0.5, 1.9, 0.3)])
    energy, forces, _ = stock_outputs(matgl.load_model(folder).double(), atoms)
    got = load_model(folder).predict(as_frames([atoms]))
    assert got.energy[0] == pytest.approx(energy.item(), rel=1e-4, abs=1e-4)
    assert np.abs(got.forces - forces.detach().numpy()).max() < 1e-3 * forces.abs().max().item()


def test_a_batch_equals_its_structures_alone(model):
    frames = as_frames(awkward_structures().values())
    together, alone = model.predict(frames), [model.predict([frame]) for frame in frames]
    for k in range(3):
        np.testing.assert_allclose(together[k], np.concatenate([each[k] for each in alone]), atol=1e-8)


def test_a_lone_atom_has_a_finite_energy_and_no_force_or_stress(model):
    energy, forces, stress = model.predict(as_frames([Atoms("O")]))
    assert np.isfinite(energy).all() and not forces.any() and np.isnan(stress).all()


def test_open_directions_equal_vacuum(model):
    slab = awkward_structures()["slab"]
    opened = slab.copy()
    opened.pbc, opened.cell[2] = (True, True, False), 0
    first, second = (model.predict(as_frames([atoms])) for atoms in (slab, opened))
    assert first.forces == pytest.approx(second.forces, abs=1e-9)


@given(st.integers(0, 10_000))
def test_rotation_order_wrapping_and_supercells_change_nothing(model, seed):
    random = np.random.default_rng(seed)
    atoms = rattled(awkward_structures()["compound"], seed)
    turn, order = Rotation.random(random_state=seed).as_matrix(), random.permutation(len(atoms))
    moved = atoms[order]
    moved.positions += random.integers(-3, 4, (len(atoms), 3)) @ atoms.cell
    moved.positions, moved.cell = moved.positions @ turn.T, moved.cell.array @ turn.T
    before, after = model.predict(as_frames([atoms])), model.predict(as_frames([moved * (1, 2, 1)]))
    assert after.energy[0] == pytest.approx(2 * before.energy[0], abs=1e-8)
    assert after.forces[: len(atoms)] == pytest.approx(before.forces[order] @ turn.T, abs=1e-8)
    assert after.stress[0] == pytest.approx(turn @ before.stress[0] @ turn.T, abs=1e-9)


def test_more_radial_functions_keep_the_predictions(model):
    frames = as_frames(awkward_structures().values())
    wider = Model(with_radial_functions(model.network, 12), model.references)
    assert wider.network.stock.layers[0].linears_scalar[0].in_features == 12
    assert wider.predict(frames).forces == pytest.approx(model.predict(frames).forces, abs=1e-7)


def test_training_needs_neither_det_nor_prod_which_fail_on_lumi():
    used = set()

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            used.add(str(function))
            return function(*args, **kwargs or {})

    trained = load_model(Path(demo.FOUNDATION))
    with Recorder():
        Case(demo_data(4), demo_data(2), Recipe(lr=1e-4, epochs=1, batch_size=2), seed=0).fit(trained)
    assert any("embedding_bag" in name for name in used)
    assert not [name for name in used if re.search(r"prod|det\b", name)]


def test_a_step_stays_on_its_device_and_never_reads_a_value_back(monkeypatch):
    """torch's meta device has no values, so anything that would make a GPU's host wait fails on it."""
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor)
    monkeypatch.setattr(Series, "fitting", lambda _, *rest: Series.of_length(64, *rest))  # waits, every 50 steps
    model = load_model(Path(demo.FOUNDATION), device="meta")
    (part,) = Examples(demo_data(4), model).parts(np.arange(4))
    loss_and_errors(model.network.train(), part, Recipe(), True)[0].backward()
    assert model.network.stock.tensor_embedding.emb.weight.grad.is_meta


@pytest.mark.parametrize(
    ("atoms", "message"),
    [
        (Atoms("Pu"), "has Pu, which the model doesn't cover"),
        (Atoms("Li2"), "coincide"),
        (Atoms("Li", pbc=True), "no volume"),
        (Atoms("Li", cell=[0.1, 0.1, 0.1], pbc=True), "neighbours an atom"),
        (Atoms("Li", [(np.nan, 0, 0)]), "not finite"),
    ],
)
def test_impossible_structures_are_refused(model, atoms, message):
    with pytest.raises(UserError, match=message):
        model.predict(as_frames([atoms]))
