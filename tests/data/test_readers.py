"""Every format, on files made here."""

import bz2
import gzip
import lzma
import pickle

import ase.db
import ase.io
import ase.io.jsonio
import dft_outputs
import numpy as np
import pytest
from ase import units
from data_files import FORMATS, STEPS, assert_holds, deepmd, written, xyz
from helpers import read
from hypothesis import given
from hypothesis import strategies as st

from mlipflow import limits
from mlipflow.data import theory
from mlipflow.data.collect import refuse_faults
from mlipflow.data.contradictions import conflicts
from mlipflow.data.writers import write_extxyz
from mlipflow.errors import UserError
from mlipflow.study import Reading


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_and_convention_gives_the_same_labels(name, tmp_path):
    assert_holds(read(FORMATS[name](tmp_path / name)).data)


@pytest.mark.parametrize("name", ["ase.extxyz", "a.jsonl", "a.json", "a.traj", "OUTCAR", "vasprun.xml"])
@pytest.mark.parametrize(("suffix", "module"), [(".gz", gzip), (".bz2", bz2), (".xz", lzma)])
def test_compressed_files(name, suffix, module, tmp_path):
    packed = tmp_path / (name + suffix)
    packed.write_bytes(module.compress(FORMATS[name](tmp_path / name).read_bytes()))
    assert_holds(read(packed).data)


@pytest.mark.parametrize("name", ["ase.extxyz", "a.jsonl", "a.json"])
def test_files_saved_on_windows(name, tmp_path):
    path = FORMATS[name](tmp_path / name)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + b"\r\n\r\n")
    assert_holds(read(path).data)


def test_keys_and_units_can_be_named(tmp_path):
    path = xyz(tmp_path / "a.xyz", "E", "F", "S", lambda a: -a.get_stress()[[0, 1, 2, 5, 3, 4]] / (0.1 * units.GPa))
    keys = {"energy_key": "E", "forces_key": "F", "stress_key": "S"}
    assert_holds(read(path, **keys, stress_unit="kbar", stress_positive="compression", shear_order="xy,yz,xz").data)
    atomic = read(path, **keys, energy_unit="Ha", energy_per_atom=True, force_unit="Ha/Bohr", gradients=True).data[0]
    assert atomic.energy == pytest.approx(STEPS[0].get_potential_energy() * units.Hartree * 4)
    assert atomic.forces == pytest.approx(-STEPS[0].get_forces() * units.Hartree / units.Bohr, abs=1e-6)


def test_unknown_keys_are_listed_not_ignored(tmp_path):
    with pytest.raises(UserError, match=r"no known key for the energy.*TotEnergy.*--energy-key"):
        read(xyz(tmp_path / "a.xyz", energy="TotEnergy"))
    with pytest.raises(UserError, match=r"no known key for the forces, but has grad"):
        read(xyz(tmp_path / "a.xyz", forces="grad"))
    with pytest.raises(UserError, match=r"has the key enrgy"):
        read(xyz(tmp_path / "a.xyz"), energy_key="enrgy")


def test_two_sets_of_labels_are_not_guessed_between(tmp_path):
    path = xyz(tmp_path / "a.xyz", "REF_energy", "REF_forces", "REF_stress", extra="energy=-1.5")
    with pytest.raises(UserError, match=r"differing labels.*--energy-key"):
        read(path)
    assert_holds(read(path, energy_key="REF_energy").data)


def test_a_run_with_both_outputs_counts_once_and_patterns_work(tmp_path):
    for name in ("OUTCAR", "vasprun.xml"):
        FORMATS[name](tmp_path / "runs" / "a" / name)
    written(tmp_path / "runs/a/custodian.json", "[]")
    for named in (tmp_path / "runs", tmp_path / "**" / "*"):
        found = read(named)
        assert_holds(found.data)
        assert not found.left_out


@pytest.mark.parametrize(("name", "make"), [("OUTCAR", dft_outputs.outcar), ("vasprun.xml", dft_outputs.vasprun)])
def test_unconverged_and_machine_learned_steps_are_left_out(name, make, tmp_path):
    steps = [STEPS[0], STEPS[2], STEPS[1], STEPS[3]]
    if name == "OUTCAR":  # there the force field repeats each SCF step
        text = make([steps[0], steps[0], *steps[1:]], cycles=[5, 0, 0, 20, 19], learned=(1, 2))
    else:
        text = make(steps, cycles=[5, 0, 20, 19], learned=(1,))
    found = read(written(tmp_path / name, text))
    assert_holds(found.data, [STEPS[0], STEPS[3]])
    assert [(e.frame, e.reason) for e in found.left_out] == [
        (1, "predicted by VASP's force field"),
        (2, "SCF not converged"),
    ]


def test_an_unconverged_espresso_run_is_left_out(tmp_path):
    found = read(written(tmp_path / "pw.out", dft_outputs.espresso(STEPS[0], converged=False)))
    assert not len(found.data) and [entry.reason for entry in found.left_out] == ["SCF not converged"]


