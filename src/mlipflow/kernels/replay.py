"""Running a function as one replayed graph, so that a GPU doesn't wait for thousands of launches."""

import gc
import math
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import torch

from mlipflow import turns
from mlipflow.kernels.padding import Buffers, Leaf, flatten, to_device
from mlipflow.kernels.plain import Kernels
from mlipflow.kernels.precision import exact_float32

T = TypeVar("T")
R = TypeVar("R")
# Runs a function and records what it launches. Gives its outputs, and the call that fills them anew.
Capture = Callable[[Callable[[], Any]], tuple[Any, Callable[[], None]]]

MOST_BUCKETS = 6  # each holds the memory of one pass
HEADROOM, GROWTH = 1.06, 1.3  # of a first length, and of one that was outgrown
CPU_ROWS = 100_000  # in all of a batch's tensors; past it, a CPU gains nothing from a replay
MOST_WASTE, FREE_ROWS = 2.0, 20_000  # a bucket serves batches down to this share; small ones cost the same anyway


@dataclass
class Acceleration:
    """How a network computes on its device."""

    kernels: Kernels = field(default_factory=Kernels)
    capture: Capture | None = None
    notes: list[str] = field(default_factory=list)  # why nothing faster is used

    def __str__(self) -> str:
        return self.kernels.name + (", with replayed graphs" if self.capture else "")

    def give_up(self, what: str, error: Exception) -> None:
        reason = str(error).strip().partition("\n")[0][:300]
        self.notes.append(f"{what} not used: {type(error).__name__}: {reason}")
        warnings.warn(f"{self.notes[-1]}. Results are right, but slower.", stacklevel=2)


@dataclass(eq=False)
class Bucket:
    """Buffers of one shape, and the graph that reads them."""

    kind: tuple[Any, ...]  # all but the tensors' lengths
    buffers: Buffers
    uses: int = 0
    outputs: Any = None
    replay: Callable[[], None] | None = None
    copied: Any = None  # the event after the latest load

    def holds(self, lengths: list[int]) -> bool:
        return all(need < room for need, room in zip(lengths, self.buffers.lengths, strict=True))

    def suits(self, kind: tuple[Any, ...], lengths: list[int]) -> bool:
        return kind == self.kind and sum(self.buffers.lengths) <= MOST_WASTE * sum(lengths) + FREE_ROWS


class Replayed(Generic[T, R]):
    """Calls `work` with a tree of host tensors that it has brought to the device.

    Where graphs can be captured, the tensors are padded, and so are the outputs, which last until the next call.
    `work` must then read no value back, and all that changes between calls must be in tensors.
    """

    def __init__(self, work: Callable[[T], R], device: torch.device, acceleration: Acceleration) -> None:
        self.work, self.device, self.acceleration = work, device, acceleration
        self.buckets: list[Bucket] = []  # the latest used is the last

    def __call__(self, tree: T) -> R:
        capture = self.acceleration.capture
        leaves, kind = flatten(tree) if capture else ([], ())
        lengths = [leaf.tensor.shape[0] for leaf in leaves]
        if not capture or (self.device.type == "cpu" and sum(lengths) > CPU_ROWS):
            turns.pass_turn()
            return self._launch(to_device(tree, self.device))
        with _off_the_default_stream(self.device):
            bucket = self._bucket(tree, kind, lengths)
            self._load(bucket, leaves)
            bucket.uses += 1
            if bucket.replay:
                bucket.replay()
            elif bucket.uses == 1 or not self._capture(bucket, capture):
                # The first use compiles kernels and fills caches, which a capture can't.
                return self._launch(bucket.buffers.tree)
            return bucket.outputs

    def _launch(self, tree: T) -> R:
        with torch.autograd.set_multithreading_enabled(False), exact_float32(self.device):
            return self.work(tree)

    def _capture(self, bucket: Bucket, capture: Capture) -> bool:
        try:
            bucket.outputs, bucket.replay = capture(lambda: self._launch(bucket.buffers.tree))
        except Exception as error:
            self.acceleration.capture = None
            self.acceleration.give_up("Replayed graphs are", error)
        return bucket.replay is not None

    def _load(self, bucket: Bucket, leaves: list[Leaf]) -> None:
        with turns.waiting():
            if bucket.copied:
                bucket.copied.synchronize()
        bucket.buffers.load(leaves)
        if self.device.type == "cuda":
            bucket.copied = torch.cuda.current_stream(self.device).record_event()

    def _bucket(self, tree: T, kind: tuple[Any, ...], lengths: list[int]) -> Bucket:
        """One that holds the tree. A bucket that is only a little too small is replaced by a larger one."""
        suited = [bucket for bucket in self.buckets if bucket.suits(kind, lengths)]
        found = next((bucket for bucket in suited if bucket.holds(lengths)), None)
        if found is None:
            outgrown = [bucket for bucket in suited if sum(lengths) < MOST_WASTE * sum(bucket.buffers.lengths)][-1:]
            before = outgrown[0].buffers.lengths if outgrown else [0] * len(lengths)
            rooms = [
                room if need < room else math.ceil(need * (GROWTH if room else HEADROOM)) + 1
                for need, room in zip(lengths, before, strict=True)
            ]
            wait_for(self.device)  # a graph that is dropped may still be running
            self.buckets = [bucket for bucket in self.buckets if bucket not in outgrown]
            found = Bucket(kind, Buffers(tree, rooms, self.device))
        self.buckets = [*(bucket for bucket in self.buckets if bucket is not found), found][-MOST_BUCKETS:]
        return found


_capturing = threading.Lock()
_streams = threading.local()


def capture_on_gpu(work: Callable[[], R]) -> tuple[R, Callable[[], None]]:
    graph, stream, collecting = torch.cuda.CUDAGraph(), torch.cuda.current_stream(), gc.isenabled()
    with _capturing, torch.cuda.stream(stream):  # a failed capture doesn't restore the stream
        gc.disable()  # freeing an old graph would spoil the capture
        try:
            with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                outputs = work()
        finally:
            if collecting:
                gc.enable()
    graph.replay()  # a capture runs nothing
    return outputs, graph.replay


@contextmanager
def _off_the_default_stream(device: torch.device) -> Iterator[None]:
    """Nothing can be captured on the default stream. A step has its own already; a user's thread may not."""
    if device.type != "cuda" or (current := torch.cuda.current_stream(device)) != torch.cuda.default_stream(device):
        yield
        return
    if (side := getattr(_streams, "side", None)) is None or side.device != current.device:
        side = _streams.side = torch.cuda.Stream(device)
    side.wait_stream(current)
    try:
        with torch.cuda.stream(side):
            yield
    finally:
        current.wait_stream(side)


def wait_for(device: torch.device) -> None:
    """Until this thread's work on the device is done; other steps of the process go on meanwhile."""
    if device.type == "cuda":
        stream = torch.cuda.current_stream(device)
        with turns.waiting():
            stream.synchronize()
