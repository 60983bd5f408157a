import copy
import pickle
import runpy
import sys

import ase.io
import matgl
import numpy as np
import pytest
import torch
from ase import units
from ase.build import bulk
from ase.calculators.fd import calculate_numerical_forces, calculate_numerical_stress
from ase.filters import FrechetCellFilter
from ase.md.verlet import VelocityVerlet
from ase.optimize import BFGS
from helpers import ROOT, as_frames, awkward_structures, rattled
from hypothesis import given
from hypothesis import strategies as st
from matgl.ext.ase import PESCalculator

from mlipflow import Calculator, demo
from mlipflow.data.neighbours import find_edges
from mlipflow.data.seen import Seen
from mlipflow.models.io import load_model, save_model
from mlipflow.models.moving import MovingNeighbours


def test_forces_and_stress_are_the_energys_derivatives_in_ases_units():
    atoms = awkward_structures()["skewed"]
    atoms.calc = Calculator(demo.FOUNDATION, float_bits=64)
    assert atoms.get_forces() == pytest.approx(calculate_numerical_forces(atoms, 1e-4), abs=1e-5)
    assert atoms.get_stress() == pytest.approx(calculate_numerical_stress(atoms, 1e-5), abs=1e-6)


def test_a_relaxation_with_a_changing_cell_ends_where_stock_sees_no_force():
    atoms = rattled(bulk("LiF", "rocksalt", a=4.4))
    atoms.calc = Calculator(demo.FOUNDATION)
    assert BFGS(FrechetCellFilter(atoms), logfile=None).run(fmax=1e-3, steps=200)
    atoms.calc = PESCalculator(matgl.load_model(demo.FOUNDATION))
    assert np.abs(atoms.get_forces()).max() < 2e-3 and np.abs(atoms.get_stress()).max() < 0.02  # GPa


def test_constant_energy_md_drifts_no_more_than_through_stock():
    def drift(calculator):
        atoms = bulk("LiF", "rocksalt", a=4.1, cubic=True)
        atoms.set_velocities(np.random.default_rng(0).normal(0, 0.07, (8, 3)))
        atoms.calc = calculator
        return np.ptp([atoms.get_total_energy() for _ in VelocityVerlet(atoms, units.fs).irun(150)])

    assert drift(Calculator(demo.FOUNDATION)) < 1.05 * drift(PESCalculator(matgl.load_model(demo.FOUNDATION)))


@given(st.integers(0, 10_000), st.sampled_from(["compound", "skewed", "one atom", "slab", "molecule"]))
def test_a_kept_neighbour_list_has_the_edges_of_a_fresh_one_however_atoms_and_cell_move(seed, name):
    random, atoms, kept = np.random.default_rng(seed), awkward_structures()[name], MovingNeighbours()
    atoms.pbc[2] &= name != "slab"
    for step in range(30):
        atoms.set_cell(atoms.cell @ (np.eye(3) + random.normal(-0.002, 0.01, (3, 3))), scale_atoms=atoms.pbc.any())
        atoms.positions += random.normal(0, 0.04, atoms.positions.shape)
        if step == 20:
            atoms.wrap()
        got, fresh = (search(*as_frames([atoms]), 4.5) for search in (kept, find_edges))
        assert np.c_[got.i, got.j].tolist() == sorted(np.sort(np.c_[fresh.i, fresh.j]).tolist())
        assert np.sort(got.distances) == pytest.approx(np.sort(fresh.distances))
    assert kept.searches < 15


def test_replicas_in_one_call_equal_each_alone_as_they_move_and_change():
    replicas = list(awkward_structures().values())
    together, alone = Calculator(demo.FOUNDATION), load_model(demo.FOUNDATION)
    for step in range(6):
        replicas = [rattled(atoms, step, 0.03) for atoms in (replicas[::-1][:5] if step == 4 else replicas)]
        for atoms, results in zip(replicas, together.calculate_many(replicas), strict=True):
            energy, forces, stress = alone.predict(as_frames([atoms]))
            assert results["energy"] == pytest.approx(energy[0], abs=1e-5 * len(atoms))
            assert results["forces"] == pytest.approx(forces, abs=1e-4)
            assert ("stress" in results) == atoms.pbc.any()
            if atoms.pbc.any():
                assert results["stress"][:3] == pytest.approx(stress[0].diagonal(), abs=1e-5)
    assert together.calculate_many([]) == []


