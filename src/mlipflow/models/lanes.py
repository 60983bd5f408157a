"""Taking several parts through a network at once, one to a thread.

A small part's operations are too short for torch's own threads, but torch lets go of Python's lock in each of them.
"""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from itertools import chain, groupby, islice
from threading import Barrier
from typing import TypeVar

import torch

T = TypeVar("T")
R = TypeVar("R")
MOST_LANES = 4  # more would wait for Python's lock
LARGE = 50_000  # the `Graph.size` from which a part goes alone: it keeps torch's threads busy, and needs much memory


def in_lanes(work: Callable[[T], R], parts: Iterable[T], size: Callable[[T], int], lanes: int) -> Iterator[R]:
    """Like `map`, reading only a few parts ahead. `work` must set torch's grad mode, which belongs to a thread."""
    for large, group in groupby(parts, lambda part: size(part) > LARGE):
        first = list(islice(group, 0 if large or lanes == 1 else 2))
        run = chain(first, group)  # noqa: B031 (the rest of it)
        yield from map(work, run) if len(first) < 2 else _in_pool(work, run, lanes)


def _in_pool(work: Callable[[T], R], parts: Iterable[T], lanes: int) -> Iterator[R]:
    pool = _pool(lanes, torch.get_num_threads())
    pending: deque[Future[R]] = deque()
    for part in parts:
        pending.append(pool.submit(work, part))
        if len(pending) > lanes:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


@cache
def _pool(lanes: int, threads: int) -> ThreadPoolExecutor:
    """Threads that share torch's own among them. They are kept, since each holds its own cache of kernels."""
    pool, everyone = ThreadPoolExecutor(lanes), Barrier(lanes)

    def take_share(_: int) -> None:
        torch.get_num_threads()  # a thread's first call would reset its number
        torch.set_num_threads(max(threads // lanes, 1))
        everyone.wait()

    list(pool.map(take_share, range(lanes)))
    torch.set_num_threads(threads)  # the last call also sets the number for new threads
    return pool


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)
