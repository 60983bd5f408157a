"""Choosing where and how a process computes."""

import atexit
import ctypes
import gc
import platform
from functools import cache
from typing import NamedTuple

import torch

from mlipflow.errors import UserError
from mlipflow.kernels.precision import forbid_tf32

DTYPES = {32: torch.float32, 64: torch.float64}


class Hardware(NamedTuple):
    device: torch.device
    float_bits: int


@cache
def set_up_own_process() -> None:
    """For a process that is mlipflow's alone, once its libraries are imported."""
    keep_freed_memory()
    forbid_tf32()
    gc.freeze()  # or the collector walks the imports' million objects again and again
    atexit.register(gc.unfreeze)  # or Triton reports its objects as leaks


def set_up_thread(accelerator: str, threads: int | None = None) -> torch.device:
    """For a thread that runs a step. It gets a stream of its own, so that steps on one GPU overlap."""
    set_up_own_process()
    if threads:
        torch.get_num_threads()  # a thread's first call would reset its number
        torch.set_num_threads(threads)
    device = choose_device(accelerator)
    if device.type == "cuda" and torch.cuda.current_stream() == torch.cuda.default_stream():
        torch.cuda.set_stream(torch.cuda.Stream())
    return device


def choose_device(accelerator: str) -> torch.device:
    if accelerator == "cpu" or (accelerator == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise UserError(
            f"A GPU was asked for or allocated, but torch {torch.__version__} can't use one. "
            "Install a CUDA or ROCm build of torch, or pass --accelerator cpu."
        )
    return torch.device("cuda")


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu"


def keep_freed_memory() -> None:
    """Stop glibc from handing each step's tensors back to the kernel; faulting them in again is slow."""
    if platform.libc_ver()[0] == "glibc":
        libc, m_mxfast, m_trim_threshold, m_top_pad, m_mmap_threshold = ctypes.CDLL(None), 1, -1, -2, -3
        libc.mallopt(m_mxfast, 0)  # small freed blocks would keep the large ones between them from merging
        libc.mallopt(m_top_pad, 1 << 26)  # keeps the heaps of other threads too
        libc.mallopt(m_mmap_threshold, 1 << 30)
        libc.mallopt(m_trim_threshold, 1 << 30)
