"""How soon, and in how much memory, each file past a limit is refused: `python benchmarks/limits.py`."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from oversized import FILES

print("| File | Size | Time | Memory |\n|---|--:|--:|--:|")
with tempfile.TemporaryDirectory() as folder:
    for name, (make, _) in FILES.items():
        make(path := Path(folder, name))
        command = [sys.executable, "-m", "mlipflow", "finetune" if name.endswith(".toml") else "inspect", str(path)]
        start, process = time.perf_counter(), subprocess.Popen(command, stderr=subprocess.DEVNULL)
        usage = os.wait4(process.pid, 0)[2]
        seconds = time.perf_counter() - start
        print(f"| {name} | {path.stat().st_size / 1e6:.2f} MB | {seconds:.1f} s | {usage.ru_maxrss / 1e3:.0f} MB |")
