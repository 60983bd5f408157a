"""DeePMD-kit's folders of arrays."""

from collections.abc import Iterator
from pathlib import Path

import dpdata
import numpy as np

from mlipflow.data.elements import numbers_of
from mlipflow.data.frame import Frame
from mlipflow.data.readers.labels import Labeller, ReadOptions
from mlipflow.errors import UserError

ARRAYS = {"energy": "energies", "force": "forces", "virial": "virials"}


def read_deepmd(path: Path, options: ReadOptions) -> Iterator[Frame]:
    if not (path / "type_map.raw").is_file():
        raise UserError(f"{path} doesn't name its elements. Add a type_map.raw with one symbol a line.")
    labeller, index = Labeller(path, "DeePMD", options), 0
    kind = dpdata.LabeledSystem if any(path.glob("**/energy.*")) else dpdata.System
    if any(path.glob("set.*/real_atom_types.npy")):
        systems = list(dpdata.MultiSystems().load_systems_from_file(str(path), fmt="deepmd/npy/mixed"))
    else:
        systems = [kind(str(path), fmt="deepmd/npy" if any(path.glob("set.*")) else "deepmd/raw")]
    for system in systems:
        data = system.data
        # Types such as Fe1 and Fe2 are one element.
        numbers = np.array(numbers_of(data["atom_names"][k].rstrip("0123456789") for k in data["atom_types"]))
        pbc = np.full(3, not data.get("nopbc"))
        for k, (positions, cell) in enumerate(zip(data["coords"], data["cells"], strict=True)):
            values = {key: data[name][k] for key, name in ARRAYS.items() if name in data}
            arrays = {"force": values.pop("force")} if "force" in values else {}
            yield labeller.label(
                Frame(numbers, positions.astype(float), cell.astype(float), pbc), values, index, arrays
            )
            index += 1
