"""The one exception that users are meant to see."""

from collections.abc import Iterable


class UserError(Exception):
    """A fault that the user can mend. The message gives cause and remedy, and is shown without a traceback."""


def listing(items: Iterable[object], most: int = 8) -> str:
    """Join items for a message, cutting a long list short."""
    texts = [str(item) for item in items]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most} more" if len(texts) > most else "")
