"""Quick checks that a potential behaves like one, away from its labels."""

from dataclasses import replace
from itertools import combinations_with_replacement

import numpy as np
from ase import units
from ase.data import atomic_masses, covalent_radii

from mlipflow.data.dataset import Dataset
from mlipflow.data.elements import SYMBOLS
from mlipflow.data.frame import Frame
from mlipflow.data.neighbours import find_edges
from mlipflow.errors import UserError
from mlipflow.evaluation.verdicts import Checks, Repulsion, ShortMd
from mlipflow.models.predictor import Predictor

MOST_PAIRS = 100
SQUEEZED, BONDED = (0.4, 0.45, 0.5, 0.55), (0.7, 0.85, 1.0, 1.2)  # times the sum of the covalent radii
WALL = 0.3  # eV
MD_STEPS = 200
MD_ATOMS = 48  # in all the structures together, unless one alone has more
MOST_DRIFT = 5.0  # meV/atom
COLLAPSE = 0.5  # of the shortest distance at the start


def physical_checks(model: Predictor, data: Dataset, temperature: float) -> Checks:
    """On the data's structures and pairs of elements; the MD starts at `temperature`, in K."""
    return Checks(repulsion=repulsion(model, data), md=short_md(model, _md_starts(data), temperature))


def repulsion(model: Predictor, data: Dataset) -> Repulsion:
    """Whether squeezing a dimer costs energy, for pairs of elements that occur together."""
    sets = {tuple(np.unique(frame.numbers).tolist()) for frame in data}
    pairs = np.array(sorted({pair for elements in sets for pair in combinations_with_replacement(elements, 2)}))
    pairs = pairs[np.sort(np.random.default_rng(0).permutation(len(pairs))[:MOST_PAIRS])]
    dimers = [
        Frame(pair, np.outer([0, squeeze * covalent_radii[pair].sum()], [1, 0, 0]), np.zeros((3, 3)), np.zeros(3, bool))
        for pair in pairs
        for squeeze in SQUEEZED + BONDED
    ]
    energies = model.predict(dimers, derivatives=False).energy.reshape(len(pairs), -1)
    wall = energies[:, : len(SQUEEZED)].min(1) - energies[:, len(SQUEEZED) :].min(1)
    failed = [f"{SYMBOLS[a]}-{SYMBOLS[b]}" for a, b in pairs[~(wall > WALL)]]
    return Repulsion(passed=not failed, pairs=len(pairs), failed=failed)


def _md_starts(data: Dataset) -> list[Frame]:
    order = np.lexsort((data.natoms, data.natoms < 4))  # the smallest, but a few atoms can hardly move
    return [data[k] for k in order[: max(1, (np.cumsum(data.natoms[order]) <= MD_ATOMS).sum())][:3]]


def short_md(model: Predictor, frames: list[Frame], temperature: float) -> ShortMd:
    """Constant-energy MD of all the frames side by side, from thermal velocities."""
    natoms = np.array([len(frame) for frame in frames])
    starts = np.cumsum(natoms) - natoms
    masses = atomic_masses[np.concatenate([frame.numbers for frame in frames])][:, None]
    femtoseconds = 0.25 if masses.min() < 2 else 1.0
    step = femtoseconds * units.fs
    positions = np.concatenate([frame.positions for frame in frames])
    velocities = np.random.default_rng(0).normal(size=positions.shape) * np.sqrt(units.kB * temperature / masses)
    limits, totals, collapsed = [COLLAPSE * shortest_distance(frame) for frame in frames], [], False
    predict = model.for_md()
    for k in range(MD_STEPS + 1):
        moved = [replace(f, positions=p) for f, p in zip(frames, np.split(positions, starts[1:]), strict=True)]
        try:
            collapsed = any(shortest_distance(frame) < limit for frame, limit in zip(moved, limits, strict=True))
            energy, forces, _ = predict(moved)
        except UserError:  # atoms on top of each other, or at no finite place
            collapsed = True
        if collapsed or not np.isfinite(forces.sum() + energy.sum()):
            collapsed = True
            break
        kick = step / 2 * forces / masses
        velocities = velocities + kick * (k > 0)
        totals.append((energy + np.add.reduceat((masses * velocities**2).sum(1) / 2, starts)) / natoms)
        velocities = velocities + kick
        positions = positions + step * velocities
    drift = None if collapsed else float(np.abs(np.array(totals) - totals[0]).max() * 1e3)
    return ShortMd(
        passed=drift is not None and drift < MOST_DRIFT,
        collapsed=collapsed,
        drift_mev_atom=drift,
        structures=len(frames),
        temperature_k=temperature,
        time_fs=max(len(totals) - 1, 0) * femtoseconds,
    )


def shortest_distance(frame: Frame) -> float:
    return float(find_edges(frame, 3.0).distances.min(initial=3.0))
