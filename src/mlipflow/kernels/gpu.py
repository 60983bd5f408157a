"""Message passing and the per-atom algebra as Triton kernels. They use nothing that ROCm lacks."""

import linecache
from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from mlipflow.kernels.derivatives import Compiled
from mlipflow.kernels.links import Links
from mlipflow.kernels.plain import Kernels
from mlipflow.kernels.programs import Formula, Program, components, traced

SENDERS = 16  # that one program of `_send` reads at a time
PAIRS = 4  # for each program of `_overlap`
COLUMNS = 256  # for each program of a formula: one to a thread on AMD's devices, two on NVIDIA's
OPTIONS = {"enable_fp_fusion": True}  # the default, of which newer versions warn
_ARITHMETIC = {"sum": "{a} + {b}", "product": "{a} * {b}", "reciprocal": "1 / {a}", "sigmoid": "tl.sigmoid({a})"}


class TritonKernels(Kernels):
    name = "Triton"

    def pointwise(self, formula: Formula, *inputs: Tensor) -> tuple[Tensor, ...]:
        return Compiled.apply(_run, traced(formula, tuple(map(len, inputs))), *inputs)

    def send(self, filters: Tensor, x: Tensor, pairs: Links) -> Tensor:
        if not len(filters):
            return torch.zeros_like(x)
        out, (_, atoms, width) = torch.empty_like(x), x.shape
        lists = pairs.start, pairs.count, pairs.sender, pairs.end
        _send[atoms, 9](out, filters, x, *lists, atoms, width, triton.next_power_of_2(width), SENDERS, **OPTIONS)
        return out

    def overlap(self, a: Tensor, b: Tensor, pairs: Links) -> Tensor:
        count, (_, atoms, width) = len(pairs.first), a.shape
        out = a.new_empty(count, 3, width)
        if count:
            sizes = count, atoms, width, triton.next_power_of_2(width), PAIRS
            _overlap[(triton.cdiv(count, PAIRS),)](out, a, b, pairs.first, pairs.second, *sizes, **OPTIONS)
        return out


# Sizes are not specialised on, so the binary that passed the self-check is the one that runs for every batch.
@triton.jit(do_not_specialize=["atoms"])
def _send(
    out: tl.tensor,
    filters: tl.tensor,
    x: tl.tensor,
    starts: tl.tensor,
    counts: tl.tensor,
    senders: tl.tensor,
    ends: tl.tensor,
    atoms: tl.tensor,
    WIDTH: tl.constexpr,
    ROUNDED: tl.constexpr,
    SENDERS: tl.constexpr,
) -> None:
    atom, component = tl.program_id(0), tl.program_id(1).to(tl.int64)
    rank = (component > 0).to(tl.int32) + (component > 3).to(tl.int32)
    channel = tl.arange(0, ROUNDED)
    start, count = tl.load(starts + atom), tl.load(counts + atom)
    sums = tl.zeros((SENDERS, ROUNDED), x.dtype.element_ty)
    done = 0
    while done < count:
        k = done + tl.arange(0, SENDERS)
        sender = tl.load(senders + start + k, k < count, 0)
        pair = tl.load(ends + start + k, k < count, 0).to(tl.int64) // 2
        real = (k < count)[:, None] & (channel < WIDTH)[None, :]
        weight = tl.load(filters + (pair[:, None] * 3 + rank) * WIDTH + channel[None, :], real, 0.0)
        sums += weight * tl.load(x + (component * atoms + sender[:, None]) * WIDTH + channel[None, :], real, 0.0)
        done += SENDERS
    tl.store(out + (component * atoms + atom) * WIDTH + channel, tl.sum(sums, 0), channel < WIDTH)


@triton.jit(do_not_specialize=["pairs", "atoms"])
def _overlap(
    out: tl.tensor,
    a: tl.tensor,
    b: tl.tensor,
    firsts: tl.tensor,
    seconds: tl.tensor,
    pairs: tl.tensor,
    atoms: tl.tensor,
    WIDTH: tl.constexpr,
    ROUNDED: tl.constexpr,
    PAIRS: tl.constexpr,
) -> None:
    pair = tl.program_id(0).to(tl.int64) * PAIRS + tl.arange(0, PAIRS)
    channel = tl.arange(0, ROUNDED)[None, :]
    real = (pair < pairs)[:, None] & (channel < WIDTH)
    first, second = tl.load(firsts + pair, pair < pairs, 0), tl.load(seconds + pair, pair < pairs, 0)
    i, j = first[:, None] * WIDTH + channel, second[:, None] * WIDTH + channel
    for rank in tl.static_range(3):
        both = tl.zeros((PAIRS, ROUNDED), a.dtype.element_ty)
        for component in tl.static_range(rank * rank, (rank + 1) * (rank + 1)):
            offset = atoms.to(tl.int64) * (component * WIDTH)
            both += tl.load(a + offset + i, real, 0.0) * tl.load(b + offset + j, real, 0.0)
            both += tl.load(a + offset + j, real, 0.0) * tl.load(b + offset + i, real, 0.0)
        tl.store(out + (pair[:, None] * 3 + rank) * WIDTH + channel, both, real)


def _run(program: Program, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
    if columns := inputs[0].shape[1:].numel():
        formula_kernel(program)[(triton.cdiv(columns, COLUMNS),)](*inputs, *outputs, columns, **OPTIONS)


@cache
def formula_kernel(program: Program) -> Any:
    source, scope = _source(program), {"tl": tl, "__name__": __name__}
    name = f"<{program.name}>"
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name  # Triton reads the source back
    exec(compile(source, name, "exec"), scope)
    return triton.jit(
        scope[program.name], do_not_specialize=["columns"], do_not_specialize_on_alignment=_names(program)
    )


def _names(program: Program) -> list[str]:
    return [f"tensor{k}" for k in range(len(program.inputs + program.outputs))]


def _source(program: Program) -> str:
    places = [f"tensor{tensor} + {row} * stride + k" for tensor, row in components(program.inputs + program.outputs)]
    lines = [
        "stride = columns.to(tl.int64)",
        f"k = tl.program_id(0).to(tl.int64) * {COLUMNS} + tl.arange(0, {COLUMNS})",
    ]
    for place, (operation, a, b) in enumerate(program.steps):
        if operation == "input":
            value = f"tl.load({places[a]}, k < stride, 0.0)"
        elif operation == "constant":
            value = f"tl.full(({COLUMNS},), {a!r}, tensor0.dtype.element_ty)"
        else:
            value = _ARITHMETIC[operation].format(a=f"v{a}", b=f"v{b}")
        lines.append(f"v{place} = {value}")
    for number, place in enumerate(program.results, sum(program.inputs)):
        lines.append(f"tl.store({places[number]}, v{place}, k < stride)")
    return "\n    ".join([f"def {program.name}({', '.join(_names(program))}, columns):", *lines]) + "\n"
