import runpy
import sys

import ase.io
import matgl
import numpy as np
import pytest
from ase import units
from ase.build import bulk
from ase.calculators.fd import calculate_numerical_forces, calculate_numerical_stress
from ase.filters import FrechetCellFilter
from ase.md.verlet import VelocityVerlet
from ase.optimize import BFGS
from helpers import ROOT, awkward_structures, rattled
from matgl.ext.ase import PESCalculator

from mlipflow import Calculator, demo
from mlipflow.models.io import load_model, save_model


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


def test_elements_outside_the_training_data_are_pointed_out(tmp_path):
    model = load_model(demo.FOUNDATION)
    model.about = {"elements": ["Li", "O"]}
    save_model(model, tmp_path, np.empty(0, np.uint64))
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
    import torch
    from matgl.ext.lammps import export_lammps_model

    save_model(model := load_model(demo.FOUNDATION), tmp_path, np.empty(0, np.uint64))
    export_lammps_model(matgl.load_model(tmp_path), tmp_path / "lammps.pt")
    assert torch.jit.load(tmp_path / "lammps.pt").r_max == model.network.cutoff
