"""`mlipflow finetune` and `train`, run as a user runs them."""

import csv
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import ase.io
import pytest
from helpers import ERRORS, User, errors_of

import mlipflow
from mlipflow import demo

pytestmark = pytest.mark.xdist_group("study")
NAME = '=HYPERLINK("x")<script>alert(1)</script>'


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """A finished study, in a folder with modules of the user's own."""
    user = User(tmp_path_factory.mktemp("a study"))
    for name in ("tasks.py", "flows/__init__.py", "random.py"):
        (user.folder / name).parent.mkdir(exist_ok=True)
        (user.folder / name).write_text("raise SystemExit('the user\\'s module')")
    structures = ase.io.read(demo.DATA, ":60")
    for atoms in structures:
        atoms.info["id"] = atoms.info["config_type"] = NAME
    ase.io.write(user.folder / "data.extxyz", structures)
    user.flags = [*user.small_study(), "--atom-energies", demo.ATOM_ENERGIES, "--epochs", 3, "--fractions", 0.5]
    user.output = user.run("finetune", *user.flags).stdout
    return user


def test_the_output_folder_has_the_documented_format(first):
    results, folder = first.results(), first.folder / "mlipflow-results"
    assert results["format"] == 1 and results["split"] == {"train": 42, "val": 6, "test": 12}
    assert [(case["kind"], case.get("references"), case["n_train"]) for case in results["cases"]] == [
        ("zero-shot", "foundation", 0),
        ("zero-shot", "atoms", 0),
        ("zero-shot", "fitted", 0),
        ("fine-tuned", None, 21),
        ("scratch", None, 21),
    ]
    tuned, scratch = results["cases"][3:]
    assert tuned["steps"] > 0 and tuned["train_seconds"] > 0 and all(tuned[key] < scratch[key] for key in ERRORS)
    assert {"versions", "device", "float_bits"} <= results.keys() and len(results["inputs"]) == 3
    with (folder / "results.csv").open() as file:
        assert [float(row[ERRORS[0]]) for row in csv.DictReader(file)] == [case[ERRORS[0]] for case in results["cases"]]
    assert all(
        (folder / name).stat().st_size > 1000 for name in ("learning-curves.png", "error-vs-size.png", "parity.png")
    )
    assert "fine-tuned, 50%" in first.output and "Level of theory" in (folder / "models/best/README.md").read_text()


def test_users_text_stays_text(first):
    page = (first.folder / "mlipflow-results/report.html").read_text()
    assert "&lt;script&gt;" in page and "<script" not in page
    without_images = re.sub(r'"data:image/png;base64,[\w+/=]+"', "", page)
    assert "Provenance" in without_images and not re.search(r"https?:|//|src=\S*[^\s=]", without_images)
    with (first.folder / "mlipflow-results/split.csv").open() as file:
        assert {row["id"] for row in csv.DictReader(file)} == {"'" + NAME}


STOCK = """
import csv, sys, ase.io, matgl, numpy as np
from matgl.ext.ase import PESCalculator
calculator = PESCalculator(matgl.load_model(sys.argv[1]))
tested = [int(row["frame"]) for row in csv.DictReader(open("mlipflow-results/split.csv")) if row["set"] == "test"]
frames = [ase.io.read("data.extxyz", k) for k in tested]
print(1e3 * np.mean([abs(calculator.get_potential_energy(a) - a.get_potential_energy()) / len(a) for a in frames]))
print(1e3 * np.abs(np.concatenate([calculator.get_forces(a) - a.get_forces() for a in frames])).mean())
assert "mlipflow" not in sys.modules
"""


def test_stock_matgl_and_evaluate_give_the_reported_errors(first):
    case = first.results()["cases"][3]
    model = first.folder / "mlipflow-results" / case["model"]
    stock = subprocess.check_output([sys.executable, "-P", "-c", STOCK, model], cwd=first.folder, text=True)
    assert list(map(float, stock.split())) == pytest.approx([case[key] for key in ERRORS[:2]], abs=0.01)
    with (first.folder / "mlipflow-results/split.csv").open() as file:
        kept = [int(row["frame"]) for row in csv.DictReader(file) if row["set"] != "train"]
    ase.io.write(first.folder / "held-out.extxyz", [ase.io.read(first.folder / "data.extxyz", k) for k in kept])
    scores = json.loads(first.run("evaluate", model, "held-out.extxyz", "--json").stdout)
    assert (scores["n_structures"], scores["n_seen"]) == (12, 6)  # it was chosen on the validation set
    assert [scores[key] for key in ERRORS] == pytest.approx([case[key] for key in ERRORS], rel=1e-4)


RERUN = """
import sys
from mlipflow.cli import main
sys.argv = ["mlipflow", "finetune", "mlipflow-results/study.toml"]
try:
    main()
finally:
    assert "torch" not in sys.modules
"""


