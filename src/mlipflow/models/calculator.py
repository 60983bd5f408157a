"""An ASE calculator for a model folder."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ase.calculators.calculator import Calculator as AseCalculator
from ase.calculators.calculator import all_changes
from ase.stress import full_3x3_to_voigt_6_stress

from mlipflow.data.frame import Frame
from mlipflow.data.own_keys import PREDICTED
from mlipflow.errors import UserError
from mlipflow.models.device import DTYPES, choose_device, keep_freed_memory
from mlipflow.models.io import load_model


class Calculator(AseCalculator):
    """Energy in eV, forces in eV/Å and stress in eV/Å³, from any MatGL potential's folder.

    A structure with no periodic direction, or an incomplete cell, has no stress.
    """

    implemented_properties = ("energy", "free_energy", "forces", "stress")

    def __init__(self, model: str | Path, accelerator: str = "auto", float_bits: int = 32) -> None:
        super().__init__()
        if float_bits not in DTYPES or accelerator not in ("auto", "cpu", "gpu"):
            raise UserError("float_bits must be 32 or 64, and accelerator 'auto', 'cpu' or 'gpu'.")
        keep_freed_memory()
        self.folder = Path(model).expanduser().absolute()
        self._arguments = self.folder, accelerator, float_bits
        self.model = load_model(Path(model).expanduser(), DTYPES[float_bits], choose_device(accelerator))
        if not self.model.target.has_forces:
            raise UserError(f"{model} predicts formation energies, not forces. Use `mlipflow predict` for it.")
        self.model.network.freeze()
        self._predict = self.model.for_md()
        self._elements: set[int] = set()  # those already looked for in the training data

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy opens the model's folder again: compiled kernels and graphs belong to one process."""
        return type(self), self._arguments, {"atoms": self.atoms, "results": self.results}

    def check_state(self, atoms: Any, tol: float = 0.0) -> list[str]:
        """ASE's own comparison would take a tenth of a small step."""
        if self.atoms is None:
            return list(all_changes)
        names = ("positions", "numbers", "cell", "pbc")
        return [name for name in names if not np.array_equal(getattr(self.atoms, name), getattr(atoms, name))]

    def calculate(self, atoms: Any = None, properties: Any = None, system_changes: Any = all_changes) -> None:
        super().calculate(atoms, properties, system_changes)
        (self.results,) = self.calculate_many([self.atoms])
        if atoms is not None:  # so that a saved trajectory is known as model-labelled
            atoms.info[PREDICTED] = self.results["energy"]

    def calculate_many(self, structures: Sequence[Any]) -> list[dict[str, Any]]:
        """The `results` of several ASE `Atoms` in one pass, such as replicas in MD or the images of a band.

        Each place in the list keeps its neighbour list, so give the structures in the same order each time.
        """
        frames = [Frame.from_atoms(atoms) for atoms in structures]
        if not all(map(len, frames)):
            raise UserError("The structure has no atoms.")
        energies, forces, stresses = self._predict(frames)
        self._warn_of_new_elements(frames)
        results, first = [], 0
        for frame, energy, stress in zip(frames, energies.tolist(), stresses, strict=True):
            results.append({"energy": energy, "free_energy": energy, "forces": forces[first : first + len(frame)]})
            first += len(frame)
            if frame.volume:
                results[-1]["stress"] = full_3x3_to_voigt_6_stress(stress)
        return results

    def _warn_of_new_elements(self, frames: list[Frame]) -> None:
        new = {number for frame in frames for number in frame.numbers.tolist()} - self._elements
        self._elements |= new
        if new and (unseen := self.model.unseen(new)):
            warnings.warn(self.model.unseen_message(unseen), stacklevel=3)
