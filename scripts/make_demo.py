"""Regenerate the demo's bundle: `pip install chgnet && python scripts/make_demo.py`. A few minutes on one core.

Rattled crystals from simple prototypes are labelled by two models in the chgnet package (Deng et al., Nat. Mach.
Intell. 5, 1031, 2023; BSD-3-Clause). A narrow TensorNet is pre-trained on the PBE-level labels and serves as the
foundation; other structures with r2SCAN-level labels serve as the user's data. No label is DFT.
"""

import gzip
import io
import json
from collections.abc import Iterator
from itertools import chain, combinations_with_replacement, product
from pathlib import Path
from typing import Any

import ase.io
import numpy as np
import torch
from ase import Atoms
from ase.build import bulk
from ase.calculators.singlepoint import SinglePointCalculator
from ase.data import covalent_radii
from ase.neighborlist import neighbor_list
from chgnet.model import CHGNet
from pymatgen.io.ase import AseAtomsAdaptor

from mlipflow import demo, units
from mlipflow.data.dataset import Dataset
from mlipflow.data.elements import NUMBERS, SYMBOLS
from mlipflow.data.frame import Frame
from mlipflow.data.seen import Seen
from mlipflow.models.io import build, save_model, wrap
from mlipflow.models.model import Model
from mlipflow.models.references import with_atom_energies
from mlipflow.training.recipes import Recipe
from mlipflow.training.training import Training

OUT = Path(__file__).parents[1] / "src" / "mlipflow" / "demo"
# Rough radii in Å, which only set the starting volumes.
CATIONS = {"Li": 0.72, "Na": 1.0, "K": 1.35, "Mg": 0.72, "Ca": 1.0, "Al": 0.6, "Zn": 0.7}
ANIONS = {"O": 1.36, "F": 1.31, "S": 1.8, "Cl": 1.8, "N": 1.42}
ELEMENTS = tuple(sorted(CATIONS | ANIONS, key=NUMBERS.__getitem__))
PROTOTYPES = {"rocksalt": 2.0, "zincblende": 2.2, "fluorite": 2.2, "cesiumchloride": 1.2}  # lattice constant per bond


def crystals(count: int, lithium: bool | None, rattle: float, random: np.random.Generator) -> Iterator[Atoms]:
    """Prototypes of 6 to 12 atoms whose sites are shared at random between two cations and two anions."""
    while count:
        prototype = str(random.choice(list(PROTOTYPES)))
        atoms = bulk("OLi2" if prototype == "fluorite" else "OLi", prototype, a=PROTOTYPES[prototype])
        atoms *= random.permutation([(2, 2, 1), (3, 1, 1)][random.integers(2)])
        cations = ["Li" if lithium else random.choice(list(CATIONS)), random.choice(list(CATIONS))]
        anions = random.choice(list(ANIONS), 2)
        symbols = [str(random.choice(anions if site == "O" else cations)) for site in atoms.symbols]
        if lithium is not None and ("Li" in symbols) != lithium:
            continue
        atoms.symbols = symbols
        # As small as the spheres allow, with anions a little soft against each other.
        radii = np.array([(CATIONS | ANIONS)[symbol] for symbol in symbols])
        i, j, distances = neighbor_list("ijd", atoms, 1.7)
        bond = 0.93 * ((radii[i] + radii[j]) / distances).max()
        strain = np.eye(3) * random.uniform(1.0, 1.1) + random.normal(0, 0.02, (3, 3))
        atoms.set_cell(atoms.cell @ strain * bond, scale_atoms=True)
        atoms.positions += random.normal(0, random.uniform(0.3, 1) * rattle, atoms.positions.shape)
        atoms.info["config_type"] = prototype
        count -= 1
        yield atoms


