"""Keys, units and labels that are not what they seem."""

import ase.io
import numpy as np
import pytest
from ase import Atoms, units
from ase.build import bulk, fcc111, molecule
from ase.calculators.emt import EMT
from ase.calculators.singlepoint import SinglePointCalculator
from ase.constraints import FixAtoms, FixCartesian
from data_files import STEPS, assert_holds, written, xyz
from helpers import rattled, read, with_emt

import mlipflow
from mlipflow import demo
from mlipflow.data.contradictions import conflicts
from mlipflow.errors import UserError


def edited(path, old, new):
    assert old in path.read_text()
    return written(path, path.read_text().replace(old, new))


@pytest.mark.parametrize(
    "before",
    [
        "comment=Bob's",
        "config_type=",
        'note="" author=O\'Neil size=5"',
        "a = 1 flag",
        "tags={1 2} m=[[1, 2], [3, 4]] said='a b'",
        "energy_unit=eV forces_unit=eV/Ang stress_unit=eV/A^3 units=metal",
        "energy_method=DFT force_cutoff=0.01 stress_tolerance=0.1",
    ],
)
def test_no_key_swallows_or_upsets_the_others(before, tmp_path):
    assert_holds(read(edited(xyz(tmp_path / "a.xyz"), "Lattice=", f"{before} Lattice=")).data)


def test_a_cell_under_another_key_is_read_or_named(tmp_path):
    assert_holds(read(edited(xyz(tmp_path / "a.xyz"), "Lattice=", "cell=")).data)
    for other in ("CELL(H): ", "lattice_matrix="):
        with pytest.raises(UserError, match="its cell seems to be under"):
            read(edited(xyz(tmp_path / "a.xyz"), "Lattice=", other))


@pytest.mark.parametrize("key", ["E", "etot", "E_DFT", "toten", "Epot", "total_energy", "energy_corrected"])
def test_an_energy_under_another_key_is_asked_for_and_upsets_no_other(key, tmp_path):
    with pytest.raises(UserError, match=f"but has {key}"):
        read(xyz(tmp_path / "a.xyz", energy=key))
    assert_holds(read(tmp_path / "a.xyz", energy_key=key).data)


def test_per_atom_stresses_and_energies_are_not_the_labels(tmp_path):
    structures = [atoms.copy() for atoms in STEPS]
    for atoms, labelled in zip(structures, STEPS, strict=True):
        atoms.calc = SinglePointCalculator(
            atoms, **labelled.calc.results, stresses=np.ones((4, 6)), energies=np.ones(4)
        )
    for name in ("a.xyz", "a.traj"):
        ase.io.write(tmp_path / name, structures)
        assert_holds(read(tmp_path / name).data)


def test_units_in_the_header_count_and_unknown_ones_are_refused(tmp_path):
    stated = "energy-unit=hartree force-unit=Ry/bohr stress-unit=kBar length_unit=a0"
    frame, atoms = read(xyz(tmp_path / "a.xyz", extra=stated), energy_unit="Ry").data[0], STEPS[0]
    assert frame.energy == pytest.approx(atoms.get_potential_energy() * units.Hartree)
    assert frame.forces == pytest.approx(atoms.get_forces() * units.Rydberg / units.Bohr, abs=1e-6)
    assert frame.stress == pytest.approx(atoms.get_stress(voigt=False) * 0.1 * units.GPa)
    assert frame.cell == pytest.approx(atoms.cell.array * units.Bohr)
    mlipflow.inspect(tmp_path / "a.xyz", write=tmp_path / "b.xyz")
    assert read(tmp_path / "b.xyz").data[0].energy == frame.energy
    for unknown in ("energy_unit=meV", 'units="hartree bohr"'):
        with pytest.raises(UserError, match="can't interpret"):
            read(xyz(tmp_path / "a.xyz", extra=unknown))


def test_zeros_are_absent_labels_unless_symmetry_gives_them(tmp_path):
    structures = [bulk("Cu", cubic=True), rattled(bulk("Cu", cubic=True))]
    for k, atoms in enumerate(structures):
        atoms.calc = SinglePointCalculator(atoms, energy=-1.0 - k, forces=np.zeros((4, 3)), stress=np.zeros(6))
    ase.io.write(tmp_path / "a.xyz", structures)
    found = read(tmp_path / "a.xyz")
    assert found.data.has("forces").tolist() == [True, False] and not found.data.has("stress").any()
    assert len(found.cautions) == 2 and "stress of exactly 0" in found.cautions[0]


@pytest.mark.parametrize("name", ["a.xyz", "a.traj"])
@pytest.mark.parametrize("constraint", [FixAtoms(range(8)), FixCartesian(range(8), [False, False, True])])
@pytest.mark.parametrize("is_recorded", [True, False])
def test_forces_that_were_zeroed_on_fixed_atoms_are_no_labels(name, constraint, is_recorded, tmp_path):
    slab = fcc111("Cu", (2, 2, 4), vacuum=6, periodic=True)
    slab.positions[8:] = rattled(slab).positions[8:]
    slab.calc, slab.constraints = EMT(), [constraint]
    slab.calc = SinglePointCalculator(slab, energy=slab.get_potential_energy(), forces=(zeroed := slab.get_forces()))
    slab.constraints = slab.constraints if is_recorded else []
    ase.io.write(tmp_path / name, slab)
    mlipflow.inspect(tmp_path / name, write=tmp_path / "b.xyz")
    for path in (tmp_path / name, tmp_path / "b.xyz"):
        assert (np.isnan(read(path).data[0].forces) == (zeroed == 0)).all()
        assert mlipflow.evaluate(EMT(), path)["force_mae_mev_a"] < 1e-3


