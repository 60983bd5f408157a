"""The same four labelled structures in every format."""

import json
import zlib

import ase.db
import ase.io
import ase.io.jsonio
import dft_outputs
import lmdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from ase import Atoms, units
from ase.constraints import FixAtoms
from helpers import alloys
from pymatgen.io.ase import AseAtomsAdaptor

STEPS = alloys()
for step in STEPS:  # sorted by element, as VASP has them
    order = np.argsort(step.numbers, kind="stable")
    step.numbers, step.positions = step.numbers[order], step.positions[order]
    step.calc.atoms, step.calc.results["forces"] = step.copy(), step.calc.results["forces"][order]


def xyz(path, energy="energy", forces="forces", stress="stress", convert=lambda a: a.get_stress(voigt=False), extra=""):
    text = ""
    for atoms in STEPS:
        cell, tensor = (" ".join(map(str, np.ravel(x).tolist())) for x in (atoms.cell.array, convert(atoms)))
        text += f'{len(atoms)}\nLattice="{cell}" Properties=species:S:1:pos:R:3:{forces}:R:3 '
        text += f'{energy}={float(atoms.get_potential_energy())} {stress}="{tensor}" {extra}\n'
        for atom, force in zip(atoms, atoms.get_forces(), strict=True):
            text += f"{atom.symbol} {' '.join(f'{x:.10f}' for x in (*atom.position, *force))}\n"
    return written(path, text)


