"""Our stacked optimiser against pytorch_optimizer's SOAP and torch's AdamW."""

import pytest
import torch
from pytorch_optimizer import SOAP

from mlipflow.kernels.plain import Kernels
from mlipflow.training.optimizer import Optimizer
from mlipflow.training.recipes import Recipe

# Sides that are rotated are the shorter ones, so that the first gradient settles their bases.
SHAPES = [(6, 6), (4, 20), (7,), (6, 6), (20, 5), (1, 30), (20, 30)]


@pytest.mark.parametrize("name", ["soap", "adam"])
def test_thirty_clipped_steps_equal_the_librarys(name):
    torch.manual_seed(0)
    ours = [torch.randn(shape, dtype=torch.float64).requires_grad_() for shape in SHAPES]
    theirs = [weight.detach().clone().requires_grad_() for weight in ours]
    optimizer = Optimizer(ours, Recipe(optimizer=name, soap_width=10, weight_decay=0.01, clip=30.0), Kernels())
    options = {"lr": 0.01, "weight_decay": 0.01}
    oracle = (
        SOAP(theirs, max_precondition_dim=10, **options) if name == "soap" else torch.optim.AdamW(theirs, **options)
    )
    for step in range(30):
        for weight, twin in zip(ours, theirs, strict=True):
            weight.grad = torch.randn_like(weight) * torch.linspace(0.5, 1.5, weight.shape[-1])
            twin.grad = weight.grad.clone()
        optimizer.update(torch.cat([each.grad.flatten() for each in optimizer.weights]), optimizer.rates(step, 0.01))
        optimizer.after(step)
        torch.nn.utils.clip_grad_norm_(theirs, 30.0)
        oracle.step()
    torch.testing.assert_close(ours, theirs, rtol=0, atol=2e-5)
