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
    """From 600 K, so that neighbour lists go stale. It is a mean, since only some steps renew them."""
    atoms = ase.io.read(path, 0)
    atoms.calc = calculator
    thermal = np.sqrt(units.kB * 600 / atoms.get_masses())[:, None]
    atoms.set_velocities(thermal * np.random.default_rng(0).normal(size=(len(atoms), 3)))
    dynamics = VelocityVerlet(atoms, (0.5 if 1 in atoms.numbers else 1) * units.fs)
    for _ in range(3):
        dynamics.step()
    start, steps = now(), 0
    while steps < 2 or now() - start < SECONDS:
        dynamics.step()
        steps += 1
    seconds = (now() - start) / steps
    return {"seconds": seconds, "ns/day at 1 fs": 0.0864 / seconds}


def _megabytes(key: str) -> float:
    return int(re.findall(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def main(functions: dict[str, Any]) -> None:
    who, device, *arguments = json.loads(sys.argv[2])
    imports = _megabytes("VmRSS")
    found = functions[sys.argv[1]](who, torch.device(device), *arguments)
    peak = torch.cuda.max_memory_allocated() / 2**20 if device == "cuda" else _megabytes("VmHWM") - imports
    print(json.dumps(found | {"megabytes": peak}))