def written(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def in_folder(folder, texts):
    for name, text in texts.items():
        written(folder / name, text)
    return folder


def virial(atoms):
    return -atoms.get_stress(voigt=False) * atoms.get_volume()


def records():
    return [
        {
            "matpes_id": f"m-{k}",
            "structure": json.loads(
                AseAtomsAdaptor.get_structure(Atoms(a.numbers, a.positions, cell=a.cell, pbc=True)).to_json()
            ),
            "energy": a.get_potential_energy(),
            "forces": a.get_forces().tolist(),
            "stress": (-a.get_stress() / (0.1 * units.GPa)).tolist(),
        }
        for k, a in enumerate(STEPS)
    ]


def parquet(path):
    """With the columns and types of `matpes.parquet.SCHEMA`."""
    vectors = pa.list_(pa.list_(pa.float64(), 3))
    columns = {
        "matpes_id": (pa.string(), lambda a: "m"),
        "functional": (pa.string(), lambda a: "r2SCAN"),
        "mp_id": (pa.string(), lambda a: "mp-1"),
        "lattice": (pa.list_(pa.float64(), 9), lambda a: a.cell.array.ravel().tolist()),
        "pbc": (pa.list_(pa.bool_(), 3), lambda a: [True] * 3),
        "species": (pa.list_(pa.string()), Atoms.get_chemical_symbols),
        "positions": (vectors, lambda a: a.positions.tolist()),
        "forces": (vectors, lambda a: a.get_forces().tolist()),
        "energy": (pa.float64(), Atoms.get_potential_energy),
        "stress": (pa.list_(pa.float64(), 6), lambda a: (-a.get_stress() / (0.1 * units.GPa)).tolist()),
        "cohesive_energy_per_atom": (pa.float64(), lambda a: -3.0),
        "formation_energy_per_atom": (pa.float64(), lambda a: None),
        "ddec6_dipoles": (vectors, lambda a: np.ones((len(a), 3)).tolist()),
    }
    pq.write_table(pa.table({k: pa.array(list(map(get, STEPS)), kind) for k, (kind, get) in columns.items()}), path)
    return path


def as_json(layout):
    """`layout` gets the structures, energies, forces and 3 × 3 stresses in kbar."""
    stresses = [(-a.get_stress(voigt=False) / (0.1 * units.GPa)).tolist() for a in STEPS]
    columns = [[record[key] for record in records()] for key in ("structure", "energy", "forces")]
    return lambda path: written(
        path, json.dumps(layout(*columns, stresses), indent=int("indented" in path.name) or None)
    )


def mptrj(*columns):
    names = ("structure", "uncorrected_total_energy", "force", "stress")
    frames = [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
    frames = [each | {"corrected_total_energy": 9.0, "energy_per_atom": 2.25} for each in frames]
    return {f"mp-{m}": {f"mp-{m}-0-{k}": frames[2 * m + k] for k in range(2)} for m in range(2)}


def task(*columns):
    names = ("structure", "e_fr_energy", "forces", "stress")
    steps = [dict(zip(names, row, strict=True)) | {"electronic_steps": [{}] * 5} for row in zip(*columns, strict=True)]
    given = {"parameters": {"NELM": 20, "ISIF": 3}, "incar": {"ENCUT": 500}}
    halves = ([*steps[2:], steps[0] | {"electronic_steps": [{}] * 20}], steps[:2])
    calculations = [{"input": given, "output": {"ionic_steps": half}} for half in halves]
    return {"structure": columns[0][-1], "output": {"structure": columns[0][-1]}, "calcs_reversed": calculations}


def maml(structures, energies, forces, stresses):
    in_outcar_order = [np.array(each)[[0, 1, 2, 0, 1, 0], [0, 1, 2, 1, 2, 2]].tolist() for each in stresses]
    rows = zip(structures, energies, forces, in_outcar_order, strict=True)
    return [{"structure": s, "outputs": {"energy": e, "forces": f, "virial_stress": v}} for s, e, f, v in rows]


def aselmdb(path):
    with lmdb.open(str(path), subdir=False) as store, store.begin(write=True) as rows:
        for k, atoms in enumerate(STEPS, 8):  # so that the keys' own order is not that of the numbers
            row = atoms.todict() | atoms.calc.results | {"cell": atoms.cell.array, "data": {"sid": "a"}}
            rows.put(str(k).encode(), zlib.compress(ase.io.jsonio.encode(row).encode()))
        rows.put(b"nextid", zlib.compress(b"12"))
    return path


def by_ase(path):
    fixed = [atoms.copy() for atoms in STEPS]
    for atoms, labelled in zip(fixed, STEPS, strict=True):
        atoms.calc, atoms.constraints = labelled.calc, [] if path.suffix == ".extxyz" else [FixAtoms([0])]
    ase.io.write(path, fixed)
    return path


def deepmd(path):
    written(path / "type.raw", "0\n0\n1\n1\n")
    written(path / "type_map.raw", "Cu\nAu\n")
    (path / "set.000").mkdir()
    arrays = {"box": lambda a: a.cell.array, "coord": Atoms.get_positions, "force": Atoms.get_forces, "virial": virial}
    for name, getter in (arrays | {"energy": Atoms.get_potential_energy}).items():
        np.save(path / "set.000" / name, [np.ravel(getter(atoms)) for atoms in STEPS])
    return path


def espresso(path):
    for k, atoms in enumerate(STEPS):
        written(path / f"step-{5 * k}" / "pw.out", dft_outputs.espresso(atoms))
    written(path / "slurm-1.out", "not data")
    return path


FORMATS = {
    "ase.extxyz": by_ase,
    "mace.xyz": lambda p: xyz(p, "REF_energy", "REF_forces", "REF_stress", Atoms.get_stress),
    "mace-virial.xyz": lambda p: xyz(p, "REF_energy", "REF_forces", "REF_virials", virial),
    "gap.xyz": lambda p: xyz(p, "dft_energy", "dft_force", "dft_virial", virial),
    "nep.xyz": lambda p: written(
        p, xyz(p, "Energy", "force", "Virial", virial).read_text().replace("Lattice", "lattice")
    ),
    "voigt.xyz": lambda p: xyz(p, convert=Atoms.get_stress),
    "smeared.xyz": lambda p: xyz(p, "free_energy", extra="energy=1.0"),
    "a.traj": by_ase,
    "a.db": by_ase,
    "a.jsonl": lambda p: written(p, "".join(json.dumps(record) + "\n" for record in records())),
    "a.json": lambda p: written(p, json.dumps(records(), indent=1)),
    "a.parquet": parquet,
    "ase.json": by_ase,
    "a.aselmdb": aselmdb,
    "mptrj.json": as_json(mptrj),
    "mptrj-indented.json": as_json(mptrj),
    "chgnet.json": as_json(lambda s, e, f, v: {"structure": s, "uncorrected_total_energy": e, "force": f, "stress": v}),
    "matgl.json": as_json(lambda s, e, f, v: {"structures": s, "outputs": {"energies": e, "forces": f, "stresses": v}}),
    "task-indented.json": as_json(task),
    "maml.json": as_json(maml),
    "vaspout.h5": lambda p: dft_outputs.vaspout(p, STEPS),
    "ML_ABN": lambda p: written(p, dft_outputs.ml_ab(STEPS)),
    "aims.out": lambda p: written(p, dft_outputs.aims(STEPS)),
    "a.castep": lambda p: written(p, dft_outputs.castep(STEPS)),
    "cp2k": lambda p: in_folder(p, dft_outputs.cp2k(STEPS)),
    "abacus": lambda p: in_folder(p, dft_outputs.abacus(STEPS)),
    "run2_OUTCAR": lambda p: written(p, dft_outputs.outcar(STEPS)).parent,
    "deepmd": deepmd,
    "espresso": espresso,
    "OUTCAR": lambda p: written(p, dft_outputs.outcar(STEPS)),
    "vasprun.xml": lambda p: written(p, dft_outputs.vasprun(STEPS, pressure=50)),
}


def assert_holds(data, steps=STEPS):
    assert len(data) == len(steps)
    for frame, atoms in zip(data, steps, strict=True):
        assert frame.numbers.tolist() == atoms.numbers.tolist() and frame.pbc.all()
        assert frame.cell == pytest.approx(atoms.cell.array, abs=1e-6)
        assert frame.positions == pytest.approx(atoms.positions, abs=1e-6)
        assert frame.energy == pytest.approx(atoms.get_potential_energy(), abs=1e-6)
        assert frame.forces == pytest.approx(atoms.get_forces(), abs=1e-6)
        assert frame.stress == pytest.approx(atoms.get_stress(voigt=False), abs=1e-7)
