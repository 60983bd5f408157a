"""`--part`: reading settings for only some of the frames."""

import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from mlipflow.data.elements import numbers_of
from mlipflow.data.frame import Frame
from mlipflow.errors import UserError
from mlipflow.study import Conventions
from mlipflow.study_file import validated

LABEL_KEYS = ("energy_key", "forces_key", "stress_key")


@dataclass(frozen=True, eq=False)
class Part:
    text: str
    convention: dict[str, Any]
    ignored: tuple[str, ...]  # labels
    selector: str  # a config_type, a file, FILE:0-9,20-29, or `elements Fe,Co+O,F`

    def holds(self, frame: Frame) -> bool:
        if self._elements:
            return all(not group.isdisjoint(frame.numbers.tolist()) for group in self._elements)
        if self.selector == frame.config_type:
            return True
        file, ranges = self._frames
        return _ends_with(frame.source.path, file) and (not ranges or any(frame.index in each for each in ranges))

    @cached_property
    def _elements(self) -> list[set[int]]:
        """A structure must have an element of each group."""
        if not self.selector.startswith("elements "):
            return []
        try:
            return [set(numbers_of(group.split(","))) for group in self.selector.removeprefix("elements ").split("+")]
        except ValueError as error:
            raise UserError(f"--part {self.text!r}: {error}. Write it as in 'elements Fe,Co+O,F'.") from error

    @cached_property
    def _frames(self) -> tuple[str, list[range]]:
        if not (match := re.fullmatch(r"(.+):(\d+(?:-\d+)?(?:,\d+(?:-\d+)?)*)", self.selector)):
            return self.selector, []
        ends = (each.split("-") for each in match[2].split(","))
        return match[1], [range(int(each[0]), int(each[-1]) + 1) for each in ends]


@lru_cache(maxsize=1000)
def _ends_with(path: str, file: str) -> bool:
    wanted = Path(file).parts
    return Path(path).absolute().parts[-len(wanted) :] == wanted


@lru_cache
def parse_part(text: str) -> Part:
    settings, _, selector = text.partition(" for ")
    pairs = [word.lstrip("-").partition("=") for word in settings.split()]
    values = {key.replace("-", "_"): value for key, _, value in pairs}
    ignored = tuple(key.removesuffix("_key") for key in LABEL_KEYS if values.get(key) == "none" and values.pop(key))
    if not pairs or not selector.strip() or not all(value for *_, value in pairs):
        raise UserError(f"--part {text!r} isn't understood. Write it as in 'stress_unit=GPa for old.xyz'.")
    convention = validated(Conventions, values, f"--part {text!r}").model_dump(exclude_unset=True)
    return Part(text, convention, ignored, selector.strip())


def part_flags(settings: dict[str, Any], selectors: Iterable[str]) -> str:
    """As a user would type them."""
    words = " ".join(
        f"{key}={str(value).lower() if isinstance(value, bool) else value}" for key, value in settings.items()
    )
    return " ".join(f"--part {shlex.quote(f'{words} for {selector}')}" for selector in selectors)
