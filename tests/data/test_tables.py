"""Formation energies as users bring them."""

import csv
import json

import pytest
from helpers import read
from pymatgen.core import Lattice, Structure

from mlipflow.errors import UserError
from mlipflow.targets import FORMATION_ENERGY

CRYSTALS = {
    "007": (Structure.from_spacegroup("Fm-3m", Lattice.cubic(4.1), ["Li", "F"], [[0, 0, 0], [0.5] * 3]), -3.18),
    "mp-2": (Structure(Lattice.cubic(4.1), ["Cs", "Cl"], [[0, 0, 0], [0.5] * 3]), -2.25),
}
ROWS = [(name, crystal.to(fmt="cif"), target) for name, (crystal, target) in CRYSTALS.items()]


def table(path, rows, header=("material_id", "structure", "formation_energy_per_atom"), above=(), **dialect):
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file, **dialect).writerows([*above, header, *rows])
    return path


def assert_holds(path, **options):
    data = read(path, learnt=FORMATION_ENERGY, **options).data
    assert [(f.name, len(f), f.energy / len(f)) for f in data] == [("007", 8, -3.18), ("mp-2", 2, -2.25)]


def test_plain_and_spreadsheet_tables(tmp_path):
    assert_holds(table(tmp_path / "a.csv", ROWS))
    european = [(name, cif, str(target).replace(".", ",").replace("-", "−"), "") for name, cif, target in ROWS]
    header = (" Material ID", "CIF ", "Formation energy per atom", "")
    assert_holds(
        table(tmp_path / "b.csv", [(), *european, ("", "", "")], header, [("My crystals",), ()], delimiter=";")
    )


def test_the_target_can_be_named_and_is_not_guessed(tmp_path):
    path = table(tmp_path / "a.csv", ROWS, ("id", "cif", "dH"))
    with pytest.raises(UserError, match=r"Name one of id, dH with --target"):
        read(path, learnt=FORMATION_ENERGY)
    assert_holds(path, target="dH")


def test_json_with_cif_text_or_pymatgen_structures_by_rows_or_columns(tmp_path):
    rows = [{"material_id": n, "structure": s.as_dict(), "e_form": t} for n, (s, t) in CRYSTALS.items()]
    rows[0]["structure"] = ROWS[0][1]
    for content in (rows, {key: {str(k): row[key] for k, row in enumerate(rows)} for key in rows[0]}):
        (tmp_path / "a.json").write_text(json.dumps(content))
        assert_holds(tmp_path / "a.json")


@pytest.mark.parametrize("header", ["", "id,energy\n"])
def test_a_folder_of_cifs(header, tmp_path):
    for name, cif, _ in ROWS:
        (tmp_path / f"{name}.cif").write_text(cif)
    (tmp_path / "id_prop.csv").write_text(header + "".join(f"{name},{target}\n" for name, _, target in ROWS))
    assert_holds(tmp_path)


def test_unusable_rows_are_reported_by_id(tmp_path):
    alloy = Structure(Lattice.cubic(3), [{"Fe": 0.5, "Ni": 0.5}], [[0, 0, 0]]).to(fmt="cif")
    path = table(tmp_path / "a.csv", [*ROWS, ("alloy", alloy, -0.1), ("blank", ROWS[0][1], ""), ("torn", "data_x", 0)])
    reasons = {entry.name: entry.reason for entry in read(path, learnt=FORMATION_ENERGY).left_out}
    assert reasons == {"alloy": "disordered structure", "blank": "no labels", "torn": "unreadable CIF"}


def test_a_target_that_is_no_number_is_named(tmp_path):
    with pytest.raises(UserError, match=r"frame 0 \(x\).*'-1.2 eV' is not a number"):
        read(table(tmp_path / "a.csv", [("x", ROWS[0][1], "-1.2 eV")]), learnt=FORMATION_ENERGY)
