"""Compiling with numba."""

from collections.abc import Callable
from typing import Any


def cached_if_possible(jit: Callable[..., Any], **options: Any) -> Callable[[Callable[..., Any]], Any]:
    """numba caches beside the source or in the user's cache folder, and raises if it can write to neither."""

    def decorate(function: Callable[..., Any]) -> Any:
        try:
            return jit(cache=True, **options)(function)
        except RuntimeError:
            return jit(**options)(function)

    return decorate
