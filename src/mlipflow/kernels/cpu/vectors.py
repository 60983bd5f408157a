"""Rows of floats as single values in numba, which the processor's vector registers hold.

numba leaves a loop over a few channels of several arrays scalar, so the kernels name their vectors. An array of
vectors is a NumPy array of records, made by `as_vectors`. In a kernel, `load` turns such a record into a vector.
Vectors take `+` and `*`, with each other or with numbers.
"""

import operator
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numba.np.arrayobj import make_array, populate_array
from torch import Tensor

FUSE = ("contract",)  # a product and a sum may be one instruction; nothing else is reordered


def as_vectors(tensor: Tensor, width: int) -> np.ndarray:
    """A view in which each `width` numbers along the last axis are one record."""
    array = tensor.detach().numpy()
    return array.view(_record(array.dtype, width))


@cache
def _record(dtype: np.dtype, width: int) -> np.dtype:
    return np.dtype([("numbers", dtype, (width,))])


class Vector(types.Type):
    def __init__(self, number: Any, width: int) -> None:
        self.number, self.width = number, width
        super().__init__(f"Vector({number}, {width})")

    @classmethod
    def of(cls, record: Any) -> "Vector":
        numbers = record.typeof("numbers")
        return cls(numbers.dtype, numbers.shape[0])


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.number).get_value_type(), vector.width))


def emit_load(context: Any, builder: Any, vector: Vector, pointer: Any) -> Any:
    return builder.load(builder.bitcast(pointer, context.get_value_type(vector).as_pointer()), align=4)


def emit_store(builder: Any, value: Any, pointer: Any) -> None:
    builder.store(value, builder.bitcast(pointer, value.type.as_pointer()), align=4)


def _as_vector(context: Any, builder: Any, value: Any, kind: Any, vector: Vector) -> Any:
    if kind == vector:
        return value
    empty = context.get_value_type(vector)(ir.Undefined)
    one = builder.insert_element(empty, context.cast(builder, value, kind, vector.number), ir.IntType(32)(0))
    return builder.shuffle_vector(one, empty, ir.VectorType(ir.IntType(32), vector.width)(None))


@intrinsic
def load(typing: Any, record: Any) -> Any:
    vector = Vector.of(record)
    return vector(record), lambda context, builder, _, values: emit_load(context, builder, vector, values[0])


@intrinsic
def store(typing: Any, record: Any, value: Any) -> Any:
    """Write a vector, or one number to all its places."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        emit_store(builder, _as_vector(context, builder, values[1], value, Vector.of(record)), values[0])

    return types.none(record, value), emit


@intrinsic
def total(typing: Any, vector: Any) -> Any:
    """The sum of a vector's numbers."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        number = values[0].type.element
        name = f"llvm.vector.reduce.fadd.v{vector.width}f{vector.number.bitwidth}"
        add_up = cgutils.get_or_insert_function(builder.module, ir.FunctionType(number, [number, values[0].type]), name)
        return builder.call(add_up, [number(-0.0), values[0]], fastmath=("reassoc",))

    return vector.number(vector), emit


@intrinsic
def is_single(typing: Any, array: Any) -> Any:
    """Whether an array of vectors is in float32, as a constant that the compiler can use."""
    single = Vector.of(array.dtype).number == types.float32
    return types.boolean(array), lambda context, *_: context.get_constant(types.boolean, single)


@intrinsic(prefer_literal=True)
def registers(typing: Any, like: Any, count: Any) -> Any:
    """A few vectors of zeros like those of the array `like`. They are on the stack, or in registers if they fit."""
    if not isinstance(count, types.IntegerLiteral):
        return None
    kind = types.Array(like.dtype, 1, "C")

    def emit(context: Any, builder: Any, *_: Any) -> Any:
        vector, size = context.get_value_type(Vector.of(like.dtype)), like.dtype.size
        memory = cgutils.alloca_once(builder, ir.ArrayType(vector, count.literal_value))
        cgutils.memset(builder, memory, context.get_constant(types.intp, size * count.literal_value), 0)
        array = make_array(kind)(context, builder)
        populate_array(array, builder.bitcast(memory, array.data.type), *_layout(context, count, size), None)
        return array._getvalue()

    return kind(like, count), emit


def _layout(context: Any, count: Any, size: int) -> tuple[Any, ...]:
    """The shape, strides and item size of a flat array."""
    length, step = (context.get_constant(types.intp, n) for n in (count.literal_value, size))
    return [length], [step], step


def _define(operators: tuple[Callable[..., Any], ...], instruction: str) -> None:
    def result(a: Any, b: Any) -> Vector | None:
        return next((each for each in (a, b) if isinstance(each, Vector)), None)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = zip(values, signature.args, strict=True)
        a, b = (_as_vector(context, builder, value, kind, signature.return_type) for value, kind in operands)
        return getattr(builder, instruction)(a, b, flags=FUSE)

    for each in operators:
        type_callable(each)(lambda typing: result)
        for kinds in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
            lower_builtin(each, *kinds)(emit)


_define((operator.add, operator.iadd), "fadd")
_define((operator.mul,), "fmul")
