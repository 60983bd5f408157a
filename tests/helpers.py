"""What several test modules share: structures, the oracle, and running the command as a user does."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, molecule
from ase.calculators.emt import EMT
from ase.calculators.singlepoint import SinglePointCalculator

from mlipflow import demo
from mlipflow.data.collect import collect
from mlipflow.data.frame import Frame
from mlipflow.data.readers.labels import ReadOptions
from mlipflow.study import Reading, Selection
from mlipflow.targets import POTENTIAL

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
BIN = Path(sys.executable).parent
ERRORS = ("energy_mae_mev_atom", "force_mae_mev_a", "stress_mae_gpa")
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="../shared, with real models and data, is absent")


def read(*paths, learnt=POTENTIAL, **options):
    selection = Selection(**{key: options.pop(key) for key in Selection.model_fields if key in options})
    return collect([str(path) for path in paths], ReadOptions(Reading(**options), learnt), selection)


def demo_data(count):
    return read(demo.DATA).data.take(np.arange(count))


def standin():
    return read(SHARED / "data/li-r2scan-standin/pool.jsonl.gz", element="Li", max_atoms=64).data


def rattled(atoms, seed=0, size=0.1):
    atoms = atoms.copy()
    atoms.rattle(size, seed=seed)
    return atoms


def awkward_structures():
    """Compounds, since one element would hide a reversed edge, and each odd kind of cell."""
    skewed = rattled(bulk("LiF", "rocksalt", a=4.1) * (2, 1, 1))
    skewed.set_cell(np.array([[1, 0, 0], [2, 1, 0], [-1, 3, 1]]) @ skewed.cell)
    slab = rattled(bulk("MgO", "rocksalt", a=4.2, cubic=True))
    slab.center(vacuum=8, axis=2)
    return {
        "compound": rattled(bulk("OLi2", "fluorite", a=4.6) * (2, 1, 1)),
        "one atom": bulk("Li", "bcc", a=3.4),
        "skewed": skewed,
        "slab": slab,
        "molecule": rattled(molecule("AlF3"), size=0.05),
        "lone atom": Atoms("Li"),
        "lone atom beside a dimer": Atoms("LiFO", [(0, 0, 0), (1.6, 0.1, 0), (12, 0, 0)]),
    }


def as_frames(structures):
    return [Frame.from_atoms(atoms) for atoms in structures]


def stock_outputs(potential, atoms):
    """Energy, forces and stress in eV/Å³ as tensors, from MatGL's own graph and forward pass."""
    import matgl
    import torch
    from matgl.ext.ase import Atoms2Graph

    bits = torch.finfo(potential.data_std.dtype).bits
    matgl.set_default_dtype("float", bits)
    try:
        graph, lattice, state = Atoms2Graph(potential.model.element_types, potential.model.cutoff).get_graph(atoms)
        energy, forces, stress = potential(graph, lattice, torch.tensor(state))[:3]
    finally:
        matgl.set_default_dtype("float", 32)
    return energy.reshape(()), forces, stress / 160.21766208


def with_emt(atoms):
    atoms.calc = EMT()
    labels = {"energy": atoms.get_potential_energy(), "forces": atoms.get_forces(), "stress": atoms.get_stress()}
    atoms.calc = SinglePointCalculator(atoms, **labels)
    return atoms


def alloys(count=4):
    return [with_emt(rattled(bulk("CuAu", "rocksalt", a=5.0) * (2, 1, 1), seed)) for seed in range(count)]


class User:
    """Someone with their own folder and cache."""

    def __init__(self, folder, **environment):
        self.folder = folder
        self.environment = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
        self.environment |= {"MLIPFLOW_HOME": str(folder / "home"), "PREFECT_HOME": str(folder / "prefect")}
        self.environment |= {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""} | environment

    def start(self, *words, program="mlipflow", **options):
        command = [str(BIN / program), *map(str, words)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, cwd=self.folder, env=self.environment, **pipes | options)

    def run(self, *words, ok=True, program="mlipflow"):
        return finished(self.start(*words, program=program), ok)

    def results(self, outdir="mlipflow-results"):
        return json.loads((self.folder / outdir / "results.json").read_text())

    def small_study(self, count=40):
        """Flags for a study of seconds."""
        path = self.folder / "data.extxyz"
        if not path.exists():
            ase.io.write(path, ase.io.read(demo.DATA, f":{count}"))
        return ["--data", path, "--foundation", demo.FOUNDATION]

    def steps(self, pattern):
        return sorted((self.folder / "home" / "steps").glob(pattern))

    def step_processes(self):
        found = subprocess.run(["pgrep", "-f", f"mlipflow.steps {self.folder}/home"], capture_output=True, text=True)
        return [int(number) for number in found.stdout.split()]

    def trained(self):
        """When each model in the cache was written."""
        return {path: path.stat().st_mtime_ns for path in self.steps("model-*/model/state.pt")}


def finished(process, ok=True):
    try:
        out, err = process.communicate(timeout=600)
    finally:
        process.kill()
    assert (process.returncode == 0) == ok, out + err
    assert "Traceback" not in err, err
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def wait_for(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)
    return value


def errors_of(results):
    return [case[key] for case in results["cases"] for key in ERRORS]
