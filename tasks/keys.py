"""The part of each cache key that stands for code: the source that a step imports, and its libraries' versions."""

import re
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import mlipflow
from mlipflow.files import hash_path, hash_value
from mlipflow.steps.check import Check
from mlipflow.steps.fetch import FetchData, FetchModel
from mlipflow.steps.labels import CheckLabels
from mlipflow.steps.predict import Predict
from mlipflow.steps.read import Read
from mlipflow.steps.report import Report
from mlipflow.steps.score import Score
from mlipflow.steps.site import TrySite
from mlipflow.steps.split import Split
from mlipflow.steps.step import Cache, Step
from mlipflow.steps.train import Train
from mlipflow.steps.zero_shot import ZeroShot

STEPS: tuple[type[Step], ...] = (
    *(FetchModel, FetchData, Read, Predict, CheckLabels, Split, ZeroShot),
    *(Train, Check, Score, Report, TrySite),
)
ROOT = Path(mlipflow.__file__).parent
# The package has no other form of import. It finds those inside functions too.
_IMPORT = re.compile(r"^\s*from mlipflow([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


def cache_for(environment: Any = None) -> Cache:
    """`environment` tells the software of a site's jobs from the driver's."""
    return Cache(code={step.kind: hash_value([_code(step), environment if step.libraries else None]) for step in STEPS})


def source_of(step: type[Step]) -> set[Path]:
    """All of the package's files that a step can reach."""
    found: set[Path] = set()
    waiting = [_file(step.__module__.removeprefix("mlipflow"))]
    waiting += [path for pattern in step.also_uses for path in ROOT.glob(pattern)]
    while waiting:
        if (path := waiting.pop()) and path not in found:
            found.add(path)
            waiting += _imports(path)
    return found


@cache
def _code(step: type[Step]) -> str:
    source = {str(path.relative_to(ROOT)): _hash(path) for path in source_of(step)}
    return hash_value([source, [_version(name) for name in step.libraries]])


_hash = cache(hash_path)


@cache
def _imports(path: Path) -> list[Path | None]:
    statements = _IMPORT.findall(path.read_text(encoding="utf-8"))
    modules = (f"{module}.{name}" for module, names in statements for name in ("", *re.findall(r"\w+", names)))
    return [_file(module) for module in modules]


@cache
def _file(module: str) -> Path | None:
    """Of a module, named from below `mlipflow`. The package's own `__init__` only leads to what users import."""
    place = ROOT.joinpath(*module.split("."))
    return next(
        (path for path in (place / "__init__.py", place.with_suffix(".py")) if place != ROOT and path.is_file()), None
    )


@cache
def _version(name: str) -> str:
    try:
        return version(name)
    except PackageNotFoundError:  # it is in the site's container, which the key names instead
        return ""
