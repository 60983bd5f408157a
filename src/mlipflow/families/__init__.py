"""Trainable families of models. A new one is a file here with a `Family`, and an entry in `FAMILIES`."""

from pathlib import Path

from mlipflow.families.family import Family
from mlipflow.families.matgl import MatglFamily
from mlipflow.models.device import Hardware

FAMILIES: tuple[type[Family], ...] = (MatglFamily,)


def family_of(folder: Path | None, hardware: Hardware) -> Family:
    """The family that opens this model. The first also builds models from nothing, and words the refusal of others."""
    return next((each for each in FAMILIES if folder and each.recognises(folder)), FAMILIES[0])(hardware)
