"""DFT codes' output: what is no label, what decides the energy, and the odd forms that sound files take."""

import re

import ase.io
import dft_outputs
import numpy as np
import pytest
from ase import units
from ase.build import bulk
from ase.calculators.singlepoint import SinglePointCalculator
from data_files import FORMATS, STEPS, assert_holds, in_folder, written
from helpers import read
from pymatgen.io.vasp import Vasprun

from mlipflow.data.collect import refuse_faults
from mlipflow.data.contradictions import conflicts
from mlipflow.data.writers import write_extxyz
from mlipflow.errors import UserError
from mlipflow.study import Reading


def saved(folder, output):
    return in_folder(
        folder, output if isinstance(output, dict) else {"a.castep" if "CASTEP" in output else "out": output}
    )


@pytest.mark.parametrize("make", [dft_outputs.orca, dft_outputs.gaussian])
def test_molecular_codes(make, tmp_path):
    data = read(saved(tmp_path, make(STEPS))).data
    for frame, atoms in zip(data, STEPS, strict=True):
        assert not frame.pbc.any() and frame.positions == pytest.approx(atoms.positions, abs=1e-6)
        assert frame.energy == pytest.approx(atoms.get_potential_energy(), abs=1e-6)
        assert frame.forces == pytest.approx(atoms.get_forces(), abs=1e-6)


def test_gaussians_forces_are_dropped_where_their_orientation_is_not_printed(tmp_path):
    data = read(saved(tmp_path, dft_outputs.gaussian(STEPS, orientations=["Standard"]))).data
    assert data.has("energy").all() and not data.has("forces").any()


def test_other_readers_agree_on_our_imitations(tmp_path):
    ours, run = (
        read(path := FORMATS["vasprun.xml"](tmp_path / "vasprun.xml")).data,
        Vasprun(path, parse_dos=False, parse_eigen=False, parse_potcar_file=False),
    )
    assert ours[2].forces == pytest.approx(np.array(run.ionic_steps[2]["forces"]))
    path = FORMATS["OUTCAR"](tmp_path / "OUTCAR")
    assert read(path).data[1].stress == pytest.approx(ase.io.read(path, 1).get_stress(voigt=False))


@pytest.mark.parametrize("in_angstrom", [False, True])
def test_the_units_of_n2p2_follow_from_its_bonds(in_angstrom, tmp_path):
    path = written(tmp_path / "input.data", dft_outputs.n2p2(STEPS, *[1, 1] * in_angstrom))
    for frame, atoms in zip(read(path).data, STEPS, strict=True):
        assert frame.positions == pytest.approx(atoms.positions, abs=1e-6)
        assert frame.energy == pytest.approx(atoms.get_potential_energy(), abs=1e-6)
        assert frame.forces == pytest.approx(atoms.get_forces(), abs=1e-6)
    written(path, re.sub("Cu|Au", "Ar", path.read_text()))
    with pytest.raises(UserError, match="--length-unit"):
        read(path)


def test_numbered_types_need_their_elements(tmp_path):
    path = written(tmp_path / "train.cfg", dft_outputs.mtp(STEPS, ["Au", "Cu"]))
    assert_holds(read(path, type_map="Au,Cu").data)
    with pytest.raises(UserError, match="--type-map"):
        read(path)


def test_structures_from_lammps(tmp_path):
    atoms = bulk("LiF", "rocksalt", a=4, cubic=True)
    ase.io.write(tmp_path / "conf.lmp", atoms, format="lammps-data", masses=True)
    header = "ITEM: TIMESTEP\n5\nITEM: NUMBER OF ATOMS\n8\nITEM: BOX BOUNDS pp pp pp\n" + "0 4\n" * 3
    lines = [f"{a.index + 1} {1 + (a.symbol == 'F')} {a.x / 4} {a.y / 4} {a.z / 4}\n" for a in atoms]
    written(tmp_path / "md.lammpstrj", (header + "ITEM: ATOMS id type xs ys zs\n" + "".join(lines[::-1])) * 2)
    for name, options in (("conf.lmp", {}), ("md.lammpstrj", {"type_map": "Li F"})):
        assert read(tmp_path / name, learnt=None, **options).data[0].to_atoms() == atoms
    with pytest.raises(UserError, match="--type-map"):
        read(tmp_path / "md.lammpstrj", learnt=None)


def one_espresso(steps, extra=""):
    header = f"     Exchange-correlation= PBE\n{extra}\n     celldm"
    return dft_outputs.espresso(steps[0]).replace("     celldm", header)


