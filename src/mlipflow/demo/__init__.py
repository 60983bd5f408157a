"""A small foundation and small data sets that ship with mlipflow. `scripts/make_demo.py` makes them."""

from pathlib import Path

FOLDER = Path(__file__).parent
FOUNDATION = FOLDER / "foundation"
DATA = FOLDER / "li-compounds.extxyz.gz"
OTHER = FOLDER / "other-compounds.extxyz.gz"
ATOM_ENERGIES = FOLDER / "atoms.jsonl"
FORMATION = FOLDER / "formation.extxyz.gz"
NOTE = (
    "Demo data: model-labelled by CHGNet, not DFT. The errors show the pattern of a study, and nothing about materials."
)