def test_a_rerun_trains_nothing_never_imports_torch_and_restores_a_deleted_model(first):
    before, results = first.trained(), first.results()
    shutil.rmtree(first.folder / "mlipflow-results/models/best")
    rerun = subprocess.run(
        [sys.executable, "-P", "-c", RERUN], cwd=first.folder, env=first.environment, capture_output=True
    )
    assert rerun.returncode == 0 and b"done in" not in rerun.stderr, rerun.stderr
    assert first.trained() == before and first.results() == results
    assert (first.folder / "mlipflow-results/models/best/state.pt").exists()
    assert not (first.folder / "mlipflow-results/previous").exists()


def test_only_what_depends_on_a_change_is_computed_again(first):
    user, flags = first, [*first.flags, "--cases", "fine-tuned", "--outdir", "other"]

    def retrained(*more):
        before = user.trained()
        user.run("finetune", *flags, *more)
        return len(user.trained().items() - before.items())

    assert retrained("--fractions", 0.25) == 1
    (user.folder / "other/models/notes.txt").write_text("mine")
    before = errors_of(user.results("other"))[3:]

    with (user.folder / "other/split.csv").open() as file:
        tested = next(int(row["frame"]) for row in csv.DictReader(file) if row["set"] == "test")
    structures = ase.io.read(user.folder / "data.extxyz", ":")
    structures[tested].calc.results["energy"] += 0.5
    flags[1] = user.folder / "changed.extxyz"
    ase.io.write(flags[1], structures)
    assert retrained() == 0
    after = errors_of(user.results("other"))
    assert after[0] != before[0] and after[1:] == before[1:]
    assert (user.folder / "other/previous/1/models/notes.txt").read_text() == "mine"
    assert errors_of(user.results("other/previous/1"))[3:] == before

    with (user.folder / "other/split.csv").open() as file:
        validated = next(int(row["frame"]) for row in csv.DictReader(file) if row["set"] == "val")
    structures[validated].calc.results["energy"] += 0.5
    ase.io.write(flags[1], structures)
    assert retrained() == 1
    weights, expected = max(user.trained(), key=user.trained().get), errors_of(user.results("other"))
    sound = weights.read_bytes()
    weights.write_bytes(sound[:20_000] + bytes(4096) + sound[24_096:])
    assert retrained() == 1 and errors_of(user.results("other")) == expected
    assert (user.folder / "other/models/best/state.pt").read_bytes() == sound


def test_editing_a_check_the_report_or_a_reader_trains_nothing_again(first, tmp_path):
    shutil.copytree(Path(mlipflow.__file__).parent, tmp_path / "mlipflow")  # with the compiled kernels
    edited = User(first.folder, PYTHONPATH=str(tmp_path))
    for name, old, new in (
        ("evaluation/physics.py", "MD_STEPS = 200", "MD_STEPS = 20"),
        ("report/words.py", "Use models/best", "Take models/best"),
        ("data/readers/xyz.py", "Extended XYZ.", "Extended XYZ files."),
        ("study.py", "Folder for the results.", "Where the results go."),
    ):
        (file := tmp_path / "mlipflow" / name).write_text(file.read_text().replace(old, new))
    before = {pattern: len(first.steps(f"{pattern}-*")) for pattern in ("read", "model", "predict", "check")}
    assert "Take models/best" in edited.run("finetune", *first.flags, "--outdir", "edited").stdout
    assert [len(first.steps(f"{pattern}-*")) - count for pattern, count in before.items()] == [1, 0, 0, 3]
    assert errors_of(first.results("edited")) == errors_of(first.results())
    assert first.results("edited")["cases"][3]["checks"]["md"]["time_fs"] <= 20


def test_train_refits_on_all_the_data_and_further_tuning_never_tests_on_it(first):
    first.run("train", *first.small_study(), "--epochs", 3, "--outdir", "production")
    results, best = first.results("production"), first.folder / "production/models/best"
    assert results["refit"]["n_train"] == 60 and "before this model was refitted" in (best / "README.md").read_text()
    assert (best / "state.pt").read_bytes() == (
        first.folder / "production" / results["refit"]["model"] / "state.pt"
    ).read_bytes()

    ase.io.write(first.folder / "more.extxyz", ase.io.read(demo.DATA, ":100"))
    first.run("finetune", "--data", "more.extxyz", "--foundation", best, "--cases", "zero-shot", "--outdir", "further")
    with (first.folder / "further/split.csv").open() as file:
        assert min(int(row["frame"]) for row in csv.DictReader(file) if row["set"] != "train") >= 60
    text = (first.folder / "further/models/best/README.md").read_text()
    assert re.search(
        r"1\. The foundation foundation .*2\. Trained on 60 structures of Li, .*3\. Weights kept", text, re.DOTALL
    )
    assert "Elements trained on:** Li, " in text and " 0 structures" not in text
    shared = text + (first.folder / "further/models/best/mlipflow.json").read_text()
    assert str(first.folder) not in shared and str(demo.FOLDER) not in shared
