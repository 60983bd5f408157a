from dataclasses import replace

import numpy as np
import pytest
from ase import units
from ase.build import bulk, molecule
from ase.calculators.emt import EMT
from ase.md.langevin import Langevin
from helpers import as_frames, demo_data, needs_shared, rattled, standin
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from mlipflow.data.dataset import Dataset
from mlipflow.data.fingerprints import fingerprints
from mlipflow.data.frame import Frame
from mlipflow.data.roles import Subset
from mlipflow.data.sampling import sample
from mlipflow.data.sets import nested_sample
from mlipflow.data.split import independent_groups, split
from mlipflow.errors import UserError

TRAIN, VAL, TEST, *_ = Subset
FRACTIONS = (0.1, 0.2)


@pytest.fixture(scope="module")
def trajectory():
    """Frames of real MD, and the correlation time of their forces and of their displacements."""
    atoms = bulk("Cu", cubic=True) * (2, 2, 1)
    atoms.calc, frames = EMT(), []
    dynamics = Langevin(atoms, 4 * units.fs, temperature_K=900, friction=0.2, fixcm=False, rng=np.random.default_rng(0))
    dynamics.run(100)
    for _ in dynamics.irun(799):
        frames.append(Frame.from_atoms(atoms.copy(), forces=atoms.get_forces()))
    times = []
    for signal in ([frame.forces for frame in frames], [frame.positions - frame.positions.mean(0) for frame in frames]):
        signal = np.array(signal) - np.mean(signal, axis=0)
        likeness = np.array([(signal[: len(signal) - lag] * signal[lag:]).mean() for lag in range(100)])
        times.append(np.argmax(likeness < likeness[0] / np.e))
    return frames, max(times)


def nearest(times, subset, first, second):
    return np.abs(times[subset == first][:, None] - times[subset == second]).min()


@pytest.mark.parametrize("order", ["as run", "shuffled", "wrapped", "among other data"])
def test_no_held_out_frame_is_within_the_correlation_time_of_a_training_frame(trajectory, order):
    frames, time = trajectory
    times = np.random.default_rng(0).permutation(len(frames)) if order == "shuffled" else np.arange(len(frames))
    frames = [frames[k] for k in times]
    if order == "wrapped":
        frames = [replace(frame, positions=frame.positions % np.diag(frame.cell)) for frame in frames]
    subset = split(
        Dataset.from_frames(frames + list(demo_data(100)) * (order == "among other data")), FRACTIONS, 42
    ).subset
    subset = subset[: len(times)]
    assert time > 3 and nearest(times, subset, TEST, TRAIN) > time and nearest(times, subset, VAL, TRAIN) > time
    assert (subset == TRAIN).sum() > 400 and (subset == TEST).sum() > 100


def test_correlated_frames_are_few_groups(trajectory):
    frames, time = trajectory
    assert 5 < len(set(independent_groups(Dataset.from_frames(frames)))) < len(frames) / time


def test_many_runs_are_split_by_run(trajectory):
    frames = [replace(frame, group=f"run={k // 60}") for k, frame in enumerate(trajectory[0]) if k % 60 < 10]
    subset = split(Dataset.from_frames(frames), FRACTIONS, 42).subset
    assert set(subset) == {TRAIN, VAL, TEST} and all(len(set(run)) == 1 for run in subset.reshape(-1, 10))


def test_rattles_of_one_parent_stay_together_unless_they_are_all_there_is():
    parents = list(demo_data(30))
    noise = np.random.default_rng(0).normal
    frames = [replace(f, positions=f.positions + noise(0, 0.05, f.positions.shape)) for _ in range(4) for f in parents]
    subset = split(Dataset.from_frames(frames), FRACTIONS, 42).subset.reshape(4, -1)
    assert (subset == subset[0]).all()
    alone = Dataset.from_frames(as_frames(rattled(bulk("Cu", cubic=True) * 2, seed, 0.05) for seed in range(100)))
    assert np.bincount(split(alone, FRACTIONS, 42).subset).tolist() == [70, 10, 20]


def test_a_users_groups_are_never_cut():
    frames = [replace(frame, group=f"batch={k % 4}") for k, frame in enumerate(demo_data(80))]
    subset = split(Dataset.from_frames(frames), FRACTIONS, 42, method="named").subset.reshape(-1, 4)
    assert (subset == subset[0]).all() and set(subset[0]) == {TRAIN, VAL, TEST}


def test_one_short_run_is_refused_with_remedies(trajectory):
    with pytest.raises(UserError, match=r"too few independent.*--split random"):
        split(Dataset.from_frames(trajectory[0][:14]), FRACTIONS, 42)


def test_what_a_model_has_seen_is_never_held_out(trajectory):
    frames, time = trajectory
    data = Dataset.from_frames([*frames, *demo_data(100)])
    seen = np.zeros(len(data), bool)
    seen[:300] = seen[-40:] = True
    subset = split(data, FRACTIONS, 42, seen).subset
    assert not np.isin(subset[seen], (VAL, TEST)).any()
    assert nearest(np.arange(len(frames)), subset[: len(frames)], TEST, TRAIN) > time


@needs_shared
def test_the_stand_in_set_splits_as_the_reference_study():
    result = split(standin(), FRACTIONS, 42)
    assert np.bincount(result.subset).tolist() == [840, 120, 240]
    assert [len(nested_sample(result.indices(TRAIN), fraction, 42)) for fraction in (0.1, 0.5, 1)] == [84, 420, 840]


@given(st.integers(1, 500), st.floats(0.001, 1), st.floats(0.001, 1), st.integers(0, 99))
def test_subsets_are_nested_and_never_empty(count, first, second, seed):
    smaller, larger = (set(nested_sample(np.arange(count), fraction, seed)) for fraction in sorted((first, second)))
    assert smaller and smaller <= larger


@given(st.integers(0, 300), st.integers(1, 50))
def test_a_sample_keeps_the_order_and_the_size(count, size):
    taken = list(sample(range(count), size, 42))
    assert taken == sorted(set(taken)) and len(taken) == min(count, size)


@given(st.integers(0, 1000))
def test_fingerprints_survive_reordering_wrapping_rotating_and_rounding(seed):
    random, data = np.random.default_rng(seed), demo_data(10)
    turn, changed = Rotation.random(random_state=seed).as_matrix(), []
    for frame in data:
        order = random.permutation(len(frame))
        positions = (frame.positions + random.integers(-1, 2, (len(frame), 3)) @ frame.cell)[order] @ turn
        changed.append(Frame(frame.numbers[order], positions.round(8), (frame.cell @ turn).round(8), frame.pbc))
    assert (fingerprints(Dataset.from_frames(changed)) == fingerprints(data)).all()
    assert len(set(fingerprints(data))) == 10


def test_fingerprints_stay_those_in_users_model_folders():
    data = Dataset.from_frames(as_frames([bulk("LiF", "rocksalt", a=4.07), molecule("H2O")]))
    assert fingerprints(data).tolist() == [9303944225723617335, 6383154206167382911]
