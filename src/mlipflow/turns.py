"""Steps that share a process take turns: one runs Python, while the others wait for the GPU.

They would wait for Python's lock anyway. With turns, nothing disturbs the capture of a graph or a seeded start.
"""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

_queue: deque[int] = deque()  # of threads; the first has the turn
_changed = threading.Condition()


def _take() -> None:
    with _changed:
        _queue.append(me := threading.get_ident())
        _changed.wait_for(lambda: _queue[0] == me)


def _give_up() -> bool:
    """Whether this thread had the turn."""
    with _changed:
        if not _queue or _queue[0] != threading.get_ident():
            return False
        _queue.popleft()
        _changed.notify_all()
        return True


@contextmanager
def taking_turns() -> Iterator[None]:
    _take()
    try:
        yield
    finally:
        _give_up()


@contextmanager
def waiting() -> Iterator[None]:
    """Let the other steps run during a block that launches nothing on the GPU and draws no random numbers."""
    had_turn = _give_up()
    try:
        yield
    finally:
        if had_turn:
            _take()


def pass_turn() -> None:
    with waiting():
        pass
