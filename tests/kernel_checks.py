"""Comparisons with the plain form, for the numba kernels and for Triton's."""

import torch
from torch.utils._pytree import tree_leaves

from mlipflow.kernels.derivatives import Send
from mlipflow.kernels.links import Links
from mlipflow.kernels.plain import Kernels
from mlipflow.models import m3gnet
from mlipflow.models.tensornet import algebra

# Each with the number of components of its arguments.
FORMULAS = [
    (algebra.embedded, (9, 9, 1)),
    (algebra.followed_by(algebra.gated, algebra.normalised), (9, 3)),
    (algebra.interaction_o3, (9, 9)),
    (algebra.followed_by(algebra.updated, algebra.normalised), (9, 9)),
    (algebra.followed_by(algebra.updated, algebra.norms_by_rank), (9, 9)),
    (m3gnet._plus_weighted, (1, 1, 1, 1)),
]


def assert_same_to_second_order(function, kernels, inputs):
    def results(kernels):
        given = [each.clone().requires_grad_() for each in inputs]
        outputs = function(kernels, *given)
        first = torch.autograd.grad(sum(each.sin().sum() for each in outputs), given, create_graph=True)
        return [*outputs, *first, *torch.autograd.grad(sum(each.sin().sum() for each in first), given)]

    torch.testing.assert_close(results(kernels), results(Kernels()), rtol=1e-8, atol=1e-8)


def random_links(seed, atoms, bonds):
    """With bonds of an atom to itself, repeated bonds, and atoms with none."""
    torch.manual_seed(seed)
    return Links.of(*torch.randint(atoms, (2, bonds)), atoms)


def messages_agree(kernels, seed, atoms, bonds, width):
    pairs = random_links(seed, atoms, bonds)
    inputs = [0.3 * torch.randn(*shape, width, dtype=torch.float64) for shape in ((bonds, 3), (9, atoms))]
    assert_same_to_second_order(lambda kernels, *each: [Send.apply(*each, pairs, kernels)], kernels, inputs)


def padded_only(work):
    """In place of a capture: each replay runs the code again."""

    def again():
        for old, new in zip(tree_leaves(outputs), tree_leaves(work()), strict=True):
            if old is not None:
                old.copy_(new)

    return (outputs := work()), again
