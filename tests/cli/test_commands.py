import csv
import json
import re
import subprocess
import sys
from pathlib import Path

import ase.io
import numpy as np
import pytest
from helpers import ERRORS, ROOT, SHARED, needs_shared

import mlipflow
from mlipflow import Calculator, demo
from mlipflow.errors import UserError
from mlipflow.study import EformStudy, Study
from mlipflow.study_file import kind_of, load_study, to_toml
from mlipflow.tasks.process import visible_gpus


def test_predict_writes_what_the_calculator_gives_and_overwrites_nothing(user):
    structures = [*ase.io.read(demo.DATA, ":3"), ase.Atoms("LiF", [(0, 0, 0), (1.6, 0, 0)])]
    ase.io.write(user.folder / "in.extxyz", structures)
    for name in ("out.extxyz", "out.csv"):
        user.run("predict", demo.FOUNDATION, "in.extxyz", "--out", name)
    calculator = Calculator(demo.FOUNDATION)
    with (user.folder / "out.csv").open() as file:
        for atoms, row in zip(ase.io.read(user.folder / "out.extxyz", ":"), csv.DictReader(file), strict=True):
            assert atoms.get_forces() == pytest.approx(calculator.get_forces(atoms), abs=1e-4)
            assert (
                float(row["energy_ev"])
                == atoms.get_potential_energy()
                == pytest.approx(calculator.get_potential_energy(atoms))
            )
            assert bool(row["stress_xy_ev_a3"]) == atoms.pbc.all()
    assert "would be lost" in user.run("predict", demo.FOUNDATION, "in.extxyz", "--out", "in.extxyz", ok=False).stderr


def test_predict_writes_all_the_structures_that_it_can(user):
    good = ase.io.read(demo.DATA, ":2")
    bad = [ase.Atoms("Pu"), ase.Atoms("Li2"), ase.Atoms("Li", cell=[0.1] * 3, pbc=True)]
    ase.io.write(user.folder / "in.extxyz", [bad[0], good[0], *bad[1:], good[1]])
    message = user.run("predict", demo.FOUNDATION, "in.extxyz", "--out", "out.extxyz", ok=False).stderr
    assert all(words in message for words in ("for 3 of", "frame 0 has Pu", "frame 2 coincide", "frame 3 has over"))
    for atoms, alone in zip(
        ase.io.read(user.folder / "out.extxyz", ":"), mlipflow.predict(demo.FOUNDATION, good), strict=True
    ):
        assert atoms.get_forces() == pytest.approx(alone.get_forces(), abs=1e-5)


def test_inspect_shows_and_writes_what_was_understood(user):
    structures = ase.io.read(demo.DATA, ":30")
    lone = ase.Atoms("Li", info={"energy": -0.3})
    ase.io.write(user.folder / "in.extxyz", [*structures[:2], lone, *structures[2:], structures[0]])
    facts = json.loads(user.run("inspect", "in.extxyz", "--json", "--write", "clean.extxyz").stdout)
    assert (facts["structures"], facts["atom_energies"]) == (30, {"Li": -0.3})
    assert [entry["reason"] for entry in facts["left_out"]] == ["exact duplicate"]
    clean = ase.io.read(user.folder / "clean.extxyz", ":")
    assert len(clean.pop(2)) == 1 and [a.get_potential_energy() for a in clean] == [
        a.get_potential_energy() for a in structures
    ]
    checked = user.run("inspect", "in.extxyz", "--foundation", demo.FOUNDATION, "--stress-unit", "GPa", ok=False)
    assert "Pass --stress-unit eV/A3" in checked.stdout and "stress from stress" in checked.stdout
    assert json.loads(user.run("inspect", demo.FORMATION, "--json").stdout)["target"] == "formation energy"


@needs_shared
def test_evaluate_reproduces_stock_matgls_zero_shot_errors_on_the_stand_in_set(user):
    words = [SHARED / "models/tensornet-matpes-pbe", SHARED / "data/li-r2scan-standin/pool.jsonl.gz"]
    scores = json.loads(user.run("evaluate", *words, "--element", "Li", "--max-atoms", 64, "--json").stdout)
    assert [round(scores[key], digits) for key, digits in zip(ERRORS, (1, 1, 3), strict=True)] == [7903.9, 143.5, 0.887]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["finetune", "--epochs", "0"], "--epochs 0: Input should be greater"),
        (["finetune", "--epoch", "3"], "Did you mean --epochs"),
        (["finetune", "--element", "Lithium"], "not an element's symbol"),
        (["finetune", "--seeds", *map(str, range(50))], "at most 200 trained cases"),
        (["finetune", "missing.toml"], "Can't read missing.toml"),
        (["evaluate", "no/such/model", str(demo.DATA)], "There is no folder"),
        (["inspect", "missing.xyz"], "There is no file"),
        (["job-script", "--site", "lumi"], "project number"),
        (["job-script", "--account", "a\n#SBATCH --exclusive"], "job script"),
        (["job-script", "--partition", "$(reboot)"], "job script"),
    ],
)
def test_bad_input_gets_a_message(user, words, message):
    assert message in user.run(*words, ok=False).stderr


