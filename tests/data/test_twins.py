"""No twin crosses the split, whatever was done to it."""

from functools import cache

import numpy as np
import pytest
from ase import Atoms, units
from ase.build import bulk, make_supercell, molecule
from ase.calculators.emt import EMT
from ase.md.langevin import Langevin
from helpers import as_frames, awkward_structures, demo_data, rattled
from hypothesis import example, given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from mlipflow.data.assign import Assignment
from mlipflow.data.dataset import Dataset
from mlipflow.data.frame import Frame, Source
from mlipflow.data.roles import Role, Subset
from mlipflow.data.seen import Seen
from mlipflow.data.sets import Pool
from mlipflow.data.twins import Likeness
from mlipflow.errors import UserError

TRAIN, VAL, TEST, GAP, *_ = Subset
CELLS = ([[1, 0, 0], [3, 1, 0], [-2, 1, 1]], [[0, 1, 0], [0, 0, 1], [1, 0, 0]], [[2, 0, 0], [0, 1, 0], [0, 0, 1]])


def reordered(atoms, random):
    return atoms[random.permutation(len(atoms))]


def rotated(atoms, random):
    turn = Rotation.random(random_state=random).as_matrix()
    return Atoms(atoms.numbers, (atoms.positions + random.normal(size=3)) @ turn, cell=atoms.cell @ turn, pbc=atoms.pbc)


def recelled(atoms, random):
    return make_supercell(atoms, CELLS[random.integers(3)]) if atoms.pbc.all() else atoms


def nudged(atoms, random):
    return rattled(atoms, random.integers(10**6), 0.005)


CHANGES = st.lists(st.sampled_from([reordered, rotated, recelled, nudged]), unique=True)


def changed(atoms, changes, random):
    for change in changes:
        atoms = change(atoms, random)
    return atoms


def subsets(frames, roles=Role.DATA):
    data = Dataset.from_frames(frames)
    pool = Pool(data, np.broadcast_to(roles, len(data)), np.full(len(data), Subset.UNASSIGNED))
    return Assignment(pool, Seen(), []).sets((0.1, 0.2), 42, "grouped").subset


@cache
def unrelated(kind):
    """Of one formula each, but for the compounds."""
    if kind == "compounds":
        return [frame.to_atoms() for frame in demo_data(40)]
    parent = {"molecules": molecule("CH3CH2OH"), "crystals": bulk("CuAu", "rocksalt", a=5) * 2}[kind]
    return [rattled(parent, seed, 0.12) for seed in range(40)]


@given(st.sampled_from(["compounds", "molecules", "crystals"]), CHANGES, st.integers(1, 3), st.integers(0, 999))
@example("compounds", [reordered, recelled, nudged], 1, 0)  # noise on a supercell
@example("molecules", [rotated], 2, 2)  # orientations that can be lined up like a run
def test_no_twin_crosses_and_unrelated_structures_land_on_both_sides(kind, changes, copies, seed):
    random, originals = np.random.default_rng(seed), unrelated(kind)
    parents = random.permutation(np.r_[np.arange(40), random.integers(40, size=40 * copies)])
    subset = subsets(as_frames(changed(originals[k], changes, random) for k in parents))
    train, val, test = (set(parents[subset == each]) for each in (TRAIN, VAL, TEST))
    assert not train & (val | test) and not val & test
    assert len(train) >= 20 and len(test) >= 4 and (subset == GAP).mean() < 0.1


@given(st.sampled_from(["compounds", "molecules", "crystals"]), CHANGES, st.integers(0, 999))
def test_a_model_knows_twins_of_what_it_has_seen_and_nothing_else(kind, changes, seed):
    random, originals = np.random.default_rng(seed), unrelated(kind)
    seen = Seen.of(Dataset.from_frames(as_frames(originals[:20])))
    again = Dataset.from_frames(as_frames(changed(atoms, changes, random) for atoms in originals))
    assert seen.among(again).tolist() == [True] * 20 + [False] * 20


