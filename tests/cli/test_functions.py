"""`inspect`, `evaluate` and `predict` from Python."""

import subprocess
import sys

import ase.io
import matgl
import pytest
from ase import Atoms
from ase.calculators.emt import EMT
from helpers import ERRORS, ROOT, alloys
from matgl.ext.ase import PESCalculator

import mlipflow
from mlipflow import demo
from mlipflow.commands.inspect import in_words
from mlipflow.errors import UserError

WITH_EMT = """
import sys, mlipflow
from ase.calculators.emt import EMT
from helpers import alloys
structures = alloys(8)
for atoms in structures:
    atoms.calc.results["energy"] += 0.003 * len(atoms)
found = mlipflow.evaluate(EMT(), structures, md_temperature=600)
assert abs(found["energy_mae_mev_atom"] - 3) < 1e-6, found
assert found["force_rmse_mev_a"] < 1e-6 and found["stress_mae_gpa"] < 1e-6 and found["force_slope"] > 0.999, found
assert found["checks"]["md"]["passed"] and found["checks"]["repulsion"]["passed"], found
assert "matgl" not in sys.modules
"""


def test_an_ase_calculator_is_scored_and_checked_without_matgl():
    subprocess.run([sys.executable, "-c", WITH_EMT], cwd=ROOT / "tests", check=True)


def test_a_folder_a_calculator_files_and_atoms_all_give_the_same(tmp_path):
    ase.io.write(path := tmp_path / "data.extxyz", structures := ase.io.read(demo.DATA, ":12"))
    stock = PESCalculator(matgl.load_model(demo.FOUNDATION), stress_unit="eV/A3")
    found = mlipflow.evaluate(demo.FOUNDATION, path, against=[mlipflow.Calculator(demo.FOUNDATION), stock])
    for other in (*found["against"], mlipflow.evaluate(str(demo.FOUNDATION), structures)):
        assert [other[key] for key in ERRORS] == pytest.approx([found[key] for key in ERRORS], rel=1e-4)
    assert [other["model"] for other in found["against"]] == ["Calculator", "PESCalculator"]
    assert mlipflow.inspect(structures, foundation=demo.FOUNDATION)["ranges"] == mlipflow.inspect(path)["ranges"]
    assert mlipflow.inspect(path, limit=5)["structures"] == 5


def test_frames_left_out_for_one_reason_take_one_line(tmp_path):
    ase.io.write(tmp_path / "dft.extxyz", alloys())
    ase.io.write(tmp_path / "predicted.extxyz", mlipflow.predict(EMT(), alloys(8)))
    words = in_words(mlipflow.inspect(tmp_path))
    assert "Left out (8)" in words and words.count("model-labelled") == 1 and "and 7 more" in words


def test_predictions_come_back_as_atoms():
    for predicted, labelled in zip(mlipflow.predict(EMT(), alloys()), alloys(), strict=True):
        assert predicted == labelled and predicted.get_stress() == pytest.approx(labelled.get_stress())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mlipflow.inspect(demo.DATA, limt=3), "Did you mean 'limit'"),
        (lambda: mlipflow.inspect([demo.DATA, Atoms("Li")]), "not both"),
        (lambda: mlipflow.predict(EMT(), Atoms("U")), "EMT fails on"),
        (lambda: mlipflow.predict(EMT(), Atoms()), "no atoms"),
        (lambda: mlipflow.evaluate(None, demo.DATA), "is no model"),
    ],
)
def test_bad_arguments_get_a_message(call, message):
    with pytest.raises(UserError, match=message):
        call()
