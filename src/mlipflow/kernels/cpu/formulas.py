"""A formula's program as one pass over its inputs."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import make_array
from torch import Tensor

from mlipflow.kernels.cpu.launch import Kernel
from mlipflow.kernels.cpu.vectors import FUSE, Vector, as_vectors, emit_load, emit_store
from mlipflow.kernels.programs import Program, components

WIDTH = 16


def run(program: Program, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
    width = math.gcd(inputs[0].shape[-1], WIDTH)
    arrays = [as_vectors(each, width).reshape(len(each), -1) for each in (*inputs, *outputs)]
    columns = arrays[0].shape[1]
    _kernel(program)(columns, columns * (len(program.steps) + 10), *arrays)


@cache
def _kernel(program: Program) -> Kernel:
    # The steps go straight to LLVM: numba would take seconds to type so many lines of Python.
    @intrinsic
    def compute(typing: Any, arrays: Any, column: Any) -> Any:
        return types.none(arrays, column), lambda *arguments: _emit(program, *arguments)

    def body(first: int, last: int, *arrays: Any) -> None:
        for column in range(first, last):
            compute(arrays, column)

    return Kernel(body, program.name)


def _emit(program: Program, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    kind = signature.args[0].dtype
    vector = Vector.of(kind.dtype)
    arrays = [make_array(kind)(context, builder, each) for each in cgutils.unpack_tuple(builder, arguments[0])]
    places = components(program.inputs + program.outputs)

    def pointer(number: int) -> Any:
        tensor, component = places[number]
        indices = [context.get_constant(types.intp, component), arguments[1]]
        return cgutils.get_item_pointer(context, builder, kind, arrays[tensor], indices)

    def constant(number: float) -> Any:
        return context.get_value_type(vector)([number] * vector.width)

    values: list[Any] = []
    for operation, a, b in program.steps:
        if operation == "input":
            value = emit_load(context, builder, vector, pointer(a))
        elif operation == "constant":
            value = constant(a)
        elif operation == "reciprocal":
            value = builder.fdiv(constant(1.0), values[a])
        elif operation == "sigmoid":
            power = _emit_exp(builder, vector, builder.fneg(values[a]))
            value = builder.fdiv(constant(1.0), builder.fadd(constant(1.0), power))
        else:
            value = (builder.fadd if operation == "sum" else builder.fmul)(values[a], values[b], flags=FUSE)
        values.append(value)
    for number, place in enumerate(program.results, sum(program.inputs)):
        emit_store(builder, values[place], pointer(number))


def _emit_exp(builder: Any, vector: Vector, x: Any) -> Any:
    """e^x as 2^n times a Taylor series of what remains. LLVM's own would take one number at a time."""
    bits, bias, fraction, terms = (32, 127, 23, 8) if vector.number == types.float32 else (64, 1023, 52, 14)
    integers = ir.VectorType(ir.IntType(bits), vector.width)

    def constant(number: float, kind: Any = x.type) -> Any:
        return kind([number] * vector.width)

    def times_plus(a: Any, b: Any, c: Any) -> Any:
        return builder.fadd(builder.fmul(a, b, flags=FUSE), c, flags=FUSE)

    for comparison, limit in (("<", -60.0), (">", 60.0)):  # a sigmoid is 0 or 1 by then; NaN passes
        x = builder.select(builder.fcmp_ordered(comparison, x, constant(limit)), constant(limit), x)
    # Adding this rounds to a whole number, which then stands in the last bits.
    rounding = constant(1.5 * 2.0**fraction + bias)
    shifted = times_plus(x, constant(1 / math.log(2)), rounding)
    rest = times_plus(builder.fsub(shifted, rounding), constant(-math.log(2)), x)
    series = constant(1 / math.factorial(terms - 1))
    for k in reversed(range(terms - 1)):
        series = times_plus(series, rest, constant(1 / math.factorial(k)))
    power_of_two = builder.shl(builder.bitcast(shifted, integers), constant(fraction, integers))
    return builder.fmul(series, builder.bitcast(power_of_two, x.type))
