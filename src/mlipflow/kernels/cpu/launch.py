"""Compiling a kernel once, keeping it on disk, and running it on torch's own threads.

A second pool of threads would fight torch's for the cores, since those spin while they wait.
"""

import ctypes
import hashlib
from collections.abc import Callable
from contextvars import ContextVar
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.core.compiler import Flags
from numba.extending import intrinsic

from mlipflow.compiling import cached_if_possible

WORK_PER_THREAD = 20_000  # operations on vectors; for less, waking a thread doesn't pay
_OPENMP = ("GOMP_parallel", "omp_get_thread_num", "omp_get_num_threads")
_BODIES: dict[str, Callable[..., None]] = {}
recorded_calls: ContextVar[list[Callable[[], Any]] | None] = ContextVar("recorded_calls", default=None)


class Kernel:
    """Decorates `body(first, last, *arguments)`, which does the tasks from `first` up to `last`.

    Tasks write to separate places, so the result doesn't depend on the number of threads. A body can't allocate or
    raise, and its first argument's type must settle those of the others.
    """

    def __init__(self, body: Callable[..., None], name: str = "") -> None:
        self.body, self.name = body, name or body.__name__.strip("_")
        self._compiled: dict[np.dtype, Any] = {}

    def __call__(self, tasks: int, work: int, *arguments: Any) -> None:
        """`work` is about the number of operations on vectors of 16."""
        dtype = arguments[0].dtype
        if dtype not in self._compiled:
            self._compiled[dtype] = self._launcher(dtype)
        threads = min(torch.get_num_threads(), tasks, work // WORK_PER_THREAD) if _has_openmp() else 1
        self._compiled[dtype](threads, tasks, *arguments)
        if (calls := recorded_calls.get()) is not None:
            calls.append(partial(self._compiled[dtype], threads, tasks, *arguments))

    def _launcher(self, dtype: np.dtype) -> Any:
        name = f"{self.name}_{hashlib.sha256(f'{dtype}{_source()}'.encode()).hexdigest()[:12]}"
        _BODIES[name] = self.body

        def launch(threads: int, tasks: int, *arguments: Any) -> None:
            _share_out(name, threads, tasks, arguments)

        # Each gets its own files in the cache: processes that add to one index at once can mix its entries up.
        launch.__qualname__ = name
        return cached_if_possible(numba.njit, nogil=True, no_cfunc_wrapper=True)(launch)


@cache
def _source() -> str:
    """numba would notice a change to this file only."""
    return "".join(path.read_text(encoding="utf-8") for path in sorted(Path(__file__).parent.glob("*.py")))


@cache
def _has_openmp() -> bool:
    """Let compiled code call the OpenMP library that torch uses."""
    library = ctypes.CDLL(torch._C.__file__)
    found = all(hasattr(library, name) for name in _OPENMP)
    for name in _OPENMP:
        function = getattr(library, name if found else "abort")
        binding.add_symbol(f"torch_{name}", ctypes.cast(function, ctypes.c_void_p).value)
    return found


@intrinsic(prefer_literal=True)
def _share_out(typing: Any, name: Any, threads: Any, tasks: Any, arguments: Any) -> Any:
    """Call a body for all its tasks, or on each of several threads for an equal share of them."""
    if not isinstance(name, types.StringLiteral):
        return None

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        threads, tasks, packed = values[1:]
        job = cgutils.alloca_once_value(builder, cgutils.make_anonymous_struct(builder, [tasks, packed]))
        share = _share_function(context, builder, name.literal_value, job.type, arguments)
        with builder.if_else(builder.icmp_signed(">", threads, threads.type(1))) as (several, one):
            with several:
                worker, word = _worker_function(builder.module, share), ir.IntType(32)
                parallel = [worker, job, builder.trunc(threads, word), word(0)]
                _call(builder, "GOMP_parallel", ir.VoidType(), parallel)
            with one:
                builder.call(share, [job, tasks.type(0), tasks.type(1)])

    return types.none(name, threads, tasks, arguments), emit


def _share_function(context: Any, outer: Any, name: str, job: Any, arguments: Any) -> Any:
    """`share(job, k, n)` does the k-th of n shares of a job's tasks."""
    flags = Flags()
    flags.error_model, flags.nrt = "numpy", False
    flags.forceinline = True  # or the compiling process calls another copy than is cached, which rounds differently
    body, index = _BODIES[name], context.get_value_type(types.intp)
    variadic = body.__code__.co_argcount == 2
    signature = types.none(types.intp, types.intp, *([arguments] if variadic else arguments))
    compiled = context.compile_subroutine(outer, body, signature, flags=flags, caching=False)

    function = ir.Function(outer.module, ir.FunctionType(ir.VoidType(), [job, index, index]), f"share_{name}")
    function.linkage, builder = "internal", ir.IRBuilder(function.append_basic_block())
    pointer, k, n = function.args
    tasks, packed = cgutils.unpack_tuple(builder, builder.load(pointer), 2)
    first, last = (builder.sdiv(builder.mul(tasks, each), n) for each in (k, builder.add(k, index(1))))
    values = [packed] if variadic else cgutils.unpack_tuple(builder, packed, len(arguments))
    context.call_internal_no_propagate(builder, compiled.fndesc, signature, [first, last, *values])
    builder.ret_void()
    return function


def _worker_function(module: Any, share: Any) -> Any:
    """`worker(job)` does the share of the thread that it runs on."""
    job, index, _ = share.function_type.args
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [job]), f"worker_{share.name}")
    function.linkage, builder = "internal", ir.IRBuilder(function.append_basic_block())
    place = (builder.sext(_call(builder, name, ir.IntType(32), []), index) for name in _OPENMP[1:])
    builder.call(share, [*function.args, *place])
    builder.ret_void()
    return function


def _call(builder: Any, name: str, result: Any, values: list[Any]) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"torch_{name}"), values)
