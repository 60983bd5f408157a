"""Steps and chains, run in this process."""

import json
import time
from dataclasses import replace

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk
from helpers import demo_data, read
from hypothesis import given
from hypothesis import strategies as st
from pymatgen.io.ase import AseAtomsAdaptor

from mlipflow import demo
from mlipflow.data.assign import Assignment
from mlipflow.data.dataset import Dataset
from mlipflow.data.fingerprints import fingerprints
from mlipflow.data.frame import Frame
from mlipflow.data.roles import THREE_SETS, Role, Subset
from mlipflow.data.rounds import with_earlier
from mlipflow.data.seen import Seen
from mlipflow.data.sets import Pool
from mlipflow.errors import UserError
from mlipflow.files import as_hashed
from mlipflow.flows.inputs import fetch_inputs
from mlipflow.flows.plan import Plan, preparation
from mlipflow.models.io import load_model, save_model
from mlipflow.steps.context import Context
from mlipflow.steps.train import Train
from mlipflow.study import Study
from mlipflow.tasks import keys


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MLIPFLOW_HOME", str(tmp_path / "home"))
    return keys.cache_for()


def planned(cache, before_running=lambda: None, **settings):
    inputs = fetch_inputs(Study(**{"foundation": demo.FOUNDATION} | settings), cache)
    chain, context = preparation(inputs), Context()
    before_running()
    return Plan(inputs, chain, chain.run(lambda step: cache.obtain(step, context)))


def test_training_is_keyed_on_the_code_that_trains_and_no_other():
    used = {str(path.relative_to(keys.ROOT)) for path in keys.source_of(Train)}
    assert {"training/optimizer.py", "kernels/gpu.py", "kernels/cpu/edges.py", "data/dataset.py", "units.py"} <= used
    assert not [name for name in used if name.startswith(("evaluation", "report", "data/readers", "study", "flows"))]


def test_other_chemistry_changes_nothing_that_a_model_learns_from(cache, tmp_path):
    own, other = ase.io.read(demo.DATA, ":150"), ase.io.read(demo.OTHER, ":30")
    own = [atoms for atoms in own if "Zn" not in atoms.symbols]
    assert any("Zn" in atoms.symbols for atoms in other)
    elements = sorted({symbol for atoms in own for symbol in atoms.symbols})
    ase.io.write(tmp_path / "own.extxyz", own + [Atoms(symbol, info={"energy": -2.0}) for symbol in elements])
    ase.io.write(tmp_path / "other.extxyz", [*other, *own[:5], Atoms("Li", info={"energy": -9.0})])
    seen = Seen.of(read(tmp_path / "other.extxyz").data.take(np.arange(4)))
    save_model(load_model(demo.FOUNDATION), tmp_path / "foundation", seen)

    def trainings(**more):
        plan = planned(cache, data=tmp_path / "own.extxyz", foundation=tmp_path / "foundation", **more)
        cases = plan.to_train()
        return plan.prepared, [each.chain.train.content_hash() for each in (*cases, plan.refit(cases[0], 1.0))]

    (_, alone), (prepared, beside) = trainings(), trainings(other_data=tmp_path / "other.extxyz")
    assert (
        alone == beside and prepared.split.counts["other"] >= 26 and len(prepared.read.atom_energies) == len(elements)
    )


def test_other_chemistry_may_name_another_functional(cache, tmp_path):
    for name, structures, functional in (("own", demo.DATA, "r2SCAN"), ("other", demo.OTHER, "PBE")):
        write_matpes(tmp_path / f"{name}.jsonl", ase.io.read(structures, ":30"), functional)
    plan = planned(cache, data=tmp_path / "own.jsonl", other_data=tmp_path / "other.jsonl")
    assert plan.prepared.split.level_of_theory.lower() == "r2scan"
    with pytest.raises(UserError, match="differ in their functional"):
        planned(cache, data=tmp_path / "own.jsonl", test_data=tmp_path / "other.jsonl")


def write_matpes(path, structures, functional):
    records = (
        {"structure": AseAtomsAdaptor.get_structure(atoms).as_dict(), "functional": functional}
        | {"energy": atoms.get_potential_energy(), "forces": atoms.get_forces().tolist()}
        for atoms in structures
    )
    path.write_text("".join(json.dumps(record, default=str) + "\n" for record in records))


@pytest.mark.parametrize("edited", ["data.extxyz", "foundation/fingerprints.npy"])
def test_an_input_that_changes_after_it_was_hashed_is_not_cached_under_the_old_hash(cache, tmp_path, edited):
    ase.io.write(tmp_path / "data.extxyz", ase.io.read(demo.DATA, ":30"))
    save_model(load_model(demo.FOUNDATION), tmp_path / "foundation", Seen())
    original, settings = (
        (tmp_path / edited).read_bytes(),
        {"data": tmp_path / "data.extxyz", "foundation": tmp_path / "foundation"},
    )
    with pytest.raises(UserError, match="changed while the study was running"):
        planned(cache, lambda: (tmp_path / edited).write_bytes(original + original), **settings)
    (tmp_path / edited).write_bytes(original)
    assert sum(planned(cache, **settings).prepared.split.counts.values()) == 30


def test_a_file_that_is_changed_and_restored_during_reading_is_noticed(tmp_path):
    (path := tmp_path / "file").write_text("first")
    time.sleep(0.02)  # the file system's clock is coarse
    with pytest.raises(UserError, match="changed"), as_hashed([path], lambda: True, "It"):
        path.write_text("other"), path.write_text("first")


def assigned(frames, earlier=None):
    data = Dataset.from_frames(frames)
    pool = Pool(data, np.full(len(data), Role.DATA), np.full(len(data), Subset.UNASSIGNED))
    if earlier:
        pool, _ = with_earlier(pool, {subset: earlier.take(name) for name, subset in THREE_SETS.items()})
    return Assignment(pool, Seen(), []).sets((0.1, 0.2), 42, "grouped")


def prints(sets, name):
    return set(fingerprints(sets.take(name)).tolist())


@given(st.integers(0, 10_000), st.integers(1, 40), st.booleans())
def test_a_later_round_holds_out_the_same_structures_however_the_data_is_given(seed, count, with_the_old):
    frames = list(demo_data(50 + count))
    first = assigned(frames[:50])
    later = frames if with_the_old else frames[50:]
    second = assigned([later[k] for k in np.random.default_rng(seed).permutation(len(later))], first)
    assert all(prints(first, name) == prints(second, name) for name in ("val", "test"))
    assert prints(first, "train") <= prints(second, "train") and len(second.data) == 50 + count


def test_new_rattles_are_trained_on_and_a_continued_run_only_beyond_a_gap():
    random, crystal = np.random.default_rng(0), Frame.from_atoms(bulk("Cu", cubic=True) * 2)
    noise = random.normal(0, 0.05, (460, 32, 3))
    rattles = [replace(crystal, positions=crystal.positions + each) for each in noise[:80]]
    first = assigned(rattles[:60])
    assert len(assigned(rattles, first).indices("train")) == len(first.indices("train")) + 20

    for k in range(1, len(noise)):
        noise[k] = 0.9 * noise[k - 1] + 0.44 * noise[k]
    run = [replace(crystal, positions=crystal.positions + each, group="run=md") for each in noise]
    first = assigned(run[:400])
    second = assigned(run, first)
    assert first.subset[-1] == Subset.TEST and (second.subset[:400] == Subset.TEST).sum() == len(first.indices("test"))
    assert (second.subset[400:408] == Subset.GAP).all() and (second.subset[440:] == Subset.TRAIN).all()
