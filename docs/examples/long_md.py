"""A long Langevin run that goes on where it stopped, and halts if the structure collapses.

python long_md.py results/models/best start.extxyz md.traj --steps 1000000 --temperature 600
"""

import argparse
import sys
from pathlib import Path

import ase.io
import numpy as np
from ase import Atoms, units
from ase.data import covalent_radii
from ase.md.langevin import Langevin
from vesin import ase_neighbor_list

from mlipflow import Calculator


def collapsed(atoms: Atoms) -> bool:
    i, j, distances = ase_neighbor_list("ijd", atoms, 2.5)
    radii = covalent_radii[atoms.numbers]
    return bool((distances < 0.45 * (radii[i] + radii[j])).any())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "start", "trajectory"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--every", type=int, default=100, help="steps between saved frames")
    parser.add_argument("--temperature", type=float, default=600, help="K")
    parser.add_argument("--timestep", type=float, default=1.0, help="fs")
    options = parser.parse_args()

    resumed = options.trajectory.exists() and options.trajectory.stat().st_size > 0
    atoms = ase.io.read(options.trajectory if resumed else options.start)
    atoms.calc = Calculator(options.model)
    with ase.io.Trajectory(options.trajectory, "a", atoms) as trajectory:
        if not resumed:
            thermal = np.sqrt(units.kB * options.temperature / atoms.get_masses())[:, None]
            atoms.set_velocities(thermal * np.random.default_rng(0).normal(size=(len(atoms), 3)))
            atoms.info["step"] = 0
            trajectory.write()
        while (step := atoms.info["step"]) < options.steps:
            # Seeded by the step, so that a restarted run equals an unbroken one, to rounding.
            bath = {"temperature_K": options.temperature, "friction": 0.01 / units.fs, "fixcm": False}
            dynamics = Langevin(atoms, options.timestep * units.fs, rng=np.random.default_rng([1, step]), **bath)
            for _ in dynamics.irun(min(options.every, options.steps - step)):
                if collapsed(atoms):
                    sys.exit(f"Collapse after step {step}. Add such structures to the training data.")
            atoms.info["step"] += dynamics.nsteps
            trajectory.write()


if __name__ == "__main__":
    main()
