"""Turning a formula for one atom and channel into a list of scalar steps, from which a kernel is compiled.

A formula is a function of tensors `[components, n]` that treats each of the n columns alike. Called with NumPy arrays
of `Symbol`s instead, it leaves a record of its arithmetic. Its derivatives, to any order, come from that record.
A formula may use `+`, `*`, `/`, `sigmoid`, `sum`, indexing, `reshape` and products with a `Constant`.
"""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

Formula = Callable[..., tuple[Any, ...]]


class Step(NamedTuple):
    """`input` number `a`, the `constant` `a`, the `reciprocal` or `sigmoid` of a step, or two's `sum` or `product`."""

    operation: str
    a: Any
    b: Any = None


class Record:
    """Steps in order, each once."""

    def __init__(self, steps: Sequence[Step] = ()) -> None:
        self.places = {step: k for k, step in enumerate(steps)}

    def add(self, *step: Any) -> "Symbol":
        return Symbol(self, self.places.setdefault(Step(*step), len(self.places)))


@dataclass(eq=False)
class Symbol:
    """The value of one step. Arithmetic on it records further steps."""

    record: Record
    place: int

    def _with(self, operation: str, other: "Symbol | float") -> "Symbol":
        if not isinstance(other, Symbol):
            other = self.record.add("constant", float(other))
        return self.record.add(operation, *sorted((self.place, other.place)))

    def __add__(self, other: "Symbol | float") -> "Symbol":
        return self if other == 0 else self._with("sum", other)

    def __mul__(self, other: "Symbol | float") -> "Symbol | float":
        return 0.0 if other == 0 else self if other == 1 else self._with("product", other)

    def __truediv__(self, other: "Symbol") -> "Symbol | float":
        return self * self.record.add("reciprocal", other.place)

    __radd__, __rmul__ = __add__, __mul__


def sigmoid(x: Any) -> Any:
    """For formulas: of a tensor, or of an array of symbols."""
    if isinstance(x, np.ndarray):
        return np.vectorize(lambda symbol: symbol.record.add("sigmoid", symbol.place), otypes=[object])(x)
    return x.sigmoid()


@dataclass(frozen=True, eq=False)
class Program:
    steps: tuple[Step, ...]
    results: tuple[int, ...]  # the step for each component of each output
    inputs: tuple[int, ...]  # the number of components of each
    outputs: tuple[int, ...]

    @cached_property
    def name(self) -> str:
        """Tells it from any other program, in any process."""
        return "formula_" + hashlib.sha256(repr(self).encode()).hexdigest()[:12]

    @cached_property
    def backward(self) -> "Program":
        """The program from the inputs and the outputs' gradients to the inputs' gradients."""
        record, count = Record(self.steps), sum(self.inputs)
        gradients: list[Any] = [0.0] * len(self.steps)
        for k, place in enumerate(self.results):
            gradients[place] += record.add("input", count + k)
        for place, (operation, a, b) in reversed(list(enumerate(self.steps))):
            gradient = gradients[place]
            if operation == "sum":
                gradients[a] += gradient
                gradients[b] += gradient
            elif operation == "product":
                gradients[a] += gradient * Symbol(record, b)
                gradients[b] += gradient * Symbol(record, a)
            elif operation == "reciprocal":
                gradients[a] += gradient * (Symbol(record, place) * Symbol(record, place)) * -1
            elif operation == "sigmoid":
                gradients[a] += gradient * (Symbol(record, place) * (Symbol(record, place) * -1 + 1))
        # The inputs are the first steps of every program.
        return _program(record, gradients[:count], self.inputs + self.outputs, self.inputs)


@cache
def traced(formula: Formula, inputs: tuple[int, ...]) -> Program:
    """The program of a formula whose arguments have so many components each."""
    record = Record()
    symbols = np.array([[record.add("input", k)] for k in range(sum(inputs))])
    outputs = formula(*(symbols[start:stop] for start, stop in pairwise(accumulate(inputs, initial=0))))
    return _program(record, list(np.concatenate(outputs).flat), inputs, tuple(map(len, outputs)))


def _program(record: Record, results: list[Any], inputs: tuple[int, ...], outputs: tuple[int, ...]) -> Program:
    """Keep the inputs, and the steps that the results need."""
    ends = [(each if isinstance(each, Symbol) else record.add("constant", each)).place for each in results]
    steps, needed = list(record.places), set(ends)
    for place in reversed(range(len(steps))):
        if place in needed and steps[place].operation not in ("input", "constant"):
            needed.update(steps[place][1:])
    kept = [place for place, step in enumerate(steps) if step.operation == "input"]
    kept += [place for place, step in enumerate(steps) if step.operation != "input" and place in needed]
    moved: dict[int | None, int] = {old: new for new, old in enumerate(kept)}

    def renumbered(step: Step) -> Step:
        return step if step.operation in ("input", "constant") else Step(step[0], moved[step.a], moved.get(step.b))

    return Program(tuple(renumbered(steps[k]) for k in kept), tuple(moved[k] for k in ends), inputs, outputs)


def components(counts: Sequence[int]) -> list[tuple[int, int]]:
    """For each number of a program's `input` or result: which tensor holds it, and as which component."""
    return [(tensor, component) for tensor, count in enumerate(counts) for component in range(count)]
