"""What a model can learn, and how its errors are counted."""

from dataclasses import dataclass
from typing import NamedTuple

from mlipflow import units
from mlipflow.errors import UserError


class Metric(NamedTuple):
    label: str  # energy, forces or stress
    title: str
    unit: str
    factor: float  # from ASE's units
    resolution: float  # smaller errors are rounding, and say nothing about a model

    @property
    def heading(self) -> str:
        return f"{self.title} ({self.unit})"


@dataclass(frozen=True, eq=False)
class Target:
    name: str  # as results and model folders have it
    description: str
    command: str  # that runs a study of it
    metrics: dict[str, Metric]  # by the key of the mean absolute error
    scored_sets: tuple[str, ...]
    energy_key: str  # in the files that mlipflow writes
    energy_per_atom: bool  # there

    @property
    def has_forces(self) -> bool:
        """Whether it is a potential: one with forces and stress, isolated atoms and physical checks."""
        return any(metric.label == "forces" for metric in self.metrics.values())


POTENTIAL = Target(
    name="potential",
    description="energies, forces and stress",
    command="finetune",
    metrics={
        "energy_mae_mev_atom": Metric("energy", "Energy", "meV/atom", 1e3, 0.01),
        "force_mae_mev_a": Metric("forces", "Force", "meV/Å", 1e3, 0.1),
        "stress_mae_gpa": Metric("stress", "Stress", "GPa", 1 / units.GPA, 0.001),
    },
    scored_sets=("val", "test", "other"),
    energy_key="energy",
    energy_per_atom=False,
)
FORMATION_ENERGY = Target(
    name="formation energy",
    description="formation energies",
    command="eform",
    metrics={"mae_ev_atom": Metric("energy", "Formation energy", "eV/atom", 1.0, 1e-5)},
    scored_sets=("train", "val", "test"),
    energy_key="formation_energy_per_atom",
    energy_per_atom=True,
)
TARGETS = {target.name: target for target in (POTENTIAL, FORMATION_ENERGY)}


def not_a_potential(model: object) -> UserError:
    return UserError(f"{model} predicts a property, not forces. The foundation must be a potential.")


def rmse_key(mae_key: str) -> str:
    return mae_key.replace("mae", "rmse")
