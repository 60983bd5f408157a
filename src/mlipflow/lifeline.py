"""Children that end with their parent, even when it is killed."""

import os
import threading
from collections.abc import Callable


def exit_with_parent(last: Callable[[], object]) -> None:
    """The parent holds this process's standard input open; when it closes, call `last` and exit at once."""

    def wait() -> None:
        while os.read(0, 1):
            pass
        last()
        os._exit(1)

    threading.Thread(target=wait, daemon=True).start()
