"""Each numba kernel against its plain form, with two derivatives."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import ROOT
from hypothesis import given
from hypothesis import strategies as st
from kernel_checks import FORMULAS, assert_same_to_second_order, messages_agree, random_links

from mlipflow.kernels.cpu.kernels import CpuKernels
from mlipflow.kernels.cpu.products import multiply
from mlipflow.kernels.plain import Kernels
from mlipflow.kernels.programs import sigmoid
from mlipflow.kernels.series import Curves, Series

OURS, PLAIN = CpuKernels(), Kernels()
seeds = st.integers(0, 10_000)


def numbers(*shape):
    return torch.randn(*shape, dtype=torch.float64)


@pytest.mark.parametrize(("formula", "sizes"), FORMULAS)
def test_formulas(formula, sizes):
    torch.manual_seed(0)
    inputs = [numbers(size, 5, 8) for size in sizes]
    assert_same_to_second_order(lambda kernels, *each: kernels.pointwise(formula, *each), OURS, inputs)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-6), (torch.float64, 1e-14)])
def test_the_sigmoid_is_exact_over_its_whole_range(dtype, tolerance):
    x = torch.cat([torch.linspace(-30, 30, 1596), torch.tensor([-1e30, 1e30, -torch.inf, torch.nan])]).to(dtype)
    (got,) = OURS.pointwise(lambda x: (sigmoid(x),), x.view(1, -1, 16))
    torch.testing.assert_close(got.flatten(), x.sigmoid(), rtol=tolerance, atol=1e-25, equal_nan=True)


@given(seeds, st.integers(1, 9), st.integers(0, 40))
def test_messages(seed, atoms, bonds):
    messages_agree(OURS, seed, atoms, bonds, width=8)


@given(seeds, st.integers(1, 9), st.integers(0, 40))
def test_merged_links_have_each_pair_once_and_every_edge_in_its_pair(seed, atoms, bonds):
    edges = random_links(seed, atoms, bonds)
    pairs, pair = edges.merged()
    ends = torch.stack([edges.first, edges.second]).sort(0).values
    assert torch.equal(torch.stack([pairs.first, pairs.second])[:, pair], ends)
    assert len(pairs.first) == len(set(map(tuple, ends.T.tolist())))


@given(seeds, st.integers(1, 9), st.integers(1, 40))
def test_sums_over_edges(seed, atoms, bonds):
    edges, vectors = random_links(seed, atoms, bonds), numbers(bonds, 3)
    owner = torch.randint(2, (atoms,))
    ends = [numbers(atoms, 8), numbers(atoms, 8)]
    assert_same_to_second_order(lambda kernels, *each: [kernels.at_ends(*each, edges)], OURS, ends)
    geometry = vectors, edges.first, edges.second, owner, 2
    assert_same_to_second_order(lambda kernels, pull: kernels.forces(pull, *geometry), OURS, [numbers(bonds, 3)])


@given(seeds, st.integers(1, 9), st.integers(1, 40), st.booleans())
def test_splines_give_the_series_and_nothing_beyond_the_cutoff(seed, atoms, bonds, frozen):
    edges, series = random_links(seed, atoms, bonds), Series(0.0, 3.0, 32)
    decay = 0.5 ** torch.arange(32.0)[:, None]
    radial, filters = Curves(series, decay * numbers(32, 4)), Curves(series, decay * numbers(32, 24))
    vectors, x, slot = 1.5 * numbers(bonds, 3), numbers(9, atoms, 8), torch.randint(4, (atoms,))

    def results(kernels):
        inputs = [each.clone().requires_grad_() for each in (vectors, x)]
        around = kernels.surroundings(series, kernels.topology(edges, frozen), edges.first, edges.second, inputs[0])
        outputs = [*around.moments(radial, slot, 4), around.messages(filters, inputs[1])]
        return [*outputs, *torch.autograd.grad(sum(each.square().sum() for each in outputs), inputs)]

    got = results(OURS)
    torch.testing.assert_close(got, results(PLAIN), rtol=1e-7, atol=1e-7)
    assert not got[3][vectors.norm(dim=1) > 3].any()


@given(st.integers(0, 60), st.sampled_from([0, 3, 128, 300]), st.sampled_from([5, 16, 96, 128]), st.booleans())
def test_matrix_products(rows, inner, columns, transposed):
    a = torch.randn(3, inner, rows).mT if transposed else torch.randn(3, rows, inner)
    b, bias, which = torch.randn(2, inner, columns), torch.randn(columns), np.array([1, 0, 1])
    torch.testing.assert_close(multiply(a, b, which, bias), a @ b[which] + bias, rtol=1e-4, atol=1e-4)


TRAINED = """
import torch, helpers
from mlipflow import demo
from mlipflow.models.io import load_model
from mlipflow.training.training import Training
from mlipflow.training.recipes import Recipe
model, data = load_model(demo.FOUNDATION), helpers.demo_data(8)
Training(data, None, Recipe(lr=1e-3, epochs=2, batch_size=4), 0).fit(model)
model.network.freeze()
print(model.predict(data).forces.tolist())
"""


def test_kernels_are_cached_and_then_give_the_very_same_numbers(tmp_path):
    def run():
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
        output = subprocess.check_output([sys.executable, "-c", TRAINED], cwd=ROOT / "tests", env=environment)
        return output, {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.nbc")}

    compiling = run()
    assert len(compiling[1]) > 20 and run() == compiling
