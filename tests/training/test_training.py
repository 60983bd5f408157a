from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import as_frames, awkward_structures, demo_data

from mlipflow import demo
from mlipflow.data.dataset import Dataset
from mlipflow.data.elements import NUMBERS, SYMBOLS
from mlipflow.flows.plan import recipe_for
from mlipflow.models.io import load_model
from mlipflow.models.references import fit_shift, roughness, with_atom_energies
from mlipflow.study import Study
from mlipflow.training import loop
from mlipflow.training.batches import Examples
from mlipflow.training.learner import Learner, Validator
from mlipflow.training.objective import learning_rate, loss_and_errors
from mlipflow.training.training import Training

REFERENCE = recipe_for(Study(recipe="reference"), "fine-tuned")
DEFAULT = replace(recipe_for(Study(), "fine-tuned"), lr=3e-4, epochs=4, batch_size=4, energy_weight=1)


@pytest.fixture(scope="module")
def data():
    return demo_data(16)


def started(case, scratch=False, dtype=torch.float32):
    return case.start(load_model(demo.FOUNDATION, dtype), scratch, {"Li": -2.4})


def test_before_its_first_step_a_fine_tuned_case_is_zero_shot_with_the_same_references(data):
    foundation = load_model(demo.FOUNDATION)
    foundation.references = with_atom_energies(foundation.references, {"Li": -2.4})
    np.testing.assert_array_equal(
        started(Training(data, data, REFERENCE, 0)).predict(data)[0], foundation.predict(data)[0]
    )


def test_scratch_keeps_the_foundations_elements_cutoff_and_scale_and_follows_the_seed(data):
    foundation = load_model(demo.FOUNDATION).network
    first, again, other = (started(Training(data, data, REFERENCE, seed), scratch=True) for seed in (0, 0, 1))
    assert all(getattr(first.network, name) == getattr(foundation, name) for name in ("elements", "cutoff", "scale"))
    assert (first.predict(data).forces == again.predict(data).forces).all()
    assert (first.predict(data).forces != other.predict(data).forces).any()


def test_the_reference_schedule_is_torchs_cosine_stepped_once_an_epoch():
    optimizer = torch.optim.Adam([torch.zeros(1, requires_grad=True)], lr=2e-4)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=150, eta_min=2e-6)
    for epoch in range(150):
        assert [learning_rate(REFERENCE, 6 * epoch + k, 6) for k in (0, 5)] == pytest.approx(schedule.get_last_lr() * 2)
        optimizer.step()
        schedule.step()


def test_the_reference_loss_is_huber_on_energy_per_atom_forces_and_stress_in_gpa(data):
    model = load_model(demo.FOUNDATION, torch.float64)
    energy, forces, stress = model.predict(data)

    def huber(difference):
        return np.where(abs(difference) < 1, difference**2 / 2, abs(difference) - 0.5).mean()

    expected = huber((energy - data.rows["energy"]) / data.natoms) + huber(forces - data.atoms["force"])
    expected += 0.1 * huber((stress - data.rows["stress"]) * 160.21766208)
    assert Validator(Examples(data, model), REFERENCE, True)()[0] == pytest.approx(expected)


def test_a_batch_in_bounded_parts_has_the_gradient_of_the_whole(data):
    def gradient(micro_batch_size):
        model = load_model(demo.FOUNDATION, torch.float64)
        model.network.train().micro_batch_size = micro_batch_size
        parts = list(Examples(data, model).micro_batches(np.arange(len(data))))
        learner = Learner(model.network, replace(DEFAULT, optimizer="adam", clip=None), True)
        learner.step(iter(parts), 0, 1e-3)
        return len(parts), 10 * learner.optimizer.mean.numpy()

    (one, whole), (many, summed) = gradient(10**9), gradient(1000)
    assert (one, many > 3) == (1, True)
    assert whole.any() and summed == pytest.approx(whole, abs=1e-7)


