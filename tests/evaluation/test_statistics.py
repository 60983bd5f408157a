from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import ERRORS, demo_data

from mlipflow import demo
from mlipflow.data.dataset import Dataset
from mlipflow.data.predictions import Predictions
from mlipflow.evaluation.choice import Candidate, recommended
from mlipflow.evaluation.comparisons import compare, doubled
from mlipflow.evaluation.errors import Scores, force_slope, score
from mlipflow.evaluation.intervals import Sums, interval
from mlipflow.evaluation.physics import physical_checks
from mlipflow.evaluation.verdicts import Checks, Repulsion, ShortMd
from mlipflow.models.io import load_model
from mlipflow.targets import POTENTIAL


def test_errors_are_per_atom_per_component_and_over_nine_stress_components():
    data = demo_data(6)
    energy, forces, stress = Predictions.labels_of(data)
    shear = np.array([[0, 1, 0], [1, 0, 0], [0, 0, 0]]) / 160.21766208
    predicted = Predictions(energy + 0.002 * data.natoms, forces + np.array([0.03, 0, 0]), stress + shear)
    errors = score(data, predicted, np.arange(6), target=POTENTIAL).flat()
    assert [errors[key] for key in ERRORS] == pytest.approx([2, 10, 2 / 9])
    squares = [errors[key] for key in ("energy_rmse_mev_atom", "force_rmse_mev_a", "stress_rmse_gpa")]
    assert squares == pytest.approx([2, 30 / 3**0.5, 2**0.5 / 3])


def test_an_absent_label_is_none_and_a_partial_one_counts_where_it_exists():
    data = Dataset.from_frames(
        replace(f, stress=None, forces=f.forces if k else None) for k, f in enumerate(demo_data(3))
    )
    predicted = Predictions(data.rows["energy"], np.nan_to_num(data.atoms["force"]) + 0.01, np.zeros((3, 3, 3)))
    errors = score(data, predicted, np.arange(3), target=POTENTIAL).flat()
    assert errors["stress_mae_gpa"] is None and errors["force_mae_mev_a"] == pytest.approx(10)


@pytest.mark.parametrize("groups", [12, 60, 240])
def test_intervals_cover_the_truth_about_as_often_as_they_claim(groups):
    """Skewed errors, shared within groups of unequal size."""
    random, covered = np.random.default_rng(groups), []
    for _ in range(300):
        sizes = random.integers(1, 9, groups)
        level = np.repeat(random.lognormal(-0.18, 0.6, groups), sizes)
        errors = level * random.exponential(1, sizes.sum())
        low, high = interval(Sums(errors, np.ones(len(errors))).by(np.repeat(np.arange(groups), sizes)))
        covered.append(low < 1 < high)
    assert 0.91 <= np.mean(covered) <= 0.98


def test_with_one_dominant_group_an_interval_stays_positive_and_covers():
    """As in mlearn's test sets: a dozen MD frames that count as one group, beside a few single structures."""
    random, covered, lowest = np.random.default_rng(0), [], []
    for _ in range(300):
        sizes = random.permutation([14, 3, *[1] * 8])
        sums = Sums(sizes * random.lognormal(-0.32, 0.8, len(sizes)), sizes)
        low, high = interval(sums)
        covered.append(low < 1 < high), lowest.append(low / sums.mean())
    assert min(lowest) > 0.01 and np.mean(covered) >= 0.9


def test_few_groups_get_no_interval():
    assert interval(Sums(np.arange(4.0), np.ones(4))) is None


def test_pairing_finds_a_small_real_difference_and_calls_noise_noise():
    random, ones = np.random.default_rng(0), np.ones(100)
    hardness = random.lognormal(0, 1, 100)

    def case(scale):
        return Sums(hardness * scale * random.normal(1, 0.05, 100), ones)

    assert compare([case(0.9)], [case(1)])["verdict"] == "lower"
    assert np.mean([compare([case(1)], [case(1)])["verdict"] == "noise" for _ in range(60)]) > 0.8
    assert compare([case(s) for s in (0.6, 0.9, 1.2)], [case(1) for _ in range(3)])["verdict"] == "noise"


def test_doubling_follows_a_power_law_and_needs_three_sizes():
    hardness, sizes = np.random.default_rng(0).lognormal(0, 0.5, 100), [50, 100, 200, 400]
    cases = [[Sums(hardness * size**-0.3, np.ones(100))] for size in sizes]
    estimate = doubled(sizes, cases)
    assert estimate["interval"][0] < estimate["estimate"] == pytest.approx(hardness.mean() * 800**-0.3)
    assert doubled(sizes[:2], cases[:2]) is None


def candidate(*errors, md="passed"):
    found = {"passed": md == "passed", "collapsed": md == "collapsed", "drift_mev_atom": 1, "structures": 1}
    checks = Checks(
        repulsion=Repulsion(passed=True, pairs=1, failed=[]), md=ShortMd(**found, temperature_k=1, time_fs=1)
    )
    return Candidate(
        Scores(mae=dict(zip(ERRORS, errors, strict=True)), rmse={}, intervals={}, n_structures=1, n_groups=1), checks
    )


@pytest.mark.parametrize(
    ("worse", "better"),
    [
        (candidate(2, 2, 2), candidate(3, 1, 1)),
        (candidate(2000, 0, 1), candidate(1.9, 0, 1)),  # one-atom cells
        (candidate(2000, 1e-12, None), candidate(1.9, 1e-5, None)),
        (candidate(1, None, 1), candidate(5, 5, 5)),  # its forces are not finite
        (candidate(1, 1, 1, md="drifted"), candidate(2, 2, 2)),
        (candidate(1, 1, 1, md="collapsed"), candidate(2, 2, 2, md="drifted")),
        (candidate(2, 2, 2, md="collapsed"), candidate(1, 1, 1, md="collapsed")),
    ],
)
def test_the_recommendation(worse, better):
    assert (recommended([worse, better], POTENTIAL), recommended([better, worse], POTENTIAL)) == (1, 0)


def test_the_physical_checks_pass_a_sound_model_and_catch_broken_ones():
    data, model = demo_data(20), load_model(demo.FOUNDATION)
    checks = physical_checks(model, data, 600)
    assert checks.repulsion.passed and checks.md.passed and force_slope(data, model.predict(data)) > 0.9
    model.network.scale *= 0.6
    assert force_slope(data, model.predict(data)) < 0.7
    model.network.scale *= -20
    checks = physical_checks(model, data, 600)
    assert not checks.repulsion.passed and not checks.md.passed
    with torch.no_grad():
        model.network.stock.linear.weight.fill_(np.nan)
    assert physical_checks(model, data, 600).md.collapsed
