from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from ase import units
from helpers import SHARED, needs_shared, read, standin

from mlipflow import demo
from mlipflow.data.dataset import Dataset
from mlipflow.data.elements import SYMBOLS
from mlipflow.data.readers.labels import VOIGT
from mlipflow.data.writers import write_extxyz
from mlipflow.evaluation.label_check import check_labels
from mlipflow.models.io import load_model

PBE = SHARED / "models/tensornet-matpes-pbe"
SETS = ["demo", pytest.param("stand-in", marks=needs_shared), pytest.param("Mo", marks=needs_shared)]
pytestmark = pytest.mark.xdist_group("label-check")


@cache
def labelled(name):
    data = {"demo": lambda: read(demo.DATA).data, "stand-in": standin}.get(
        name, lambda: read(SHARED / "data/mlearn/Mo-train.extxyz.gz").data
    )()
    return data, load_model(demo.FOUNDATION if name == "demo" else PBE).predict(data)


def vasp_order(frame):
    xx, yy, zz, yz, xz, xy = frame.stress[VOIGT]
    return np.array([[xx, xz, yz], [xz, yy, xy], [yz, xy, zz]])  # xy, yz, xz taken for yz, xz, xy


FAULTS = {
    "--stress-positive compression": lambda f: {"stress": -f.stress},
    "--stress-unit GPa": lambda f: {"stress": f.stress / units.GPa},
    "--stress-unit kbar --stress-positive compression": lambda f: {"stress": -10 * f.stress / units.GPa},
    "--stress-unit eV --stress-positive compression": lambda f: {"stress": -f.stress * f.volume},
    "--shear-order xy,yz,xz": lambda f: {"stress": vasp_order(f)},
    "--gradients": lambda f: {"forces": -f.forces},
    "--force-unit Ha/Bohr": lambda f: {"forces": f.forces / (units.Hartree / units.Bohr)},
    "--force-unit Ry/Bohr --gradients": lambda f: {"forces": -f.forces / (units.Rydberg / units.Bohr)},
    "--energy-per-atom": lambda f: {"energy": f.energy / len(f)},
    "--energy-unit Ha": lambda f: {"energy": f.energy / units.Hartree},
}


@pytest.mark.parametrize("name", SETS)
@pytest.mark.parametrize("flags", FAULTS)
def test_a_wrong_convention_is_found_with_the_setting_that_mends_it(name, flags, tmp_path):
    data, predicted = labelled(name)
    write_extxyz(path := tmp_path / "a.xyz", (replace(frame, **FAULTS[flags](frame)) for frame in data))
    (cause,) = check_labels(read(path).data, predicted).causes
    assert cause.endswith(f"Pass {flags}.")
    words = [[*part.split(), True][:2] for part in flags.split("--")[1:]]
    mended = read(path, **{key.replace("-", "_"): value for key, value in words}).data
    assert mended.rows["stress"] == pytest.approx(data.rows["stress"], abs=1e-6)
    assert not check_labels(mended, predicted).causes


@pytest.mark.parametrize("name", SETS)
def test_one_faulty_file_among_good_ones_is_named(name, tmp_path):
    data, predicted = labelled(name)
    write_extxyz(tmp_path / "a.xyz", list(data)[:-20])
    write_extxyz(tmp_path / "b.xyz", (replace(frame, forces=-frame.forces) for frame in list(data)[-20:]))
    (cause,) = check_labels(read(tmp_path).data, predicted).causes
    assert "b.xyz" in cause and "a.xyz" not in cause


@pytest.mark.parametrize("name", SETS)
@pytest.mark.parametrize("share", [0.1, 0.5])
@pytest.mark.parametrize("other", ["the foundation's level", "shifted elements"])
def test_two_levels_of_theory_are_found(name, share, other):
    data, predicted = labelled(name)
    random = np.random.default_rng(0)
    if other == "shifted elements" or name == "Mo":  # Mo is at the foundation's level already
        energies = data.rows["energy"] - data.composition @ random.uniform(0.7, 1.3, len(SYMBOLS))
    else:
        energies = predicted.energy + random.normal(0, 0.02, len(data)) * data.natoms
    frames = [replace(f, energy=e) if random.random() < share else f for f, e in zip(data, energies, strict=True)]
    (cause,) = check_labels(Dataset.from_frames(frames), predicted).causes
    assert "two levels of theory" in cause


@pytest.mark.parametrize("name", SETS)
def test_single_wild_labels_are_named(name):
    data, predicted = labelled(name)
    frames = list(data)
    frames[3].energy = 0.0
    frames[50].forces[1, 2] = 400.0
    frames[70].stress = np.eye(3) * 30
    findings = check_labels(Dataset.from_frames(frames), predicted)
    assert not findings.causes and sorted(findings.wild) == [3, 50, 70]


@pytest.mark.parametrize("name", SETS)
def test_clean_data_passes_also_where_the_foundation_is_poor(name):
    data, predicted = labelled(name)
    random = np.random.default_rng(0)
    poor = predicted._replace(
        energy=predicted.energy + random.normal(0, 0.3, len(data)) * data.natoms,
        forces=0.6 * predicted.forces + random.normal(0, 0.5, predicted.forces.shape),
        stress=0.6 * predicted.stress + 0.03 * np.eye(3),
    )
    for predictions in (predicted, poor):
        findings = check_labels(data, predictions)
        assert not findings.causes and not findings.wild


@needs_shared
def test_no_clean_real_set_raises_an_alarm():
    data, model = SHARED / "data", load_model(PBE)
    paths = [*data.glob("mlearn/*.gz"), data / "matpes-elements", data / "li-r2scan-standin/pool.jsonl.gz"]
    paths += [path for path in data.glob("user-files/*/*") if path.name != "LICENSE"]
    assert len(paths) > 15
    for path in paths:
        frames = read(path).data
        findings = check_labels(frames, model.predict(frames))
        assert not findings.causes and not findings.wild, path