@pytest.mark.parametrize(
    ("make", "extra", "setting"),
    [
        (one_espresso, "     Exchange-correlation= PBESOL\n  (   1   4  10   8   0   0   0)", "functional"),
        (one_espresso, "     DFT-D3 Dispersion Correction (3-body terms):", "dispersion"),
        (one_espresso, "     U(Cu1-3d) =  4.0000", "U of Cu"),
        (one_espresso, "     EXX-fraction              =        0.25", "exact exchange"),
        (dft_outputs.aims, "  xc   hse06 0.11", "functional"),
        (dft_outputs.aims, "  vdw_correction_hirshfeld", "dispersion"),
        (dft_outputs.aims, "  charge  1.0", "charge"),
        (dft_outputs.castep, " using functional : RSCAN", "functional"),
        (dft_outputs.cp2k, " vdW POTENTIAL|    DFT-D3 (Version 3.1)", "dispersion"),
        (dft_outputs.cp2k, " DFT| Charge      2", "charge"),
        (dft_outputs.abacus, " exchange-correlation functional = SCAN", "functional"),
        (dft_outputs.orca, " Multiplicity  Mult  ....  3", "spin"),
        (dft_outputs.orca, "   Fraction HF Exchange ScalHFX  ....  0.200000", "functional"),
        (dft_outputs.gaussian, " Solvent              : Water, Eps=  78.3", "solvent"),
    ],
)
def test_each_codes_settings_are_compared_also_once_they_are_written_anew(make, extra, setting, tmp_path):
    for name, steps in (("a", STEPS[:1]), ("b", STEPS[1:2])):
        saved(tmp_path / "runs" / name, make(steps))
    assert not conflicts(read(tmp_path / "runs").data)
    write_extxyz(tmp_path / "first.xyz", read(tmp_path / "runs").data)
    write_extxyz(tmp_path / "second.xyz", read(saved(tmp_path / "runs/c", make(STEPS[2:], extra))).data)
    for paths in ([tmp_path / "runs"], tmp_path.glob("*.xyz")):
        (conflict,) = conflicts(read(*paths).data)
        assert setting in conflict


def test_two_codes_are_two_levels_and_two_names_of_a_functional_are_one(tmp_path):
    saved(tmp_path / "a", one_espresso(STEPS))
    saved(tmp_path / "b", one_espresso(STEPS[1:], "     Exchange-correlation= SLA PW PBX PBC ( 1  4  3  4 0 0)"))
    assert not conflicts(read(tmp_path).data)
    saved(tmp_path / "c", dft_outputs.outcar(STEPS[2:]))
    (conflict,) = conflicts(read(tmp_path).data)
    assert "code" in conflict


def test_dispersion_that_is_printed_late_and_potcars_without_titles_are_seen(tmp_path):
    texts = [re.sub(".*TITEL.*\n", "", dft_outputs.outcar([atoms])) for atoms in STEPS]
    texts[1] = texts[1].replace("  FREE ENERGIE", " IVDW         = 12\n  FREE ENERGIE")
    texts[2] = texts[2].replace("PAW_PBE Cu ", "PAW_PBE Cu_pv ")
    found = conflicts(read(in_folder(tmp_path, {f"{k}/OUTCAR": text for k, text in enumerate(texts)})).data)
    assert len(found) == 2 and "dispersion" in found[0] and "POTCAR of Cu" in found[1]


def test_dispersion_that_a_vasprun_does_not_record_shows_in_its_energy(tmp_path):
    energy = STEPS[1].get_potential_energy()
    start, _, end = dft_outputs.vasprun(STEPS[1:2]).rpartition(f"{energy:.10f}")
    texts = {"a/vasprun.xml": dft_outputs.vasprun(STEPS[:1]), "b/vasprun.xml": f"{start}{energy - 0.3:.10f}{end}"}
    (conflict,) = conflicts(read(in_folder(tmp_path, texts)).data)
    assert "dispersion" in conflict


def test_cycles_of_a_linear_response_are_not_taken_for_dispersion(tmp_path):
    response = '<scstep><energy><i name="e_fr_energy">9.0</i></energy></scstep>'
    start, scf, end = dft_outputs.vasprun(STEPS[1:2]).rpartition("</scstep>")
    texts = {"a/vasprun.xml": dft_outputs.vasprun(STEPS[:1]), "b/vasprun.xml": start + scf + response + end}
    assert not conflicts(read(in_folder(tmp_path, texts)).data)