def labelled(atoms, energy, **info):
    atoms = atoms.copy()
    atoms.info |= info
    atoms.calc = SinglePointCalculator(atoms, energy=energy * len(atoms))
    return atoms


def test_one_geometry_with_two_answers_is_a_fault(tmp_path):
    crystal, turned, far = rattled(bulk("CuAu", "rocksalt", a=5) * 2), molecule("CH3OH"), Atoms("NaCl")
    turned.rotate(40, (1, 2, 3))
    dimers = [labelled(Atoms(far.numbers, [(0, 0, 0), (0, 0, r)]), -7 / r) for r in (9, 12)]
    pairs = [(crystal, crystal[::-1], 0.2), (crystal, crystal * (2, 1, 1), 14), (molecule("CH3OH"), turned, 0.2)]
    for first, second, gap in pairs:
        for difference, faults in ((0.01, 0), (gap, 2)):
            ase.io.write(tmp_path / "a.xyz", [labelled(first, -3), labelled(second, -3 - difference), *dimers])
            assert ["two answers" in entry.reason for entry in read(tmp_path / "a.xyz").faults] == [True] * faults


def test_charges_and_spins_must_follow_from_the_composition(tmp_path):
    def found(*structures):
        ase.io.write(tmp_path / "a.xyz", structures)
        return conflicts(read(tmp_path / "a.xyz").data)

    water, hydroxide = molecule("H2O"), molecule("OH")
    assert not found(labelled(water, -3, charge=0, spin=1), labelled(hydroxide, -3, charge=-1, spin=1))
    assert "charge" in found(labelled(water, -3), labelled(water, -3, total_charge=1))[0]
    assert "spin" in found(labelled(water, -3, multiplicity=1), labelled(water, -3, multiplicity=3))[0]


def test_predictions_are_known_as_such_until_dft_replaces_them(tmp_path):
    ase.io.write(tmp_path / "dft.xyz", ase.io.read(demo.DATA, ":6"))
    mlipflow.predict(demo.FOUNDATION, ase.io.read(demo.DATA, "6:10"), out=tmp_path / "predicted.xyz")
    moving = rattled(bulk("LiF", "rocksalt", a=4))
    moving.calc = mlipflow.Calculator(demo.FOUNDATION)
    moving.get_forces()
    ase.io.write(tmp_path / "md.traj", moving)
    facts = mlipflow.inspect(tmp_path)
    assert facts["structures"] == 6 and ["model-labelled" in each["reason"] for each in facts["left_out"]] == [True] * 5

    mlipflow.inspect(tmp_path / "predicted.xyz", write=tmp_path / "again.xyz")
    assert mlipflow.evaluate(demo.FOUNDATION, [tmp_path / "dft.xyz", tmp_path / "again.xyz"])["n_model_labelled"] == 4
    relabelled = [with_emt(atoms) for atoms in mlipflow.predict(EMT(), [rattled(STEPS[0])])]
    relabelled[0].calc.results["energy"] += 0.5
    assert not mlipflow.inspect(relabelled)["cautions"]


def test_own_keys_and_arrays_survive(tmp_path):
    atoms = with_emt(rattled(STEPS[0]))
    atoms.info = {"T": 300, "who": 'Zoë "Z" O\'Neil', "done": True, "k": np.array([2, 2, 1]), "mace_energy": 1.5}
    arrays = {"tags": np.arange(4), "moved": np.ones(4, bool), "site": np.array(list("abcd")), "vel": np.eye(4, 3) / 3}
    atoms.arrays |= arrays
    for name in ("a.xyz", "a.traj"):
        ase.io.write(tmp_path / name, atoms)
        source = ase.io.read(tmp_path / name)
        mlipflow.inspect(tmp_path / name, write=tmp_path / f"{name}-written.xyz")
        mlipflow.predict(EMT(), tmp_path / name, out=tmp_path / f"{name}-predicted.xyz")
        copies = [ase.io.read(tmp_path / f"{name}-{how}.xyz") for how in ("written", "predicted")]
        for copy in (*copies, *mlipflow.predict(EMT(), tmp_path / name)):
            assert all(np.array_equal(copy.info[key], value) for key, value in atoms.info.items())
            assert all(np.array_equal(copy.arrays[key], source.arrays[key]) for key in source.arrays.keys() & arrays)
        assert copies[1].info["original_energy"] == pytest.approx(atoms.get_potential_energy())
        assert read(tmp_path / f"{name}-predicted.xyz").data[0].energy == copies[1].get_potential_energy()


def test_weights_and_parts_are_checked(tmp_path):
    path = xyz(tmp_path / "a.xyz", extra="config_weight=2 w=0.5")
    assert [read(path, **key).data[0].weight for key in ({}, {"weight_key": "w"})] == [2, 0.5]
    part = read(path, part=["gradients=true energy_key=none for a.xyz:1-2"]).data
    assert part.has("energy").tolist() == [True, False, False, True]
    assert part[1].forces == pytest.approx(-STEPS[1].get_forces(), abs=1e-6)
    for options, message in [
        ({"weight_key": "W"}, "has the key W"),
        ({"part": "gradients=true for b.xyz"}, "No frame .* is in --part"),
        ({"part": "stress_unit=Pa for a.xyz"}, "stress_unit = 'Pa'"),
        ({"part": "GPa"}, "isn't understood"),
    ]:
        with pytest.raises(UserError, match=message):
            read(path, **options)
    with pytest.raises(UserError, match="weight of 0 or more"):
        read(xyz(path, extra="config_weight=-1"))
