"""Any ASE calculator as a `Predictor`."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from ase.calculators.calculator import PropertyNotImplementedError

from mlipflow.data.frame import Frame
from mlipflow.data.predictions import Predictions
from mlipflow.errors import UserError
from mlipflow.models.predictor import Predictor, Refused, raise_it


class AsePredictor(Predictor):
    """The calculator must give ASE's units. MatGL's own gives stress in GPa unless told otherwise."""

    def __init__(self, calculator: Any) -> None:
        self.calculator = calculator

    def stream(
        self, frames: Iterable[Frame], derivatives: bool = True, refused: Refused = raise_it
    ) -> Iterator[tuple[list[Frame], Predictions]]:
        for frame in frames:
            try:
                predicted = self._predict(frame, derivatives)
            except Exception as error:  # calculators raise every kind
                problem = UserError(f"{type(self.calculator).__name__} fails on {frame.where}: {error}")
                problem.__cause__ = error
                refused(frame, problem)
            else:
                yield [frame], predicted

    def _predict(self, frame: Frame, derivatives: bool) -> Predictions:
        atoms = frame.to_atoms()
        atoms.calc = self.calculator
        forces, stress = np.full((len(frame), 3), np.nan), np.full((3, 3), np.nan)
        with suppress(PropertyNotImplementedError):
            forces = atoms.get_forces() if derivatives else forces
        with suppress(PropertyNotImplementedError):
            stress = atoms.get_stress(voigt=False) if derivatives and frame.volume else stress
        try:
            energy = atoms.get_potential_energy(force_consistent=True)
        except PropertyNotImplementedError:
            energy = atoms.get_potential_energy()
        return Predictions(np.array([energy], float).reshape(1), np.array(forces, float), np.array([stress], float))
