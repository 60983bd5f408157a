"""Cache keys: hashes of content, settings and code."""

from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import mlipflow
from mlipflow.files import hash_path, hash_value

# The code that each kind of step depends on, as paths in the package, and the libraries.
_NUMBERS = ("data", "kernels", "models", "steps", "training", "evaluation/physics.py", "limits.py", "units.py")
CODE = {
    "prefetch": ("data/hub.py", "data/sampling.py"),
    "prepare": (*_NUMBERS, "evaluation"),
    "train": _NUMBERS,
    "evaluate": ("evaluation", "units.py"),
    "report": ("report", "evaluation", "models/references.py", "models/periodic.py", "spreadsheet.py", "units.py"),
}
LIBRARIES = {
    "prepare": ("torch", "matgl", "ase", "pymatgen-core", "dpdata", "numba", "vesin"),
    "train": ("torch", "matgl", "lightning", "numba", "vesin"),
}


def key_of(kind: str, **inputs: Any) -> str:
    return hash_value([kind, _code(kind), inputs])


@cache
def _code(kind: str) -> str:
    root = Path(mlipflow.__file__).parent
    files = (file for name in CODE[kind] for file in (root / name, *(root / name).rglob("*")))
    sources = {str(file.relative_to(root)): hash_path(file) for file in files if file.suffix in (".py", ".jinja")}
    return hash_value([sources, [_version(name) for name in LIBRARIES.get(kind, ())]])


def _version(name: str) -> str:
    try:
        return version(name)
    except PackageNotFoundError:  # it is in the site's container, which the key names instead
        return ""