def labelled(teacher: Any, structures: Iterator[Atoms]) -> list[Atoms]:
    result = []
    for atoms in structures:
        out = teacher.predict_structure(AseAtomsAdaptor.get_structure(atoms), task="efs")
        stress = (out["s"] + out["s"].T).astype(float) / 2 * units.GPA
        labels = {"energy": float(out["e"]) * len(atoms), "forces": out["f"].astype(float), "stress": stress}
        atoms.calc = SinglePointCalculator(atoms, **{key: np.round(value, 6) for key, value in labels.items()})
        if np.abs(out["f"]).max() < 20:  # beyond that, CHGNet is no teacher
            result.append(atoms)
    return result


def frames(structures: list[Atoms]) -> Iterator[Frame]:
    return (
        Frame.from_atoms(a, energy=a.get_potential_energy(), forces=a.get_forces(), stress=a.get_stress(voigt=False))
        for a in structures
    )


def elemental_energies(teacher: Any) -> dict[str, float]:
    """CHGNet's own element references, which stand in for isolated-atom energies."""
    return {element: float(teacher.composition_model.fc.weight[0, NUMBERS[element] - 1]) for element in ELEMENTS}


def squeezed_dimers() -> Iterator[Frame]:
    """Forces from a plain exponential wall teach the foundation to repel at short range, where CHGNet doesn't."""
    for pair, squeeze in product(combinations_with_replacement(ELEMENTS, 2), (0.4, 0.5, 0.6, 0.7)):
        numbers = np.array([NUMBERS[element] for element in pair])
        positions = np.outer([0, squeeze * covalent_radii[numbers].sum()], [1, 0, 0])
        forces = np.outer([-1, 1], [5 * np.exp(4 * (0.7 - squeeze)), 0, 0])
        yield Frame(numbers, positions, np.zeros((3, 3)), np.zeros(3, bool), forces=forces)


def pretrain(teacher: Any, random: np.random.Generator) -> None:
    train = Dataset.from_frames(chain(frames(labelled(teacher, crystals(3000, None, 0.2, random))), squeezed_dimers()))
    torch.manual_seed(0)
    arguments = {"units": 32, "nblocks": 1, "rbf_type": "SphericalBessel", "use_smooth": True, "max_n": 8}
    stock = build("TensorNet", arguments | {"element_types": ELEMENTS, "cutoff": 4.5, "is_intensive": False})
    model = Model(wrap(stock, scale=2.0), np.zeros(len(SYMBOLS)))
    model.references = with_atom_energies(model.references, elemental_energies(teacher))
    val = Dataset.from_frames(frames(labelled(teacher, crystals(100, None, 0.15, random))))
    print(Training(train, val, Recipe(lr=5e-3, epochs=40, batch_size=24), seed=0).fit(model).curve[-1])
    save_model(model, OUT / demo.FOUNDATION.name, Seen())
    for name in ("fingerprints.npy", "mlipflow.json"):  # it plays a foundation from elsewhere
        (OUT / demo.FOUNDATION.name / name).unlink()


def write(name: str, structures: list[Atoms]) -> None:
    text = io.StringIO()
    ase.io.write(text, structures, format="extxyz")
    (OUT / name).write_bytes(gzip.compress(text.getvalue().encode(), mtime=0))


def main() -> None:
    random = np.random.default_rng(42)
    pbe, r2scan = (CHGNet.load(model_name=name, use_device="cpu", verbose=False) for name in ("0.3.0", "r2scan"))
    write(demo.DATA.name, labelled(r2scan, crystals(400, True, 0.15, random)))
    write(demo.OTHER.name, labelled(r2scan, crystals(60, False, 0.15, random)))
    references = elemental_energies(r2scan)
    records = (json.dumps({"elements": [element], "energy": round(e, 6)}) + "\n" for element, e in references.items())
    (OUT / demo.ATOM_ENERGIES.name).write_text("".join(records))

    formation = labelled(r2scan, crystals(400, None, 0.02, random))
    for k, atoms in enumerate(formation):
        energy = atoms.get_potential_energy() - sum(references[symbol] for symbol in atoms.symbols)
        atoms.calc = None
        atoms.info |= {"id": f"demo-{k}", "formation_energy_per_atom": round(energy / len(atoms), 6)}
    write(demo.FORMATION.name, formation)
    pretrain(pbe, random)


if __name__ == "__main__":
    main()
