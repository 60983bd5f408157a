"""Check and time all of the GPU path, in under five minutes.

    python benchmarks/gpu.py --shared ../shared

The exit status is 1 if a check fails or a fallback was needed. `--rehearse` runs a small version on the CPU.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ase.io
import matgl
import measuring
import numpy as np
import ours
import peers
import torch
from inputs import POOL, Inputs
from matgl.ext.ase import PESCalculator

from mlipflow import Calculator, turns, units
from mlipflow.data.collect import collect
from mlipflow.data.readers.labels import ReadOptions
from mlipflow.kernels.replay import Acceleration
from mlipflow.models.device import set_up_thread
from mlipflow.models.starts import property_model
from mlipflow.targets import FORMATION_ENERGY
from mlipflow.training import loop
from mlipflow.training.recipes import Recipe
from mlipflow.training.training import Training

Row = tuple[str, str, bool]  # what was done, what was found, and whether that is right
# The default study's test errors on a CPU, in meV/atom and meV/Å, as in docs/recipes.md.
ON_A_CPU = {"fine-tuned, 100%": (15, 80), "scratch, 100%": (64, 219)}


class Checks:
    def __init__(self, shared: Path, folder: Path, rehearse: bool) -> None:
        self.shared, self.folder, self.rehearse = shared, folder, rehearse
        self.accelerator = "cpu" if rehearse else "gpu"
        self.device = set_up_thread(self.accelerator)
        self.inputs, self.model = Inputs(shared, folder), str(shared / "models/tensornet-matpes-pbe")
        self.standin = str(self.inputs.standin(32 if rehearse else 320))

    def _path(self, work: str, acceleration: Acceleration) -> Row:
        return f"{work}: path", "; ".join([str(acceleration), *acceleration.notes]), not acceleration.notes

    def agreement(self) -> Iterator[Row]:
        """With stock MatGL in float64 on the CPU. The third pass over a structure is a replay."""
        calculator, errors = Calculator(self.model, self.accelerator), np.zeros(3)
        matgl.set_default_dtype("float", 64)
        try:
            oracle = PESCalculator(matgl.load_model(self.model).double().cpu(), stress_unit="eV/A3", use_voigt=True)
            structures = ase.io.read(self.standin, ":5")
            expected = [(oracle.get_forces(atoms), dict(oracle.results))[1] for atoms in structures]
        finally:
            matgl.set_default_dtype("float", 32)
        for atoms, wanted in zip(structures, expected, strict=True):
            for (got,) in (calculator.calculate_many([atoms]) for _ in range(3)):
                found = [np.abs(got[key] - wanted[key]).max() for key in ("energy", "forces", "stress")]
                errors = np.maximum(errors, found / np.array([len(atoms), 1, units.GPA]))
        yield self._path("Calculator", calculator.model.network.acceleration)
        found = "{:.1e} eV/atom, {:.1e} eV/Å, {:.1e} GPa".format(*errors)
        yield "Calculator against MatGL", found, bool((errors < [1e-5, 1e-4, 1e-3]).all())

    def training(self) -> Iterator[Row]:
        def loss(plain: bool = False, **options: object) -> float:
            case, model = ours.default_case(self.model, self.standin, 16, self.device, epochs=3)
            if plain:
                model.network.use(Acceleration())
            else:
                paths.append(model.network.acceleration)
            return case.fit(model, **options).curve[-1]["val_loss"]

        paths: list[Acceleration] = []
        loop.CHECKPOINT_SECONDS, checkpoint = 0, self.folder / "checkpoint.pt"
        fast, plain = loss(), loss(plain=True)
        loss(checkpoint=checkpoint, epochs=2)
        resumed = loss(checkpoint=checkpoint)
        yield self._path("Training", paths[0])
        found = f"validation loss {fast:.4f}; in plain PyTorch {plain:.4f}; resumed {resumed:.4f}"
        yield "Training", found, max(abs(plain / fast - 1), abs(resumed / fast - 1)) < 0.05

        data = collect([str(self.inputs.formation(64))], ReadOptions(target=FORMATION_ENERGY)).data
        for name in ("megnet", "m3gnet"):
            model = property_model(name, data.rows["energy"] / data.natoms, torch.float32, self.device)
            history = Training(data, data, Recipe(lr=1e-3, epochs=3, batch_size=16), 0).fit(model)
            yield self._path(name, model.network.acceleration)
            yield f"{name}: training", history.stopped or "the loss falls", history.best_epoch > 0

    def training_speed(self) -> Iterator[Row]:
        def case(_: int) -> tuple[float, float, int]:
            """The start, the end and the number of its last three quarters of steps; by then it has its graphs."""
            with turns.taking_turns():
                device, ends = set_up_thread(self.accelerator), []
                case, model = ours.default_case(self.model, self.standin, 16, device, epochs=epochs)
                case.fit(model, report=lambda *_: ends.append(time.perf_counter()))
                return ends[len(ends) // 4], ends[-1], len(ends) - 1 - len(ends) // 4

        epochs = 2 if self.rehearse else 32
        sample = str(self.inputs.standin(32 if self.rehearse else 160))
        eager = peers.train("eager", self.device, self.model, sample, 16)["seconds"]
        for count in (1, 6):
            with ThreadPoolExecutor(count) as pool:
                starts, ends, steps = zip(*pool.map(case, range(count)), strict=True)
            step = (max(ends) - min(starts)) / sum(steps)
            yield f"Default step, {count} side by side, for each", _speed(step, eager), True

    def md_speed(self) -> Iterator[Row]:
        measuring.SECONDS = 1
        for side in (1, 2) if self.rehearse else (2, 8):
            path = str(self.inputs.crystal(side))
            mine, eager = (who.md("eager", self.device, self.model, path)["seconds"] for who in (ours, peers))
            yield f"MD step, {8 * side**3} atoms", _speed(mine, eager), True

    def study(self) -> Iterator[Row]:
        data = ["--data", self.shared / POOL, "--atom-energies", (self.shared / POOL).with_name("atoms.jsonl")]
        flags = ["--element", "Li", "--max-atoms", 64, "--foundation", self.model, "--accelerator", self.accelerator]
        flags += ["--limit", 40, "--epochs", 1] if self.rehearse else []
        command = [sys.executable, "-m", "mlipflow", "finetune", *map(str, data + flags), "--outdir", "study"]
        start, home = time.perf_counter(), {"MLIPFLOW_HOME": str(self.folder / "home")}
        subprocess.run(command, cwd=self.folder, env=os.environ | home, stdout=subprocess.DEVNULL, check=True)
        seconds = time.perf_counter() - start
        cases = json.loads((self.folder / "study/results.json").read_text())["cases"]
        notes = sorted({note for case in cases for note in case["runtime"]["path_notes"]})
        yield "The default study, from an empty cache", "; ".join([f"{seconds:.0f} s", *notes]), not notes
        for case in (case for case in cases if case["name"] in ON_A_CPU):
            errors, usual = (case["energy_mae_mev_atom"], case["force_mae_mev_a"]), ON_A_CPU[case["name"]]
            found = "{:.1f} meV/atom and {:.1f} meV/Å; on a CPU {} and {}".format(*errors, *usual)
            yield case["name"], found, self.rehearse or (errors[0] < 1.25 * usual[0] and errors[1] < 1.1 * usual[1])


def _speed(ours: float, eager: float) -> str:
    return f"{1e3 * ours:.2f} ms, {eager / ours:.1f} times as fast as eager MatGL"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--shared", type=lambda name: Path(name).resolve(), required=True, help="models/ and data/")
    parser.add_argument("--rehearse", action="store_true")
    options, failed = parser.parse_args(), False
    if not options.rehearse and not torch.cuda.is_available():
        sys.exit(f"torch {torch.__version__} finds no GPU. Install a CUDA or ROCm build, or pass --rehearse.")
    with tempfile.TemporaryDirectory() as folder:
        checks = Checks(options.shared, Path(folder), options.rehearse)
        name = "the CPU" if options.rehearse else torch.cuda.get_device_name()
        print(f"{name}; torch {torch.__version__}, MatGL {matgl.__version__}\n\n| Work | Found | |\n|---|---|---|")
        for part in (checks.agreement, checks.training, checks.training_speed, checks.md_speed, checks.study):
            try:
                for work, found, right in part():
                    print(f"| {work} | {found} | {'' if right else 'WRONG'} |", flush=True)
                    failed |= not right
            except Exception:  # the other parts still tell something, and a GPU's minutes are dear
                traceback.print_exc()
                failed = True
    sys.exit(failed)


if __name__ == "__main__":
    main()
