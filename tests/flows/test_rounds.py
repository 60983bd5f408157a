"""Studies that follow one another, and those that an earlier release stored."""

import json
import shutil
from pathlib import Path

import ase.io
import matgl
import numpy as np
import pytest
from helpers import ERRORS, ROOT

import mlipflow
from mlipflow import demo
from mlipflow.report.page import render_page
from mlipflow.report.terminal import print_results
from mlipflow.study import EformStudy, Study
from mlipflow.study_file import load_study, read_toml

RELEASED = ROOT / "tests/format-1"  # written by 25ef455, in /home/user/study; its figures and page are left out


def test_a_second_round_keeps_the_held_out_sets_and_says_what_it_gained(user):
    flags = ["finetune", *user.small_study(60), "--cases", "fine-tuned", "--fractions", 1, "--epochs", 4]
    user.run(*flags, "--outdir", "first")
    sets = {name: ase.io.read(user.folder / f"first/sets/{name}.extxyz", ":") for name in ("train", "val", "test")}
    assert {name: len(each) for name, each in sets.items()} == user.results("first")["split"]

    relative = sets["test"][0].copy()
    relative.calc = sets["test"][0].calc
    relative.positions += 0.03 * np.eye(len(relative), 3)
    relative.calc.atoms = relative.copy()
    ase.io.write(user.folder / "data.extxyz", [*ase.io.read(demo.DATA, "60:80"), relative], append=True)
    output = user.run(*flags, "--previous", "first", "--outdir", "second").stdout
    first, second = user.results("first"), user.results("second")
    for name in ("val", "test"):
        assert len({(user.folder / f"{each}/sets/{name}.extxyz").read_text() for each in ("first", "second")}) == 1
    new = second["previous"]["new_structures"]
    assert second["split"]["train"] == first["split"]["train"] + new and new + second["data"]["gap"] == 21 > new >= 18
    now, before = second["cases"]
    assert [before[key] for key in ERRORS] == pytest.approx([first["cases"][0][key] for key in ERRORS], rel=1e-5)
    (pair,) = (pair for pair in second["comparisons"] if pair["against"] == "previous round")
    assert [pair[key]["difference"] for key in ERRORS] == pytest.approx([now[key] - before[key] for key in ERRORS])
    assert f"With {new} new training structures, against the previous round's model" in output

    models = [user.folder / each / "models/best" for each in ("second", "first")]
    scores = json.loads(
        user.run("evaluate", models[0], "second/sets/test.extxyz", "--against", models[1], "--json").stdout
    )
    assert scores["force_rmse_mev_a"] == pytest.approx(now["force_rmse_mev_a"], rel=1e-5)
    assert scores["against"][0]["comparison"][ERRORS[1]]["difference"] == pytest.approx(
        pair[ERRORS[1]]["difference"], rel=1e-3
    )

    output = user.run(*flags, "--cases", "zero-shot", "--outdir", "second").stdout
    assert (
        f"errors don't compare with these. To keep a study's test set as its data grows, pass --previous {user.folder}"
        in output
    )


@pytest.fixture
def released(tmp_path):
    shutil.copytree(RELEASED, tmp_path, dirs_exist_ok=True)
    for path in (path for name in ("results.json", "split.csv", "study.toml") for path in tmp_path.glob(f"*/{name}")):
        path.write_text(path.read_text().replace("/home/user/study", str(tmp_path)))
    return tmp_path


@pytest.mark.parametrize(("name", "kind", "data"), [("results", Study, "data"), ("eform", EformStudy, "formation")])
def test_what_the_first_release_stored_opens_whole(released, name, kind, data, capsys):
    folder = released / name
    opened = load_study(kind, folder / "study.toml", {}, Path()).model_dump(exclude_none=True)
    assert opened == read_toml(folder / "study.toml") | {"part": [], "type_map": []}  # later settings are empty
    results = json.loads((folder / "results.json").read_text())
    print_results(results, folder, [])
    assert results["best"]["name"] in capsys.readouterr().out and "Provenance" in render_page(results, folder)

    case = results["cases"][results["best"]["case"]]
    assert matgl.load_model(folder / case["model"]) is not None
    scores = mlipflow.evaluate(folder / case["model"], released / f"{data}.extxyz")
    assert scores["n_structures"] == results["split"]["test"]
    for key in case["intervals"]:
        assert scores[key] == pytest.approx(case[key]["test"] if kind is EformStudy else case[key], rel=1e-4)


def test_a_study_of_the_first_release_can_be_the_previous_round_and_the_foundation(released, user):
    ase.io.write(released / "new.extxyz", ase.io.read(demo.DATA, "100:110"))
    first = user.results("results")
    start = released / "results" / first["cases"][first["best"]["case"]]["model"]
    flags = ["--foundation", start, "--cases", "fine-tuned", "--fractions", 1, "--epochs", 2]
    assert "so they were added" in user.run("finetune", "--data", "new.extxyz", "--previous", "results", *flags).stdout
    second = user.results()
    assert second["split"] == first["split"] | {"train": first["split"]["train"] + 10}
    expected = [first["cases"][first["best"]["case"]][key] for key in ERRORS]
    assert [second["cases"][-1][key] for key in ERRORS] == pytest.approx(expected, rel=1e-4)
    assert "1. A model from mlipflow" in (released / "mlipflow-results/models/best/README.md").read_text()

    ase.io.write(released / "data.extxyz", ase.io.read(demo.DATA, "110"), append=True)
    assert "has changed" in user.run("finetune", "--data", "new.extxyz", "--previous", "results", ok=False).stderr
