"""Real files, against values read off their text."""

import numpy as np
import pytest
from helpers import SHARED, needs_shared, read

import mlipflow
from mlipflow.data.contradictions import conflicts
from mlipflow.data.split import split
from mlipflow.units import GPA

pytestmark = needs_shared
FILES = SHARED / "data/user-files"


@pytest.mark.parametrize(
    ("name", "structures", "isolated", "left_out", "energy", "stress_xx"),
    [
        ("emmet/vasprun.xml.gz", 3, 0, 0, -17.54951927, -0.00144504),
        ("r2scan-runs", 3, 0, 0, -42.81832042, 0.0001404),
        ("dpdata/OUTCAR.h2o.md.10", 10, 0, 0, -28.38622624, 0.00134701),
        ("dpdata/vasprun.h2o.md.10.xml", 10, 0, 0, -28.38622624, 0.00134701),
        ("dpdata/OUTCAR.ch4.unconverged", 1, 0, 2, -23.94708651, 0.00117798),
        ("dpdata/Al.out", 1, 0, 0, -21.76175741 * 13.6056919, 37.45 / 1602.1766),
        ("dpdata/HeAlO.traj", 11, 0, 0, 14.23196511, -6.24096527),
        ("janus/mlip_train.xyz", 18, 4, 0, -842.13121459, -0.00284543),
        ("autoplex/vasp_ref.extxyz", 6, 2, 2, -243.90847635, -15.31948481 / 9.91427712**3),
        ("gpumd/NEP-dataset.xyz", 7, 0, 0, -3283.96931324, -0.108649),
    ],
)
def test_counts_and_values(name, structures, isolated, left_out, energy, stress_xx):
    found = read(FILES / name)
    assert (len(found.data), len(found.isolated), len(found.left_out)) == (structures, isolated, left_out)
    assert found.data[0].energy == pytest.approx(energy, abs=1e-5)
    assert found.data[0].stress[0, 0] == pytest.approx(stress_xx, rel=1e-3)
    assert found.data.has("forces").all() and not conflicts(found.data)


def test_one_run_has_the_same_labels_in_both_outputs():
    outcar, vasprun = (read(FILES / "dpdata" / name).data for name in ("OUTCAR.h2o.md.10", "vasprun.h2o.md.10.xml"))
    assert outcar.rows["energy"] == pytest.approx(vasprun.rows["energy"], abs=1e-7)
    assert outcar.atoms["force"] == pytest.approx(vasprun.atoms["force"], abs=1e-6)
    assert outcar.rows["stress"] == pytest.approx(vasprun.rows["stress"], abs=1e-7)
    assert len(read(FILES / "dpdata/*h2o*").data) == 10


def test_deepmd_arrays():
    data = read(FILES / "dpdata/deepmd").data
    arrays = {name: np.load(FILES / f"dpdata/deepmd/set.000/{name}.npy") for name in ("energy", "force", "virial")}
    assert len(data) == 1 and data.elements == ["O", "Fe"]
    assert data[0].energy == pytest.approx(arrays["energy"].item())
    assert sorted(data[0].forces.ravel()) == pytest.approx(sorted(arrays["force"].ravel()))
    assert data[0].stress.ravel() == pytest.approx(-arrays["virial"].ravel() / data[0].volume, abs=1e-7)


def test_real_matpes_records():
    data = read(SHARED / "data/matpes-elements/r2scan.jsonl.gz").data
    assert len(data) == 89 and data[0].stress[2, 2] == pytest.approx(-0.30749292 / 1602.1766)


STOPPED = {"scan-as-pbe": "SCAN", "qe-mixed": "PBESOL", "charged": "NELECT is 9", "same-structure": "two answers"}
ENERGIES = {
    "non-scf": [-10.8],
    "isif1": [-10.8],
    "units-in-header": [-13.6057, -5],
    "qe-hubbard": [-307.489],
    "qe-no-units": [-307.489],
    "folder-with-bands": [-307.489],
    "folder-with-no-forces": [-10.8],
    "vasprun-ldau": [-15],
    "nwrite0": [-10.8, -10.78],
    "outcar-name": [-10.8],
}


@needs_shared
def test_the_known_faults_give_their_right_answers():
    faults = SHARED / "faults"
    for name, words in STOPPED.items():
        assert words in mlipflow.inspect(faults / name)["findings"][0]
    for name, energies in ENERGIES.items():
        assert read(faults / name, mix_settings=True).data.rows["energy"] == pytest.approx(energies, abs=1e-3)
    for path in (faults / "json").iterdir():
        frame = read(path).data[0]
        assert frame.energy == -16.4 and frame.stress[0, 0] == pytest.approx(0.01 if "ase" in path.name else -2 * GPA)
    for name in ("supercell", "reordered-next-step"):
        data = read(faults / f"{name}.extxyz.gz").data
        assert len(set(zip(data.texts["name"], split(data, (0.1, 0.2), 42).subset, strict=True))) == len(data) / 2
