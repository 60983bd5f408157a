"""The bodies of `kernels/test_triton.py`."""

import torch
import triton
from kernel_checks import FORMULAS, assert_same_to_second_order, messages_agree, padded_only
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
    floats, sizes = "*fp32", {"WIDTH": 128, "ROUNDED": 128}
    jobs = [
        (gpu._send, [floats] * 3 + ["*i32"] * 4 + ["i32"], sizes | {"SENDERS": gpu.SENDERS}),
        (gpu._overlap, [floats] * 3 + ["*i64"] * 2 + ["i32"] * 2, sizes | {"PAIRS": gpu.PAIRS}),
    ]
    for first in (traced(*each) for each in FORMULAS):
        for program in (first, first.backward, first.backward.backward):
            jobs.append((gpu.formula_kernel(program), [floats] * len(program.inputs + program.outputs) + ["i32"], {}))
    for target in (GPUTarget(*each) for each in targets):
        for kernel, types, constants in jobs:
            signature = dict(zip(kernel.arg_names, types + ["constexpr"] * len(constants), strict=True))
            compiled = triton.compile(triton.compiler.ASTSource(kernel, signature, constants), target, gpu.OPTIONS)
            assert compiled.asm["hsaco" if target.backend == "hip" else "cubin"]
