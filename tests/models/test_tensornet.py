"""The fast TensorNet against stock MatGL in float64."""

import copy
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
from mlipflow.data.seen import Seen
from mlipflow.errors import UserError
from mlipflow.kernels.replay import Acceleration
from mlipflow.models.io import build, load_model, save_model, wrap
from mlipflow.models.model import Model
from mlipflow.models.starts import with_radial_functions
from mlipflow.models.tensornet import network as fast
from mlipflow.training.recipes import Recipe
from mlipflow.training.training import Training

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


def each_path(folder):
    """The model as in training, as in MD, and in plain PyTorch."""
    training, frozen, plain = (load_model(folder) for _ in range(3))
    frozen.network.freeze()
    plain.network.use(Acceleration())
    names = [str(model.network.acceleration) for model in (training, frozen, plain)]
    assert names == ["numba", "numba, with replayed graphs", "plain PyTorch"]
    return training, frozen, plain


def assert_agrees(folder):
    structures = list(awkward_structures().values())
    oracle, paths = matgl.load_model(folder).double(), each_path(folder)
    assert isinstance(paths[0].network, fast.FastTensorNet)
    for atoms in structures:
        energy, forces, stress = (value.detach().numpy() for value in stock_outputs(oracle, atoms))
        for got in (ours.predict(as_frames([atoms])) for ours in paths for _ in range(3)):  # the third is replayed
            assert got.energy[0] == pytest.approx(energy, abs=1e-5 * len(atoms))
            assert got.forces == pytest.approx(forces, abs=1e-4)
            if atoms.pbc.all():
                assert got.stress[0] == pytest.approx(stress, abs=1e-3 * units.GPA)


@pytest.mark.parametrize("folder", FOUNDATIONS)
def test_float32_agrees_with_stock_before_and_after_training(folder, tmp_path):
    assert_agrees(folder)
    data = standin().take(np.arange(24)) if folder == PBE else demo_data(24)
    case = Training(data, None, Recipe(lr=1e-3, epochs=4, batch_size=6, radial_functions=10), seed=0)
    trained = case.start(load_model(folder), False, {})
    case.fit(trained)
    save_model(trained, tmp_path, Seen())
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
def test_any_architecture_has_stocks_outputs_and_parameter_gradients(arguments):
    torch.manual_seed(0)
    stock = build("TensorNet", arguments | {"is_intensive": False}).double()
    crystals = [atoms for atoms in awkward_structures().values() if atoms.pbc.all()]
    network, oracle = wrap(stock, 3.0), Potential(stock, data_std=3.0).double()
    assert str(network.acceleration) == "numba"
    for acceleration in (network.acceleration, Acceleration()):
        network.use(acceleration)
        for ours, theirs in gradients(oracle, network, crystals):
            assert ours.numpy() == pytest.approx(theirs.numpy(), abs=1e-6 * theirs.abs().max().item() + 1e-12)

    expected = Model(network, np.zeros(119)).predict(as_frames(crystals))
    network.freeze()
    for got, wanted in zip(Model(network, np.zeros(119)).predict(as_frames(crystals)), expected, strict=True):
        assert got == pytest.approx(wanted, abs=1e-7 * np.abs(wanted).max())


def test_float32_parameter_gradients_of_a_wide_network():
    """Wide enough for our own matrix products, in all their layouts."""
    torch.manual_seed(0)
    stock = build("TensorNet", {"units": 64, "nblocks": 1, "is_intensive": False, "element_types": ("Li", "F")})
    crystals = [rattled(bulk("LiF", "rocksalt", a=4.1, cubic=True) * (3, 3, 2))]
    for ours, theirs in gradients(Potential(copy.deepcopy(stock)).double(), wrap(stock), crystals):
        assert (ours - theirs).norm() < 1e-3 * theirs.norm()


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
    for got in (model.predict(as_frames([atoms])) for model in each_path(folder)):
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
    trained.network.use(Acceleration())  # whose operations include all that a GPU takes from torch
    with Recorder():
        Training(demo_data(4), demo_data(2), Recipe(lr=1e-4, epochs=1, batch_size=2), seed=0).fit(trained)
    assert any("index_add" in name for name in used)
    assert not [name for name in used if re.search(r"prod|det\b", name)]


def test_second_derivatives_in_the_positions_are_an_error():
    for model in each_path(demo.FOUNDATION):
        batch = model.network.pack([model.network.graph(*as_frames([Atoms("LiF", [(0, 0, 0), (1.6, 0, 0)])]))])
        vectors = batch.vectors.clone().requires_grad_()
        with pytest.raises(NotImplementedError, match="no second derivatives"):
            (pull,) = torch.autograd.grad(model.network.energy(batch, vectors), vectors, create_graph=True)
            torch.autograd.grad(pull[0, 0], vectors)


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
