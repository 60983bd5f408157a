"""Measure mlipflow beside its peers in one run, and print the ratios as Markdown.

    python benchmarks/run.py --shared ../shared [--peers PYTHON] [--only training md ...]

PYTHON is the interpreter of a separate environment with MatGL, jax, nvalchemi-toolkit-ops and mace-torch. Without it
only eager and compiled MatGL are measured. Each figure is the median of repeats in a fresh process. Use idle cores.
"""

import argparse
import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

from inputs import Inputs

from mlipflow.tasks import launch

HERE = Path(__file__).parent
MLIPFLOW = str(Path(sys.executable).with_name("mlipflow"))
# mlipflow tells glibc to keep freed memory; MatGL gets the same help here, which about halves its time.
ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(2**30), "MALLOC_TRIM_THRESHOLD_": str(2**30)}
PARTS = ("training", "default", "md", "width", "scaling", "commands", "eform", "reading", "start")
Row = tuple[str, str, dict[str, float]]  # the work, who did it, and what was measured


class Bench:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options, self.folder, self.inputs = options, folder, Inputs(options.shared, folder)
        self.model = options.shared / "models/tensornet-matpes-pbe"

    def measure(self, who: str, function: str, *arguments: Any) -> dict[str, float]:
        """Run one function of ours.py or peers.py. A peer that fails or is too slow to start gives nothing."""
        python = self.options.peers if who in ("warp", "jax", "mace") else sys.executable
        script = HERE / ("ours.py" if who == "mlipflow" else "peers.py")
        settings = {} if who in ("mlipflow", "as installed") else ALLOCATOR
        if who == "mlipflow" and function != "md":  # these run in a step's process
            settings = launch.DEFAULTS
        command = [python, script, function, json.dumps([who, self.options.device, *arguments], default=str)]
        patience = None if who == "mlipflow" else self.options.patience
        try:
            done = subprocess.run(
                command, capture_output=True, text=True, cwd=self.folder, env=os.environ | settings, timeout=patience
            )
        except subprocess.TimeoutExpired:
            print(f"{who} took over {patience} s for {function}", file=sys.stderr)
            return {}
        if done.returncode:
            print(f"{who} failed at {function}: {done.stderr.strip()[-300:]}", file=sys.stderr)
        return {} if done.returncode else json.loads(done.stdout.splitlines()[-1])

    def each(self, work: str, peers: tuple[str, ...], function: str, *arguments: Any) -> Iterator[Row]:
        for who in ("mlipflow", *peers):
            if who not in self.options.skip and (self.options.peers or who not in ("warp", "jax", "mace")):
                yield work, who, self.measure(who, function, *arguments)

    def training(self) -> Iterator[Row]:
        peers = ("as installed", "eager", "compiled", "warp", "mace")
        yield from self.each("step, stand-in, batch 16", peers, "train", self.model, self.inputs.standin(96), 16)
        yield from self.each("step, mlearn Mo, batch 4", peers, "train", self.model, self.inputs.molybdenum(16), 4)
        yield from self.each("step, 250 atoms, batch 2", peers, "train", self.model, self.inputs.large_cells(4), 2)

    def default(self) -> Iterator[Row]:
        """The default recipe, with SOAP and validation."""
        sets = [("stand-in", self.inputs.standin(96), 16), ("250 atoms", self.inputs.large_cells(4), 1)]
        for name, count, batch in (("water", 7, 1), ("acetylacetone", 120, 12), ("alkali-hot", 140, 20)):
            sets.append((name, self.inputs.sample(name, count), batch))
        for name, path, batch in sets:
            work = f"default step, {name}, batch {batch}"
            yield from self.each(work, ("eager", "warp"), "train_default", self.model, path, batch)

    def width(self) -> Iterator[Row]:
        narrow = self.folder / "narrow"
        self.measure("mlipflow", "narrow_model", self.model, self.inputs.sample("water", 30), narrow)
        for side in (1, 2):
            work, box = f"MD step, {192 * side**3} atoms of water", self.inputs.water(side)
            yield f"{work}, 32 channels", "mlipflow", self.measure("mlipflow", "md", narrow, box)
            yield f"{work}, 128 channels", "mlipflow, wide", self.measure("mlipflow", "md", self.model, box)
            if side == 1:
                yield from self.each(f"{work}, 128 channels", ("eager", "warp"), "md", self.model, box)

    def md(self) -> Iterator[Row]:
        for side in (1, 2, 4, 8):
            peers = ("eager", "compiled", "warp", "jax") if side < 8 else ("warp",)  # eager MatGL would need 40 GB
            yield from self.each(f"MD step, {8 * side**3} atoms", peers, "md", self.model, self.inputs.crystal(side))

    def scaling(self) -> Iterator[Row]:
        for side in (5, 11):
            yield from self.each(f"MD step, {8 * side**3} atoms", (), "md", self.model, self.inputs.crystal(side))

    def commands(self) -> Iterator[Row]:
        data = self.inputs.many(10_000, "extxyz")
        for words in (["evaluate", self.model, data], ["predict", self.model, data, "--out", "out.extxyz"]):
            work = f"`{words[0]}`, 10,000 structures"
            yield work, "mlipflow", {"seconds": self.timed(MLIPFLOW, *words)}
        for who in ("eager", "warp") if self.options.peers else ("eager",):
            yield work, who, self.measure(who, "predict", self.model, data, 10_000)

    def eform(self) -> Iterator[Row]:
        for name, count in (("megnet", 640), ("m3gnet", 128)):
            yield from self.each(f"step, {name}, batch 64", ("eager",), "eform", name, self.inputs.formation(count))

    def reading(self) -> Iterator[Row]:
        for count in (12_000, 120_000):
            data = self.inputs.many(count, "json")
            yield from self.each(f"reading and graphs, {count:,}", ("eager",), "read", self.model, data)
        yield from self.each("epoch, 120,000, narrow network", (), "large_epoch", data)

    def start(self) -> Iterator[Row]:
        for words in (["--help"], ["finetune", "--epochs", "0"]):
            seconds = statistics.median(self.timed(MLIPFLOW, *words, check=False) for _ in range(5))
            yield f"`{' '.join(words)}`", "mlipflow", {"seconds": seconds}
        study = [MLIPFLOW, "finetune", "--data", self.inputs.standin(40), "--foundation", self.model, "--epochs", 1]
        empty = [sys.executable, "-c", "import prefect; prefect.flow(lambda: None, name='empty')()"]
        for who, command in (("mlipflow", study), ("an empty Prefect flow", empty)):
            yield "cached study", who, {"seconds": statistics.median([self.timed(*command) for _ in range(4)][1:])}

    def timed(self, *words: Any, check: bool = True) -> float:
        homes = {"MLIPFLOW_HOME": str(self.folder / "home"), "PREFECT_HOME": str(self.folder / "prefect")}
        quiet = {"DO_NOT_TRACK": "1", "PREFECT_SERVER_ANALYTICS_ENABLED": "false"}
        start = time.perf_counter()
        command = list(map(str, words))
        subprocess.run(command, capture_output=True, check=check, cwd=self.folder, env=os.environ | homes | quiet)
        return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--shared", type=lambda name: Path(name).resolve(), required=True, help="models/ and data/")
    parser.add_argument("--peers", type=lambda name: str(Path(name).absolute()))
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--skip", nargs="+", default=[], help="peers to leave out")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--patience", type=int, default=600, help="seconds for each measurement of a peer")
    options = parser.parse_args()

    info = Path("/proc/cpuinfo").read_text().splitlines() if Path("/proc/cpuinfo").exists() else []
    processor = next((line.split(":")[1].strip() for line in info if "model name" in line), platform.processor())
    print(
        f"{processor}, {os.cpu_count()} cores, {options.device}; torch {version('torch')}, MatGL {version('matgl')}\n"
    )
    print("| Work | Who | Time | Times mlipflow's | Memory above imports | More |\n|---|---|--:|--:|--:|---|")
    with tempfile.TemporaryDirectory() as folder:
        bench, ours = Bench(options, Path(folder)), 0.0
        for work, who, found in (row for part in options.only for row in getattr(bench, part)()):
            if not found:
                print(f"| {work} | {who} | didn't run | | | |", flush=True)
                continue
            seconds, megabytes = found.pop("seconds"), found.pop("megabytes", None)
            ours = seconds if who == "mlipflow" else ours
            memory = "" if megabytes is None else f"{megabytes:.0f} MB"
            more = ", ".join(f"{value:.3g} {name}" for name, value in found.items())
            print(f"| {work} | {who} | {seconds:.3g} s | {seconds / ours:.1f} | {memory} | {more} |", flush=True)


if __name__ == "__main__":
    main()