def test_a_users_own_files_are_never_overwritten(user):
    (user.folder / "results.csv").write_text("mine")
    assert "didn't write" in user.run("finetune", *user.small_study(), "--outdir", ".", ok=False).stderr
    assert (user.folder / "results.csv").read_text() == "mine"


def test_lumis_job_script_asks_for_one_gcd(user):
    flags = ["job-script", "--site", "lumi", "--account", "465000001", "--interface", "lo"]
    script = user.run(*flags).stdout
    for line in (
        "-p small-g",
        "-A project_465000001",
        "--cpus-per-task=7",
        "--mem=60G",
        "--gpus-per-node=1",
        "--no-requeue",
    ):
        assert f"#SBATCH {line}\n" in script
    assert subprocess.run(["bash", "-n"], input=script, text=True, check=False).returncode == 0
    user.environment["MLIPFLOW_HOME"] = str(user.folder / "a $(b)")
    assert "can't hold that path safely" in user.run(*flags, ok=False).stderr


def test_a_study_file_has_paths_relative_to_itself_and_flags_override_it(tmp_path):
    (tmp_path / "a/model").mkdir(parents=True)
    (file := tmp_path / "a/study.toml").write_text(
        '\ufeffdata = "x.xyz"\r\nfoundation = "model"\r\nepochs = 5\r\nseeds = [1]\r\n'
    )
    study = load_study(Study, file, {"epochs": 7, "test_data": ["t.xyz"]}, tmp_path)
    assert (study.data, study.test_data) == ([str(tmp_path / "a/x.xyz")], [str(tmp_path / "t.xyz")])
    assert (study.foundation, study.epochs, study.seeds) == (str(tmp_path / "a/model"), 7, [1])
    file.write_text(to_toml(study))
    assert load_study(Study, file, {}, tmp_path / "elsewhere") == study


def test_a_misspelt_key_gets_a_suggestion(tmp_path):
    (file := tmp_path / "study.toml").write_text("batch-sise = 3")
    with pytest.raises(UserError, match=r"unknown key 'batch-sise'. Did you mean 'batch_size'"):
        load_study(Study, file, {}, tmp_path)


def test_the_shipped_studies_are_valid():
    files = sorted((ROOT / "deployments/studies").glob("*.toml"))
    assert {type(load_study(kind_of(file), file, {}, ROOT)) for file in files} == {Study, EformStudy}


def test_each_visible_gpu_is_a_slot(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "2,5")
    assert visible_gpus() == [{"ROCR_VISIBLE_DEVICES": "2"}, {"ROCR_VISIBLE_DEVICES": "5"}]


def imported_by(*modules):
    code = f"import sys, {', '.join(modules)}; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-P", "-c", code], text=True).split())


def modules_in(folder, package):
    names = (".".join((package, *path.relative_to(folder).with_suffix("").parts)) for path in folder.rglob("*.py"))
    return [name.removesuffix(".__init__") for name in names if "__main__" not in name]


# Each may import only from its own line and those below. The rest of the package's modules are the lowest.
LAYERS = [
    "cli",
    "commands",
    "flows",
    "tasks",
    "steps",
    "report",
    "families",
    "evaluation training",
    "hub models",
    "kernels",
    "data",
]


def test_no_package_imports_one_above_it():
    height = {name: -k for k, line in enumerate(LAYERS) for name in line.split()}
    for path in Path(mlipflow.__file__).parent.rglob("*.py"):
        own = path.relative_to(Path(mlipflow.__file__).parent).parts[0].removesuffix(".py")
        text = path.read_text()
        assert not re.search(r"^\s*(import mlipflow\.|from \.|from unittest|import unittest)", text, re.MULTILINE), path
        for other in re.findall(r"from mlipflow(?:\.| import )(\w+)", text):
            allowed = own in ("__init__", "__main__") or (own.startswith("study") and other == "data") or other == own
            assert allowed or height.get(other, -99) <= height.get(own, -99), f"{path} imports {other}"


def test_the_science_needs_no_prefect_and_the_driver_no_torch():
    science = [name for name in modules_in(ROOT / "src/mlipflow", "mlipflow") if not name.endswith(("cli", "gpu"))]
    assert not imported_by(*science) & {"prefect", "dask", "mlipflow.flows", "mlipflow.tasks"}
    driver = [*modules_in(ROOT / "tasks", "mlipflow.tasks"), *modules_in(ROOT / "flows", "mlipflow.flows")]
    assert not imported_by(*driver, "mlipflow.report.build") & {"torch", "matgl", "ase", "vesin", "pymatgen", "numba"}
    assert not imported_by("mlipflow.cli.app") & {"numpy", "prefect"}


def test_the_demos_bundle_is_small():
    assert np.sum([path.stat().st_size for path in demo.FOLDER.rglob("*") if path.is_file()]) < 2e6