@cache
def run():
    atoms = bulk("Cu", cubic=True) * (2, 2, 1)
    atoms.symbols[:3], atoms.calc = "Ni3", EMT()
    dynamics = Langevin(atoms, 3 * units.fs, temperature_K=900, friction=0.2, fixcm=False, rng=np.random.default_rng(0))
    dynamics.run(100)
    return [atoms.copy() for _ in dynamics.irun(599)]


ALL = np.arange(600)
FILES = {
    "a subsample": [ALL, ALL[::10]],
    "interleaved": [ALL[ALL % 10 > 0], ALL[::10]],
    "halves": [ALL[::2], ALL[1::2]],
    "overlapping restarts": [ALL[:250], ALL[200:450], ALL[400:]],
    "one run": [ALL],
}


@given(st.sampled_from(list(FILES)), CHANGES, st.booleans(), st.booleans(), st.integers(0, 999))
@example("interleaved", [reordered], False, True, 0)  # a frame's nearest all lie on one side
@example("overlapping restarts", [recelled, nudged], False, False, 174)
def test_no_held_out_frame_of_a_run_is_close_in_time_to_training(files, changes, named, frame_by_frame, seed):
    frames, random = [], np.random.default_rng(seed)
    for k, times in enumerate(FILES[files]):
        for time in times:
            own = random if frame_by_frame else np.random.default_rng([seed, k])
            atoms = changed(run()[time], changes, own)
            frames.append(Frame.from_atoms(atoms, source=Source(str(k)), group=f"run={k}" * named))
    subset, times = subsets(frames), np.concatenate(FILES[files])
    assert np.abs(times[subset == TRAIN][:, None] - times[np.isin(subset, (VAL, TEST))]).min() > 3
    assert len(set(times[subset == TRAIN])) > 200 and len(set(times[subset == TEST])) > 30


def test_the_users_test_set_keeps_its_frames_and_training_loses_their_twins():
    random, originals = np.random.default_rng(0), unrelated("compounds")
    tested = [changed(atoms, [nudged, recelled, rotated], random) for atoms in originals[:5]]
    subset = subsets(as_frames(originals + tested), [Role.DATA] * 40 + [Role.TEST_DATA] * 5)
    assert (subset[:5] == GAP).all() and (subset[40:] == TEST).all() and GAP not in subset[5:]
    with pytest.raises(UserError, match="near-twins"):
        subsets(as_frames(run()), np.where(ALL % 3, Role.DATA, Role.TEST_DATA))


def test_defects_slabs_and_other_decorations_are_no_twins():
    crystal = bulk("Cu", cubic=True) * 4
    slab, alloys = crystal.copy(), [bulk("Cu", cubic=True) * 2 for _ in range(2)]
    slab.center(vacuum=8, axis=2)
    for atoms, gold in zip(alloys, ([0, 1], [0, 12]), strict=True):
        atoms.symbols[gold] = "Au2"
    likeness = Likeness.of(Dataset.from_frames(as_frames([crystal, crystal[1:], slab, *alloys])))
    assert not len(likeness.pairs(np.arange(5), np.arange(5)).first)


def test_frames_with_few_degrees_of_freedom_can_still_be_split():
    subset = subsets(as_frames(rattled(bulk("LiF", "rocksalt", a=4), seed, 0.05) for seed in range(200)))
    assert (subset == TEST).sum() >= 30 and (subset == GAP).sum() <= 10


@pytest.mark.parametrize("name", awkward_structures())
def test_surroundings_depend_on_no_order_rotation_or_cell(name):
    atoms, random = awkward_structures()[name], np.random.default_rng(0)
    copies = [atoms, *(changed(atoms, [recelled, rotated, reordered], random) for _ in range(4))]
    overall = Likeness.of(Dataset.from_frames(as_frames(copies))).sketches["overall"]
    assert np.abs(overall - overall[0]).max() < 1e-4


def test_sketches_stay_those_in_users_model_folders():
    frame = Frame.from_atoms(bulk("LiF", "rocksalt", a=4.07))
    (sketch,) = Seen.of(Dataset.from_frames([frame])).sketches
    assert sketch["composition"] == 10924260235943212351
    assert sketch["sample"][0, :3].tolist() == pytest.approx([-3.62083, 1.54913, -0.98773], abs=1e-4)