@pytest.mark.parametrize(
    ("extra", "setting"),
    [
        (" METAGGA = R2SCAN", "functional"),
        ("   LHFCALC = T\n   AEXX = 0.25", "functional"),
        (" METAGGA = SCAN     LMAXTAU =  6\n   METAGGA=      F    non-selfconsistent MetaGGA calc.", "functional"),
        ("   LSORBIT = T", "spin-orbit"),
        ("   NELECT = 43.0\n   ZVAL   =  11.00 11.00", "charge"),
        ("   ENCUT = 400.0", "cutoff"),
        ("   IVDW = 12", "dispersion"),
        (
            "".join(f" for each species LDAU{k} = {v}\n" for k, v in (("L", "2 -1"), ("U", "4 0"), ("J", "0 0"))),
            "U of Cu",
        ),
    ],
)
def test_runs_with_other_settings_are_noticed(extra, setting, tmp_path):
    written(tmp_path / "a/vasprun.xml", dft_outputs.vasprun(STEPS[:1]))
    written(tmp_path / "b/OUTCAR", dft_outputs.outcar(STEPS[1:2]))
    assert not conflicts(read(tmp_path).data)
    written(tmp_path / "c/OUTCAR", dft_outputs.outcar(STEPS[2:], extra=extra))
    (conflict,) = conflicts(read(tmp_path).data)
    assert setting in conflict and "--mix-settings" in conflict


@pytest.mark.parametrize(
    "name", ["mace.xyz", "a.jsonl", "a.json", "OUTCAR", "vasprun.xml", "ML_ABN", "aims.out", "a.castep"]
)
@pytest.mark.parametrize("packed", [False, True])
@given(share=st.floats(0.02, 0.97))
def test_a_truncated_file_is_never_silently_shortened(name, packed, share, tmp_path_factory):
    path = FORMATS[name](tmp_path_factory.mktemp("cut") / name)
    content = gzip.compress(path.read_bytes()) if packed else path.read_bytes()
    content = content[: int(share * len(content))]
    path = path.with_name(name + ".gz" * packed)
    path.write_bytes(content)
    between_frames = name == "mace.xyz" and content.count(b"\n") % 6 == 0 and content.endswith(b"\n")
    if packed or not (between_frames or (name == "a.jsonl" and content.rstrip().endswith(b"}"))):
        with pytest.raises(UserError, match=r"cut short|holds no structures|Can't read|Can't tell"):
            refuse_faults(read(path), [], Reading())


def test_the_whole_steps_of_a_killed_run_can_be_kept(tmp_path):
    found = read(written(tmp_path / "OUTCAR", dft_outputs.outcar(STEPS)[:-200]))
    refuse_faults(found, [], Reading(skip_bad_frames=True))
    assert_holds(found.data, STEPS[:3])


def test_isolated_atoms_duplicates_and_faults_are_set_apart(tmp_path):
    frames = list(read(xyz(tmp_path / "a.xyz")).data)
    frames[1].forces[0, 0] = 12345.0
    frames[2].positions[1] = frames[2].positions[0] + 0.05
    write_extxyz(tmp_path / "b.xyz", [*frames, frames[0]])
    written(tmp_path / "b.xyz", (tmp_path / "b.xyz").read_text().replace("12345.0000000000", "nan"))
    with (tmp_path / "b.xyz").open("a") as file:
        file.write(
            '1\nenergy=-0.25 Lattice="20 0 0 0 20 0 0 0 20"\nCu 0 0 0\n'
            '1\nenergy=-3.1 Lattice="3 0 0 0 3 0 0 0 3"\nAu 0 0 0\n'
        )
    found = read(tmp_path / "b.xyz")
    assert found.data.rows["index"].tolist() == [0, 3, 6]
    assert theory.energies_of_isolated(found.isolated) == {"Cu": -0.25}
    assert [(entry.frame, entry.fault) for entry in found.left_out] == [(1, True), (2, True), (4, False)]
    with pytest.raises(UserError, match=r"b.xyz, frame 1: NaN.*\n.*frame 2: atoms 0 and 1 overlap"):
        refuse_faults(found, [], Reading())


def test_limits_are_refused_at_once(tmp_path, monkeypatch):
    with pytest.raises(UserError, match="limits"):
        read(written(tmp_path / "a.xyz", "999999999999\n\n"))
    monkeypatch.setattr(limits, "BYTES_PER_RECORD", 100)
    with pytest.raises(UserError, match="over 100 bytes"):
        read(FORMATS["a.jsonl"](tmp_path / "a.jsonl"))


def test_nothing_is_unpickled(tmp_path):
    class Planted:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    np.save(deepmd(tmp_path / "deepmd") / "set.000/coord.npy", np.array([Planted()]))
    (tmp_path / "a.traj").write_bytes(pickle.dumps(Planted()))
    for name in ("deepmd", "a.traj"):
        with pytest.raises(UserError, match="Can't read"):
            read(tmp_path / name)
    assert not (tmp_path / "ran").exists()


@given(st.text(st.characters(exclude_categories=("C", "Z")), min_size=1, max_size=12).map(lambda text: f"x {text}"))
def test_what_is_written_is_read_back_by_ase_and_by_us(tmp_path_factory, name):
    folder = tmp_path_factory.mktemp("written")
    frames = list(read(xyz(folder / "a.xyz")).data)
    frames[0].name = name
    write_extxyz(folder / "b.extxyz", frames)
    assert_holds(again := read(folder / "b.extxyz").data, ase.io.read(folder / "b.extxyz", ":"))
    assert_holds(again)
    assert again[0].name == name
