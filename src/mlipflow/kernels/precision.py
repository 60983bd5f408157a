"""Keeping float32 exact. TF32 and its kin have three digits, and a user's settings can switch them on."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from mlipflow.errors import UserError


def forbid_tf32() -> None:
    """For a process of our own, before it uses a GPU."""
    os.environ["NVIDIA_TF32_OVERRIDE"] = "0"
    torch.set_float32_matmul_precision("highest")
    torch.backends.cudnn.allow_tf32 = False


@contextmanager
def exact_float32(device: torch.device) -> Iterator[None]:
    """For a user's process, whose settings are back afterwards."""
    try:
        level, newer_settings = torch.get_float32_matmul_precision(), False
    except RuntimeError:  # torch's answer once `fp32_precision` has been set
        level, newer_settings = "highest", True
    with ExitStack() as afterwards:
        if newer_settings:
            for backend in (torch.backends.cuda.matmul, torch.backends.mkldnn.matmul):  # type: ignore[attr-defined]
                afterwards.callback(setattr, backend, "fp32_precision", backend.fp32_precision)
        if newer_settings or level != "highest":
            afterwards.callback(torch.set_float32_matmul_precision, level)
            torch.set_float32_matmul_precision("highest")
        if device.type != "meta" and torch.is_autocast_enabled(device.type):
            afterwards.enter_context(torch.autocast(device.type, enabled=False))
        yield


def check_products(device: torch.device) -> None:
    """The GPU's libraries have switches of their own, which torch doesn't know."""
    factor = torch.linspace(1, 2, 256 * 256, dtype=torch.float32, device=device).view(256, 256)
    with exact_float32(device):
        same = factor @ torch.eye(256, dtype=torch.float32, device=device)
    if (same - factor).abs().max() > 1e-5:
        raise UserError(
            "This process multiplies float32 matrices in TF32, which is too coarse for forces. "
            "Unset NVIDIA_TF32_OVERRIDE, or use float_bits=64."
        )
