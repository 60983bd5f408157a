"""Timing and memory, the same for mlipflow and its peers. It needs only torch and ASE."""

import json
import re
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ase.io
import numpy as np
import torch
from ase import units
from ase.md.verlet import VelocityVerlet

SECONDS = 4  # of repeats, after one to warm up; never fewer than two


def now() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def repeated(work: Callable[[], Any]) -> float:
    work()
    times: list[float] = []
    while len(times) < 2 or sum(times) < SECONDS:
        start = now()
        work()
        times.append(now() - start)
    return statistics.median(times)


def per_step(epoch_ends: list[float], steps: int) -> dict[str, float]:
    """The first epoch only warms up."""
    return {"seconds": float(np.median(np.diff(epoch_ends))) / steps}


def md_step(calculator: Any, path: str) -> dict[str, float]:
    atoms = ase.io.read(path)
    atoms.calc = calculator
    dynamics = VelocityVerlet(atoms, units.fs)
    seconds = repeated(dynamics.step)
    return {"seconds": seconds, "ns/day at 1 fs": 0.0864 / seconds}


def _megabytes(key: str) -> float:
    return int(re.findall(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def main(functions: dict[str, Any]) -> None:
    who, device, *arguments = json.loads(sys.argv[2])
    imports = _megabytes("VmRSS")
    found = functions[sys.argv[1]](who, torch.device(device), *arguments)
    peak = torch.cuda.max_memory_allocated() / 2**20 if device == "cuda" else _megabytes("VmHWM") - imports
    print(json.dumps(found | {"megabytes": peak}))
