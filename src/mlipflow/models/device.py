"""Choosing where and how a process computes."""

import ctypes
import platform

import torch

from mlipflow.errors import UserError

DTYPES = {32: torch.float32, 64: torch.float64}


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