def test_a_used_calculator_can_be_copied_and_pickled():
    atoms = awkward_structures()["compound"]
    atoms.calc = Calculator(demo.FOUNDATION)
    for _ in range(3):
        atoms.rattle(0.01)
        atoms.get_forces()
    for twin in (copy.deepcopy(atoms), pickle.loads(pickle.dumps(atoms))):
        twin.rattle(0.05, seed=1)
        assert twin.get_forces() == pytest.approx(Calculator(demo.FOUNDATION).get_forces(twin), abs=1e-5)


def test_the_users_precision_settings_neither_get_in_nor_are_lost():
    atoms, seen = rattled(awkward_structures()["compound"] * 2), []
    expected = Calculator(demo.FOUNDATION).get_forces(atoms)
    calculator = Calculator(demo.FOUNDATION)
    network = calculator.model.network
    readout = network.readout
    network.readout = lambda *given: seen.append(torch.get_float32_matmul_precision()) or readout(*given)
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast("cpu"):
            np.testing.assert_array_equal(calculator.get_forces(atoms), expected)
        assert seen == ["highest"] and torch.get_float32_matmul_precision() == "medium"
        torch.set_float32_matmul_precision("highest")
        torch.backends.cuda.matmul.fp32_precision = "tf32"
        calculator.get_forces(rattled(atoms))
        assert seen == ["highest"] * 2 and torch.backends.cuda.matmul.fp32_precision == "tf32"
    finally:
        torch.set_float32_matmul_precision("highest")


def test_elements_outside_the_training_data_are_pointed_out(tmp_path):
    model = load_model(demo.FOUNDATION)
    model.about = {"elements": ["Li", "O"]}
    save_model(model, tmp_path, Seen())
    with pytest.warns(UserWarning, match="no structure with F.*another scale"):
        Calculator(tmp_path).get_potential_energy(bulk("LiF", "rocksalt", a=4.1))


def run_example(monkeypatch, *words):
    monkeypatch.setattr(sys, "argv", ["long_md.py", str(demo.FOUNDATION), *map(str, words)])
    runpy.run_path(str(ROOT / "docs/examples/long_md.py"), run_name="__main__")


def test_the_md_example_goes_on_where_it_stopped(tmp_path, monkeypatch):
    ase.io.write(start := tmp_path / "start.extxyz", bulk("LiF", "rocksalt", a=4.1, cubic=True))
    run_example(monkeypatch, start, tmp_path / "whole.traj", "--steps", 40, "--every", 10)
    for steps in (20, 40):
        run_example(monkeypatch, start, tmp_path / "parts.traj", "--steps", steps, "--every", 10)
    whole, parts = (ase.io.read(tmp_path / name, ":") for name in ("whole.traj", "parts.traj"))
    assert [atoms.info["step"] for atoms in parts] == [0, 10, 20, 30, 40]
    assert parts[-1].positions == pytest.approx(whole[-1].positions, abs=1e-6)


def test_the_md_example_halts_on_a_collapse(tmp_path, monkeypatch):
    ase.io.write(start := tmp_path / "start.extxyz", bulk("LiF", "rocksalt", a=4.1, cubic=True))
    with pytest.raises(SystemExit, match="Collapse"):
        run_example(monkeypatch, start, tmp_path / "md.traj", "--steps", 500, "--every", 5, "--temperature", 3e6)


def test_a_saved_model_goes_through_matgls_lammps_export(tmp_path):
    from matgl.ext.lammps import export_lammps_model

    save_model(model := load_model(demo.FOUNDATION), tmp_path, Seen())
    export_lammps_model(matgl.load_model(tmp_path), tmp_path / "lammps.pt")
    assert torch.jit.load(tmp_path / "lammps.pt").r_max == model.network.cutoff
