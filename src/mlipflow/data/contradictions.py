"""Frames that no one function of the structure can fit."""

import numpy as np

from mlipflow.data.dataset import Dataset
from mlipflow.data.families import components, equal
from mlipflow.data.fingerprints import fingerprints
from mlipflow.data.twins import COPY, Likeness, compositions
from mlipflow.errors import listing

SAME_ENERGY = 0.05  # eV/atom; other k-points or a restarted basis stay below it
SAME_IN_ANY_CELL = 2.0  # eV/atom; a supercell with the same k-points may be far off
SAME_FORCES = 0.2  # eV/Å, in the root mean square


def conflicts(data: Dataset) -> list[str]:
    """Settings and states in which the frames differ."""
    seen: dict[str, dict[str, str]] = {}
    for source in data.used_sources:
        for setting, value in source.theory.items():
            seen.setdefault(setting, {}).setdefault(value, source.path)
    return [
        f"The runs differ in their {setting}: {'; '.join(f'{value} in {path}' for value, path in values.items())}. "
        "Their labels don't belong to one potential. Remove some, or pass --mix-settings"
        + (" with --energy-key none, which keeps the forces." if setting.startswith("U of") else ".")
        for setting, values in seen.items()
        if len(values) > 1 and (setting == "code" or len(seen.get("code", ())) < 2)
    ] + _mixed_states(data)


def two_answers(data: Dataset) -> dict[int, str]:
    """The frames of each geometry that has differing labels, with the reasons."""
    _, kind, sizes = np.unique(compositions(data), return_inverse=True, return_counts=True)
    if not len(shared := np.flatnonzero(sizes[kind] > 1)):
        return {}
    data = data.take(shared) if len(shared) < len(data) else data
    any_cell, reasons = _geometries(data), {}
    forces = np.sqrt(np.bincount(data.owner, (data.atoms["force"] ** 2).sum(1)) / data.natoms)
    energies, same_size = data.rows["energy"] / data.natoms, equal(any_cell * (data.natoms.max() + 1) + data.natoms)[1]
    for values, geometry, least, words in (
        (forces, same_size, SAME_FORCES + 0.2 * np.nan_to_num(forces), "forces of {:.3g} eV/Å here and {:.3g}"),
        (energies, any_cell, SAME_IN_ANY_CELL, "{:.4f} eV/atom here and {:.4f}"),
        (energies, same_size, SAME_ENERGY, "{:.4f} eV/atom here and {:.4f}"),
    ):
        known = np.flatnonzero(~np.isnan(values))
        order = known[np.argsort(values[known], kind="stable")]
        for ends in (order, order[::-1]):  # the highest of each geometry, then the lowest
            extreme = np.arange(len(data))
            extreme[geometry[ends]] = ends
            others = extreme[geometry]
            for k in np.flatnonzero(np.abs(values - values[others]) > least):
                found = words.format(values[k], values[others[k]])
                reasons[int(shared[k])] = f"one geometry has two answers: {found} in {data[others[k]].where}"
    return dict(sorted(reasons.items()))


def _geometries(data: Dataset) -> np.ndarray:
    """A number for each. Atoms beyond each other's reach look alike at any distance, so there fingerprints decide."""
    likeness = Likeness.of(data)
    bonded = np.flatnonzero(~likeness.has_lone_atom)
    pairs = likeness.pairs(bonded, bonded)
    return components(np.hstack([equal(fingerprints(data)), pairs.links(pairs.distance < COPY)]), len(data))


def _mixed_states(data: Dataset) -> list[str]:
    """Charges and spins that the structures don't determine.

    A molecule's may follow its composition, as with ions. A charged cell's energy has an arbitrary zero.
    """
    periodic, found = data.rows["pbc"].any(1), []
    for name in ("charge", "spin"):
        values = data.rows[name]
        if len(np.unique(values[(known := ~np.isnan(values))])) < 2:
            continue
        kinds = compositions(data) + data.natoms.astype(np.uint64)
        kinds[periodic & (name == "charge")] = 0
        first, second = np.flatnonzero(known)[equal(kinds[known])]
        if len(differing := np.flatnonzero(np.abs(values[first] - values[second]) > 0.01)):
            pair = second[differing[0]], first[differing[0]]
            found.append(
                f"The structures differ in their {name}, which the model can't see: "
                f"{listing(_state(data, k, name) for k in pair)}. Keep one {name}, or pass --mix-settings."
            )
    return found


def _state(data: Dataset, k: int, name: str) -> str:
    origin = data[k].source.keys.get(name)
    return f"{data.rows[name][k]:g} in {data[k].where}" + (f" ({origin})" if origin else "")
