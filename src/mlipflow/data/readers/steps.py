"""What the readers of DFT codes' output share: a step's results, and a scan through a log.

ASE's and dpdata's readers for these logs each drop or misread some runs without a word, so they serve as oracles in the
tests instead.
"""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import numpy as np

from mlipflow.data import own_keys
from mlipflow.data.elements import element_in, numbers_of
from mlipflow.data.frame import Frame, LeftOut, Source, check_size
from mlipflow.data.readers.keys import WORDS
from mlipflow.data.readers.labels import ReadOptions
from mlipflow.data.text import lines_of_log
from mlipflow.targets import POTENTIAL

UNCONVERGED = "SCF not converged"
NOT_SCF = "not self-consistent"
NO_POSITIONS = "positions not printed"
F = TypeVar("F", bound=Callable[..., None])


@dataclass
class Step:
    """In ASE's units and signs."""

    positions: np.ndarray | None = None
    energy: float | None = None
    forces: np.ndarray | None = None
    stress: np.ndarray | None = None
    free: np.ndarray | None = None  # [atoms, 3]: whether each may move, where the code says
    problem: str = ""  # why it is no label


@dataclass
class Run:
    """What lasts from step to step."""

    source: Source
    options: ReadOptions
    numbers: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    cell: np.ndarray = field(default_factory=lambda: np.zeros((3, 3)))
    pbc: np.ndarray | None = None  # by default, whether it has a cell
    theory: dict[str, str] = field(default_factory=dict)
    charge: float = 0.0
    spin: float = math.nan
    count: int = 0

    def entry(self, step: Step) -> Frame | LeftOut:
        """For the next step."""
        index, self.count = self.count, self.count + 1
        if step.problem or step.positions is None:
            return LeftOut(self.source.path, index, step.problem or NO_POSITIONS)
        if step.positions.shape != (len(self.numbers), 3):
            raise ValueError(f"it has {len(step.positions)} positions for {len(self.numbers)} atoms")
        if self.theory != self.source.theory:
            self.source = Source(self.source.path, self.source.format, self.source.keys, theory=dict(self.theory))
        pbc = np.full(3, self.cell.any()) if self.pbc is None else self.pbc
        frame = Frame(self.numbers, step.positions, self.cell, pbc, source=self.source, index=index)
        frame.group, frame.charge, frame.spin = f"run={self.source.path}", self.charge, self.spin
        state = {"charge": self.charge} if self.charge else {}
        state |= {} if math.isnan(self.spin) else {"multiplicity": int(self.spin)}
        frame.own_keys = own_keys.pack(state, {} if step.free is None or step.free.all() else {"move_mask": step.free})
        if self.options.target is POTENTIAL:
            ignored = [label for part in self.options.parts if part.holds(frame) for label in part.ignored]
            for label in WORDS:
                if label not in ignored and getattr(self.options.reading, f"{label}_key") != "none":
                    setattr(frame, label, getattr(step, label))
        if frame.forces is not None and frame.forces.shape != frame.positions.shape:
            raise ValueError(f"it has {len(frame.forces)} forces for {len(frame)} atoms")
        if frame.stress is not None:  # a number too large for its column is printed as stars
            frame.stress = (frame.stress + frame.stress.T) / 2 if np.isfinite(frame.stress).all() else None
        return frame

    def set_elements(self, labels: list[str], counts: list[int] | None = None) -> None:
        """Of each atom, or of each species with its count."""
        check_size(sum(counts) if counts else len(labels))
        self.numbers = np.repeat(numbers_of(map(element_in, labels)), counts or 1)


def on(pattern: str) -> Callable[[F], F]:
    """Marks the method that takes the lines which start so, after their spaces. It gets the pattern's groups."""

    def marked(method: F) -> F:
        method.pattern = re.compile(pattern)  # type: ignore[attr-defined]
        return method

    return marked


class Log:
    """A subclass has a method for each kind of line that matters. They fill `step`, and call `end_step`."""

    code: ClassVar[str]
    title: ClassVar[str]  # of the format
    keys: ClassVar[dict[str, str]]  # label -> the line that it is taken from

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.path, self.lines = path, lines_of_log(path)
        self.run = Run(Source(str(path), self.title, dict(self.keys)), options, theory={"code": self.code})
        self.step, self.finished = Step(), False
        self._ready: list[Frame | LeftOut] = []

    def entries(self) -> Iterator[Frame | LeftOut]:
        methods = [getattr(self, name) for name, each in vars(type(self)).items() if hasattr(each, "pattern")]
        any_of_them = re.compile(rf"\s*+(?:{'|'.join(method.pattern.pattern for method in methods)})").match
        for line in self.lines:
            if any_of_them(line):
                method, match = next((m, match) for m in methods if (match := m.pattern.match(line.lstrip())))
                method(*match.groups())
                yield from self._ready
                self._ready.clear()
        if not self.finished:
            raise EOFError(f"{self.code} had not finished")
        self.end_step()
        yield from self._ready or ([] if self.run.count else [LeftOut(str(self.path), 0, "no total energy")])

    def end_step(self, always: bool = False) -> None:
        """Hand the step on, if it got as far as an energy or a problem."""
        if always or self.step.energy is not None or self.step.problem:
            self._ready.append(self.run.entry(self.step))
            self.step = Step()

    def rows(self, pattern: str, count: int | None = None) -> list[re.Match[str]]:
        """A table's rows, which come within a few lines. Without a `count`, the line after them is consumed too."""
        matches, search = list[re.Match[str]](), re.compile(pattern).match
        line, skipped = "", 0
        while len(matches) != count:
            line = next(self.lines, "")
            if not line.endswith("\n"):
                raise EOFError("it ends inside a table")
            if match := search(line[:1000].lstrip()):
                matches.append(match)
            elif matches and count is None:
                break
            elif (skipped := skipped + 1) > 50:
                raise ValueError("a table is incomplete")
            check_size(len(matches))
        return matches

    def table(self, pattern: str = "", count: int | None = 3, columns: int = 3) -> np.ndarray:
        """The first numbers after `pattern` in each row."""
        return np.array([numbers_in(row[1], columns) for row in self.rows(rf"(?:{pattern})\s*({NUMBER}.*)", count)])

    def skip(self, count: int) -> list[str]:
        return list(islice(self.lines, count))


NUMBER = r"(?:[-+]?\d*\.\d+|[-+]?\d+\.|\*{3}|NaN)"  # the start of a real one


def numbers_in(text: str, count: int | None = None) -> list[Any]:
    """Fortran's columns may touch, and a number that doesn't fit is stars, which gives NaN."""
    words = []
    for word in re.findall(r"\*{3,}|NaN|[-+]?[\d.]*\d[\d.]*(?:[EeDd][-+]?\d+)?", text[:10_000]):
        digits = len(word.rpartition(".")[2])
        words += re.findall(rf"[-+]?\d*\.\d{{{digits}}}", word) if word.count(".") > 1 else [word]
    values = [math.nan if "*" in word else float(word.upper().replace("D", "E")) for word in words]
    return values if count is None else (values + [math.nan] * count)[:count]


def number_in(text: str) -> float:
    return numbers_in(text, 1)[0]
