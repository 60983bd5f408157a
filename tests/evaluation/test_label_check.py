import shlex
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from ase import units
from ase.build import bulk
from helpers import SHARED, as_frames, needs_shared, rattled, read, standin

from mlipflow import demo
from mlipflow.data.dataset import Dataset
from mlipflow.data.elements import NUMBERS, SYMBOLS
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
    assert mended(tmp_path, cause).atoms["force"] == pytest.approx(data.atoms["force"], abs=1e-6)


def mended(path, cause):
    """Read with the `--part` flags that the cause advises."""
    words = shlex.split(cause.rpartition(" Pass ")[2].removesuffix("."))
    assert set(words[::2]) == {"--part"}
    return read(path, part=words[1::2]).data


def swapped(frame):
    xx, yy, zz, yz, xz, xy = frame.stress[VOIGT]
    return {"stress": np.array([[xx, xz, xy], [xz, yy, yz], [xy, yz, zz]])}


@pytest.mark.parametrize("fault", [swapped, FAULTS["--stress-positive compression"], FAULTS["--gradients"]])
@pytest.mark.parametrize("share", [0.2, 0.75])
@pytest.mark.parametrize(
    ("name", "named"), [("demo", True), ("demo", False), pytest.param("Mo", True, marks=needs_shared)]
)
def test_a_convention_that_is_wrong_in_part_of_a_file_is_mended_for_that_part(name, fault, share, named, tmp_path):
    data, predicted = labelled(name)
    place = np.random.default_rng(0).random(len(data)) if named else np.linspace(0, 1, len(data))
    wrong = (place > 0.15) & (place < 0.15 + share)
    frames = [replace(f, **fault(f)) if w else f for f, w in zip(data, wrong, strict=True)]
    types = np.where(wrong, "hot MD", "strained") if named else [""] * len(data)
    write_extxyz(
        path := tmp_path / "a.xyz",
        (replace(f, config_type=t, own_keys=b"") for f, t in zip(frames, types, strict=True)),
    )
    (cause,) = check_labels(read(path).data, predicted).causes
    again = mended(path, cause)
    assert ("hot MD" in cause) == named and not check_labels(again, predicted).causes
    off = np.abs(again.rows["stress"] - data.rows["stress"]).max((1, 2)) > 0.1 * units.GPa
    off[data.owner[np.abs(again.atoms["force"] - data.atoms["force"]).max(1) > 1e-6]] = True
    assert off.sum() <= (0 if named else 2)  # the ends of a stretch


@pytest.mark.parametrize("heat", [0.05, 0.25])
@pytest.mark.parametrize("shift", [0, 2.6, -2.6])
def test_a_second_round_at_another_level_is_found_however_hot_it_is(heat, shift):
    crystal, random = bulk("LiF", "rocksalt", a=4.1, cubic=True), np.random.default_rng(0)
    frames = as_frames(rattled(crystal, seed, 0.05 if seed < 200 else heat) for seed in range(220))
    predicted = load_model(demo.FOUNDATION).predict(frames)
    # The foundation is soft, and so far off for hot frames.
    energies = 1.4 * predicted.energy + random.normal(0, 0.02, 220) + 8 * shift * (np.arange(220) >= 200)
    forces = 1.4 * predicted.forces.reshape(220, 8, 3)
    data = Dataset.from_frames(replace(f, energy=e, forces=g) for f, e, g in zip(frames, energies, forces, strict=True))
    assert ["two levels" in cause for cause in check_labels(data, predicted).causes] == [True] * bool(shift)


@pytest.mark.parametrize("name", SETS[1:2])
def test_u_on_some_compounds_is_named_and_their_forces_are_kept(name, tmp_path):
    data, predicted = labelled(name)
    metals = data.composition[:, [NUMBERS[each] for each in ("V", "Cr", "Mn", "Fe", "Co", "Ni", "Mo", "W")]].sum(1)
    shifts = 2.0 * metals * (data.composition[:, [8, 9]].sum(1) > 0)
    write_extxyz(
        path := tmp_path / "a.xyz", (replace(f, energy=f.energy + s) for f, s in zip(data, shifts, strict=True))
    )
    (cause,) = check_labels(read(path).data, predicted).causes
    again = mended(path, cause)
    assert "oxides and fluorides of V" in cause and not check_labels(again, predicted).causes
    assert again.has("forces").all() and (again.has("energy") == (shifts == 0)).all()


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
    paths = [
        *data.glob("mlearn/*.gz"),
        data / "matpes-elements",
        data / "alkali-hot",
        data / "li-r2scan-standin/pool.jsonl.gz",
    ]
    paths += [data / "water/train.extxyz.gz", data / "acetylacetone/test_MD_600K.xyz.gz"]
    paths += [path for path in data.glob("user-files/*/*") if path.name != "LICENSE"]
    assert len(paths) > 15
    for path in paths:
        frames = read(path).data
        findings = check_labels(frames, model.predict(frames))
        assert not findings.causes and not findings.wild, path
