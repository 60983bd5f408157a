"""The bodies of `kernels/test_triton.py`."""

from unittest.mock import Mock

import torch
import triton
from kernel_checks import FORMULAS, assert_same_to_second_order, messages_agree, padded_only, random_links
from triton.backends.compiler import GPUTarget

from mlipflow import demo
from mlipflow.kernels import gpu
from mlipflow.kernels.programs import traced
from mlipflow.models import self_check
from mlipflow.models.io import load_model


def interpret():
    kernels = gpu.TritonKernels()
    for formula, sizes in FORMULAS:
        inputs = [torch.randn(size, 23, 12, dtype=torch.float64) for size in sizes]
        assert_same_to_second_order(lambda k, *each, formula=formula: k.pointwise(formula, *each), kernels, inputs)
    for atoms, bonds, width in ((1, 0, 8), (3, 41, 12)):
        messages_agree(kernels, 0, atoms, bonds, width)

    # The interpreter's work can't be recorded.
    self_check.fastest_kernels, self_check.capture_for = lambda device: kernels, lambda network: padded_only
    chosen = load_model(demo.FOUNDATION).network.acceleration
    assert (str(chosen), chosen.notes) == ("Triton, with replayed graphs", [])


def compile_for(*targets):
    """Through Triton's own launch, with its binding of arguments, up to the point where it would need a device."""
    binaries, launch = [], triton.JITFunction.run
    triton.JITFunction.run = lambda self, *args, **options: binaries.append(
        launch(self, *args, **options | {"warmup": True})
    )
    kernels, x, pairs = gpu.TritonKernels(), torch.zeros(9, 5, 128), random_links(0, 5, 7)
    for device, target in enumerate(GPUTarget(*each) for each in targets):
        driver = Mock(**{"get_current_target.return_value": target, "get_current_device.return_value": device})
        triton.runtime.driver.set_active(driver)
        binaries.clear()
        kernels.send(kernels.overlap(x, x, pairs), x, pairs)
        for first in (traced(*each) for each in FORMULAS):
            for program in (first, first.backward, first.backward.backward):
                gpu._run(program, *([x[:count] for count in each] for each in (program.inputs, program.outputs)))
        assert len(binaries) == 2 + 3 * len(FORMULAS)
        assert all(each.asm["hsaco" if target.backend == "hip" else "cubin"] for each in binaries)