def test_several_threads_learn_and_predict_what_one_does(data):
    def trained(threads):
        torch.set_num_threads(threads)
        case = Training(data, data, replace(REFERENCE, epochs=2), 0)
        case.fit(model := started(case, dtype=torch.float64))
        model.network.freeze()
        return model.predict(data).forces

    before = torch.get_num_threads()
    try:
        alone, shared, again = map(trained, (1, 3, 3))
    finally:
        torch.set_num_threads(before)
    np.testing.assert_allclose(shared, alone, atol=1e-8)
    np.testing.assert_array_equal(shared, again)


@pytest.mark.parametrize("recipe", [DEFAULT, replace(REFERENCE, epochs=4, batch_size=4)])
def test_a_resumed_run_equals_an_uninterrupted_one(data, recipe, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    case = Training(data, data, recipe, 0)
    expected = case.fit(whole := started(case))
    case.fit(started(case), tmp_path / "checkpoint.pt", epochs=2)
    seen = []
    history = case.fit(resumed := started(case), tmp_path / "checkpoint.pt", lambda _, epochs: seen.append(epochs))
    assert seen[0] > 2 and history.curve == expected.curve
    np.testing.assert_array_equal(resumed.predict(data).energy, whole.predict(data).energy)


@pytest.mark.parametrize(
    "damage", [lambda content: content[:5000], lambda c: c[:9000] + bytes(4096) + c[13096:], lambda _: b""]
)
def test_after_a_damaged_checkpoint_training_starts_again(data, damage, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    case, checkpoint = Training(data, data, replace(DEFAULT, epochs=2), 0), tmp_path / "checkpoint.pt"
    expected = case.fit(started(case), checkpoint)
    checkpoint.write_bytes(damage(checkpoint.read_bytes()))
    seen = []
    assert case.fit(started(case), checkpoint, lambda _, epochs: seen.append(epochs)).curve == expected.curve
    assert seen[0] < 1


@pytest.mark.parametrize(("count", "offsets"), [(60, (0, 0.3, 1)), (20, (0, 0.001, 1))])
def test_a_constant_for_each_element_changes_no_error(count, offsets):

    def errors(size):
        constants = -13.6 * size * np.arange(len(SYMBOLS)) ** 2.4
        frames = (replace(frame, energy=frame.energy + constants[frame.numbers].sum()) for frame in demo_data(count))
        case = Training(shifted := Dataset.from_frames(frames), shifted, replace(DEFAULT, epochs=1, loss="huber"), 0)
        return [row["val_energy"] for row in case.fit(case.start(load_model(demo.FOUNDATION), False, {})).curve]

    first, *others = map(errors, offsets)
    assert first[0] < 0.06 and all(other == pytest.approx(first, abs=2e-4) for other in others)


def test_one_structure_trains_with_a_larger_batch(data):
    one = data.take(np.array([0]))
    case = Training(one, one, replace(DEFAULT, batch_size=16, epochs=10), 0)
    history = case.fit(started(case))
    assert history.curve[-1]["val_loss"] < history.curve[0]["val_loss"]


def test_mixed_labels_and_kinds_of_structure_train(data):
    teacher, frames = load_model(demo.FOUNDATION), as_frames(awkward_structures().values())
    for k, frame in enumerate(frames):
        energy, forces, stress = teacher.predict([frame])
        frame.energy, frame.forces = energy[0] + 0.1 if k % 3 else None, 1.2 * forces if k != 1 else None
        frame.stress = stress[0] if k == 2 else None
    mixed = Dataset.from_frames([*frames, data[0]])
    case = Training(mixed, mixed, replace(DEFAULT, batch_size=1, epochs=20), 0)
    history = case.fit(started(case))
    assert not history.stopped and history.best_epoch > 0


def test_the_starting_model_is_kept_when_training_only_harms(data):
    case = Training(data, demo_data(30).take(np.arange(16, 30)), replace(REFERENCE, lr=0.1, epochs=2), 0)
    before = (model := started(case)).predict(data).forces
    assert case.fit(model).best_epoch == 0
    np.testing.assert_array_equal(model.predict(data).forces, before)


@pytest.mark.parametrize("optimizer", ["adam", "soap"])
def test_divergence_stops_clearly_and_keeps_the_best_weights(data, optimizer):
    case = Training(data, data, replace(DEFAULT, lr=1e12, clip=None, optimizer=optimizer), 0)
    history = case.fit(model := started(case))
    assert "diverged" in history.stopped and np.isfinite(model.predict(data).forces).all()


def test_replay_holds_the_foundations_forces_and_the_cases_energy_scale(data):
    from helpers import read

    other = read(demo.OTHER).data
    replay, held_out = other.take(np.arange(30)), other.take(np.arange(30, 60))
    drifts = []
    for rehearsed in (None, replay):
        case = Training(data, None, replace(DEFAULT, epochs=15, lr=2e-3), 0, rehearsed)
        before = (model := started(case)).predict(held_out)
        case.fit(model)
        after = model.predict(held_out)
        drifts.append(np.abs(after.forces - before.forces).mean())
    assert drifts[1] < 0.8 * drifts[0]
    assert np.abs((after.energy - before.energy) / held_out.natoms).mean() < 0.1


def test_references_are_recovered_and_reach_unseen_elements():
    data = demo_data(150)
    shift = np.full(len(SYMBOLS), -0.5) + 0.02 * np.arange(len(SYMBOLS))
    fitted = fit_shift(data, data.rows["energy"] - data.composition @ shift)
    present = [NUMBERS[element] for element in data.elements]
    assert fitted[present] == pytest.approx(shift[present], abs=1e-4)
    assert fitted[NUMBERS["P"]] == pytest.approx(shift[NUMBERS["P"]], abs=0.05)


def test_a_free_atoms_peculiarity_is_taken_out_of_an_unseen_elements_reference():
    data, numbers = demo_data(150), np.arange(len(SYMBOLS))
    peculiar = np.where(np.isin(numbers, np.arange(2, 100, 3)), np.random.default_rng(0).normal(size=len(numbers)), 0)
    energies = dict(zip(SYMBOLS[1:], (-0.3 * numbers + peculiar)[1:], strict=True))
    hint = roughness(np.zeros(len(SYMBOLS)), energies)
    predicted = data.rows["energy"] + data.composition @ peculiar
    unseen = np.setdiff1d(numbers[2:40], data.atoms["number"])
    plain, hinted = (np.abs(fit_shift(data, predicted, hint=each) + peculiar)[unseen].mean() for each in (None, hint))
    assert hinted < 0.8 * plain


@pytest.mark.parametrize("count", [12, 150])
def test_a_structure_that_the_model_gets_wildly_wrong_does_not_move_the_references(count):
    data = demo_data(150)
    if count == 12:
        data = Dataset.from_frames(replace(data[0], energy=0.01 * k) for k in range(count))
    predicted = data.rows["energy"] + 3 * data.natoms
    predicted[0] += 30 * data.natoms[0]
    assert (data.composition @ fit_shift(data, predicted)) / data.natoms == pytest.approx(-3, abs=0.01)


def test_with_one_stoichiometry_the_undetermined_part_stays_at_its_prior():
    frames = as_frames([awkward_structures()["compound"]] * 5)
    data = Dataset.from_frames(replace(frame, energy=-30.0) for frame in frames)
    shift = fit_shift(data, np.zeros(5))
    assert data.composition @ shift == pytest.approx(-30, abs=1e-4)
    assert shift[NUMBERS["Li"]] == pytest.approx(2 * shift[NUMBERS["O"]]) and np.count_nonzero(shift.round(9)) == 2


def test_a_structures_weight_scales_its_share_of_the_loss():
    frames, model = list(demo_data(3)), load_model(demo.FOUNDATION)

    def loss(*weighted):
        examples = Examples(
            Dataset.from_frames(replace(frames[k], weight=w) for k, w in weighted), model, weighted=True
        )
        batches = examples.micro_batches(np.arange(3))
        return sum(
            loss_and_errors(model.network, each, replace(DEFAULT, energy_weight=1), True)[0].item() for each in batches
        )

    alone = [loss(*((k, float(k == chosen)) for k in range(3))) for chosen in range(3)]
    assert loss((0, 1), (1, 3), (2, 0)) == pytest.approx(0.25 * alone[0] + 0.75 * alone[1], rel=1e-5)
    assert alone[0] != pytest.approx(alone[1], rel=0.01)
