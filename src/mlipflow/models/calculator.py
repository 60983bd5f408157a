"""An ASE calculator for a model folder."""

import warnings
from pathlib import Path
from typing import Any

from ase.calculators.calculator import Calculator as AseCalculator
from ase.calculators.calculator import all_changes
from ase.stress import full_3x3_to_voigt_6_stress

from mlipflow.data.frame import Frame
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
        self.model = load_model(Path(model).expanduser(), DTYPES[float_bits], choose_device(accelerator))
        if self.model.formation:
            raise UserError(f"{model} predicts formation energies, not forces. Use `mlipflow predict` for it.")
        self.model.network.requires_grad_(False)

    def calculate(self, atoms: Any = None, properties: Any = None, system_changes: Any = all_changes) -> None:
        super().calculate(atoms, properties, system_changes)
        if not len(self.atoms):
            raise UserError("The structure has no atoms.")
        energy, forces, stress = self.model.predict([frame := Frame.from_atoms(self.atoms)])
        if "numbers" in system_changes and (unseen := self.model.unseen(frame.numbers)):
            warnings.warn(self.model.unseen_message(unseen), stacklevel=2)
        self.results = {"energy": float(energy[0]), "free_energy": float(energy[0]), "forces": forces}
        if frame.volume:
            self.results["stress"] = full_3x3_to_voigt_6_stress(stress[0])
