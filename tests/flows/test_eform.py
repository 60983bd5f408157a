import csv
import json
import re

import ase.io
import pytest
from ase.build import bulk
from pymatgen.io.ase import AseAtomsAdaptor

from mlipflow import demo


def test_a_formation_energy_study_and_its_models(user):
    structures = ase.io.read(demo.FORMATION, ":80")
    ase.io.write(user.folder / "data.extxyz", structures)
    models = ["--model", "foundation", "megnet", "m3gnet", "--foundation", demo.FOUNDATION]
    output = user.run("eform", "--data", "data.extxyz", *models, "--epochs", 3, "--batch-size", 16).stdout
    results = user.results("mlipflow-eform")
    assert results["split"] == {"train": 64, "val": 8, "test": 8} and "Materials Project" in output
    assert [case["architecture"] for case in results["cases"]] == ["foundation", "foundation", "megnet", "m3gnet"]
    assert results["cases"][1]["mae_ev_atom"]["test"] < results["baseline"]["mae_ev_atom"]["test"]

    ase.io.write(user.folder / "new.extxyz", [structures[0], bulk("Cu")])
    for k, case in enumerate(results["cases"][1:3]):
        assert case["mae_ev_atom"].keys() == {"train", "val", "test"}
        folder = user.folder / "mlipflow-eform" / case["model"]
        assert "no structure with Cu" in user.run("predict", folder, "new.extxyz", "--out", f"{k}.csv", ok=False).stderr
        with (user.folder / f"{k}.csv").open() as file:
            (row,) = csv.DictReader(file)
        lines = re.search("```python(.*)```", (folder / "README.md").read_text(), re.DOTALL)[1]
        names = {"atoms": structures[0], "structure": AseAtomsAdaptor.get_structure(structures[0])}
        exec(lines.replace("path/to/this/folder", str(folder)), names)
        assert names["ev_per_atom"] == pytest.approx(float(row["formation_energy_per_atom"]), abs=1e-5)

    scores = json.loads(user.run("evaluate", folder, "data.extxyz", "--json").stdout)
    assert scores["mae_ev_atom"] == pytest.approx(case["mae_ev_atom"]["test"], rel=1e-4)