def test_json_that_is_saved_as_utf16_is_named_for_it(tmp_path):
    (tmp_path / "frames.json").write_text('[{"energy": 1}]', encoding="utf-16")
    with pytest.raises(UserError, match="not UTF-8"):
        read(tmp_path / "frames.json")


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (dft_outputs.outcar(STEPS[:1], extra="   ICHARG =     11"), "not self-consistent"),
        (dft_outputs.vasprun(STEPS[:1]).replace("<incar>", '<incar><i name="ICHARG">11</i>'), "not self-consistent"),
        (dft_outputs.outcar(STEPS[:1]).replace("TOTAL-FORCE", ""), "positions not printed"),
        (re.sub("!.*", "End of band structure calculation", dft_outputs.espresso(STEPS[0])), "not self-consistent"),
        (
            one_espresso(STEPS, " convergence threshold = 1.0E-06").replace(
                " Ry\n", " Ry\n estimated scf accuracy < 0.01 Ry\n"
            ),
            "SCF not converged",
        ),
        (dft_outputs.cp2k(STEPS[:1])["cp2k.log"].replace("run converged", "run NOT converged"), "SCF not converged"),
        (
            dft_outputs.castep(STEPS[:1]).replace("Final e", "*Warning* has not reached the groundstate\nFinal e"),
            "SCF not converged",
        ),
        (
            dft_outputs.orca(STEPS[:1]).replace("\nCARTESIAN G", " (Wavefunction not fully converged!)\nCARTESIAN G"),
            "SCF not converged",
        ),
        (dft_outputs.gaussian(STEPS[:1], " >>>>>>>>>> Convergence criterion not met."), "SCF not converged"),
    ],
    ids=range(9),
)
def test_a_run_without_labels_is_listed_and_its_folder_is_read(text, reason, tmp_path):
    saved(tmp_path / "a", text)
    FORMATS["OUTCAR"](tmp_path / "b/OUTCAR")
    refuse_faults(found := read(tmp_path), [], Reading())
    assert_holds(found.data)
    assert [entry.reason for entry in found.left_out] == [reason]


def test_unreadable_files_and_dead_links_are_faults_that_can_be_skipped(tmp_path):
    FORMATS["OUTCAR"](tmp_path / "a/OUTCAR")
    written(tmp_path / "a/vasprun.xml", dft_outputs.vasprun(STEPS).replace("<incar>", "<incar>R&D"))
    (tmp_path / "a/POTCAR").symlink_to("gone")
    assert not read(tmp_path).left_out
    in_folder(tmp_path, {"b/OUTCAR": "", "c/data.xyz": "nonsense", "outcar.py": "import ase"})
    (tmp_path / "run-7").symlink_to("gone")
    refuse_faults(found := read(tmp_path), [], Reading(skip_bad_frames=True))
    assert_holds(found.data)
    assert sorted(entry.path.removeprefix(f"{tmp_path}/") for entry in found.faults) == [
        "b/OUTCAR",
        "c/data.xyz",
        "run-7",
    ]


def test_only_the_trace_is_computed_under_isif_1(tmp_path):
    data = read(written(tmp_path / "OUTCAR", dft_outputs.outcar(STEPS, extra="   ISIF   =      1"))).data
    assert data.has("forces").all() and not data.has("stress").any()


@pytest.mark.parametrize(
    "changed",
    [
        lambda text: re.sub(r" +(-\d+\.\d{10})", r"\1", text),  # columns that touch
        lambda text: re.sub(r"(?m)^((?: +-?\d+\.\d{10}){6})", r"\1  0.1 0.2 0.3", text),  # the vdW force's columns
        lambda text: text.replace("   GGA", "   NBANDS= ****\n   ISIF = ***\n   SYSTEM = Müller\n   GGA"),
        lambda text: re.sub(r"(?s)(  FORCE on cell.*?)(  FREE ENERGIE.*?sigma->0.*?\n)", r"\2\1", text),  # VASP 5.2.2
        lambda text: text.replace("type = 2 2", "type =   2\n   2"),
    ],
)
def test_odd_forms_of_an_outcar(changed, tmp_path):
    text = dft_outputs.outcar(STEPS)
    assert changed(text) != text
    (tmp_path / "OUTCAR").write_bytes(changed(text).encode("latin-1"))
    assert_holds(read(tmp_path).data)


def test_of_linear_response_only_the_ground_state_counts(tmp_path):
    found = read(written(tmp_path / "OUTCAR", dft_outputs.outcar(STEPS, extra="   LEPSILON=     T")))
    assert_holds(found.data, STEPS[:1])


def test_a_thousand_atoms_fill_their_column(tmp_path):
    atoms = bulk("CuAu", "rocksalt", a=5) * 10
    atoms = atoms[np.argsort(atoms.numbers, kind="stable")]
    atoms.calc = SinglePointCalculator(atoms, energy=-1.0, forces=np.ones((2000, 3)), stress=np.ones(6) * units.GPa)
    assert_holds(
        read(written(tmp_path / "OUTCAR", dft_outputs.outcar([atoms]).replace("1000 1000", "10001000"))).data, [atoms]
    )
