"""Fine-tune MatGL foundation potentials on your own DFT data."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mlipflow.commands.evaluate import evaluate
    from mlipflow.commands.inspect import inspect
    from mlipflow.commands.predict import predict
    from mlipflow.models.calculator import Calculator
    from mlipflow.study import EformStudy, Study

__all__ = ["Calculator", "EformStudy", "Study", "evaluate", "inspect", "predict"]
_MODULES = {"Calculator": "models.calculator", "EformStudy": "study", "Study": "study"}


def __getattr__(name: str) -> Any:
    # Imported on use: the calculator brings torch, which the process that drives a study must not load.
    from importlib import import_module

    if name not in __all__:
        raise AttributeError(f"module 'mlipflow' has no attribute {name!r}")
    return getattr(import_module("mlipflow." + _MODULES.get(name, f"commands.{name}")), name)
