"""The benchmark's input files."""

import gzip
import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import ase.io
import numpy as np
from ase.build import bulk

from mlipflow.data.collect import collect
from mlipflow.data.frame import Frame
from mlipflow.data.json_records import json_records
from mlipflow.data.readers.labels import ReadOptions
from mlipflow.data.writers import write_extxyz
from mlipflow.study import Selection
from mlipflow.targets import FORMATION_ENERGY, POTENTIAL, Target

POOL = "data/li-r2scan-standin/pool.jsonl.gz"
OTHER_SETS = {
    "water": "data/water/train.extxyz.gz",
    "acetylacetone": "data/acetylacetone/train_300K.xyz.gz",
    "alkali-hot": "data/alkali-hot/mpf-alkali-TP.xyz.gz",
}


@dataclass
class Inputs:
    shared: Path
    folder: Path

    def _read(self, name: str, **selection: Any) -> list[Frame]:
        return list(collect([str(self.shared / name)], ReadOptions(), Selection(split_seed=7, **selection)).data)

    def _written(self, name: str, frames: Any, target: Target = POTENTIAL) -> Path:
        write_extxyz(path := self.folder / f"{name}.extxyz", frames, target)
        return path

    def standin(self, count: int) -> Path:
        return self._written(f"standin-{count}", self._read(POOL, element="Li", max_atoms=64, limit=count))

    def molybdenum(self, count: int) -> Path:
        return self._written("mo", self._read("data/mlearn/Mo-train.extxyz.gz", limit=count))

    def sample(self, name: str, count: int) -> Path:
        structures = ase.io.read(self.shared / OTHER_SETS[name], ":")
        chosen = [structures[k] for k in np.random.default_rng(7).permutation(len(structures))[:count]]
        for atoms in chosen:
            atoms.info = {}
        ase.io.write(path := self.folder / f"{name}-{count}.extxyz", chosen)
        return path

    def water(self, side: int) -> Path:
        atoms = ase.io.read(self.shared / OTHER_SETS["water"], 0) * side
        return self._written(f"water-box-{side}", [Frame.from_atoms(atoms)])

    def large_cells(self, count: int) -> Path:
        """Rattled Li2O of 252 atoms. Only the labels' presence matters."""
        cells = [bulk("OLi2", "fluorite", a=4.62) * (7, 4, 3) for _ in range(count)]
        for seed, atoms in enumerate(cells):
            atoms.rattle(0.1, seed)
        labels = {"energy": -1200.0, "forces": np.zeros((252, 3)), "stress": np.zeros((3, 3))}
        return self._written("large", (Frame.from_atoms(atoms, **labels) for atoms in cells))

    def crystal(self, side: int) -> Path:
        atoms = bulk("LiF", "rocksalt", a=4.07, cubic=True) * side
        atoms.rattle(0.05, 0)
        return self._written(f"crystal-{side}", [Frame.from_atoms(atoms)])

    def formation(self, count: int) -> Path:
        rows = islice(json_records(self.shared / "data/mp-eform/mp-eform-5000.json.gz"), count)
        (path := self.folder / "formation.json").write_text(json.dumps(list(rows)))
        return self._written(
            f"formation-{count}", collect([str(path)], ReadOptions(target=FORMATION_ENERGY)).data, FORMATION_ENERGY
        )

    def many(self, count: int, kind: str) -> Path:
        """Stand-in structures over and over, each moved a little so that none is a duplicate."""
        if kind == "extxyz":
            frames = islice(cycle(self._read(POOL, element="Li", max_atoms=64)), count)
            return self._written("many", (replace(f, positions=f.positions + 1e-5 * k) for k, f in enumerate(frames)))
        with gzip.open(path := self.folder / f"many-{count}.jsonl.gz", "wt", compresslevel=1) as file:
            file.writelines(json.dumps(record) + "\n" for record in self._records(count))
        return path

    def _records(self, count: int) -> Iterator[dict[str, Any]]:
        records = [r for r in json_records(self.shared / POOL) if "Li" in r["elements"] and r["nsites"] <= 64]
        return (record | {"energy": record["energy"] + 1e-6 * k} for k, record in zip(range(count), cycle(records)))
