"""The level of theory of a data set: its recorded settings, and its isolated-atom energies."""

from collections.abc import Sequence
from pathlib import Path

from mlipflow.data.collect import collect
from mlipflow.data.discover import discover
from mlipflow.data.elements import NUMBERS, SYMBOLS
from mlipflow.data.formats import JSON
from mlipflow.data.frame import Frame, Source
from mlipflow.data.json_records import json_records
from mlipflow.data.readers.labels import ReadOptions
from mlipflow.errors import UserError
from mlipflow.study import Reading

SAME_ATOM_ENERGY = 0.02  # eV


def level_of_theory(sources: Sequence[Source]) -> str:
    stated = {value for source in sources for setting, value in source.theory.items() if "functional" in setting}
    stated |= {"model-labelled" for source in sources if source.model_labelled}
    return ", ".join(sorted(stated)) or "not stated in the data"


def energies_of_isolated(frames: Sequence[Frame]) -> dict[str, float]:
    first: dict[str, Frame] = {}
    for frame in frames:
        other = first.setdefault(symbol := SYMBOLS[frame.numbers[0]], frame)
        if abs((other.energy or 0) - (frame.energy or 0)) > SAME_ATOM_ENERGY:
            raise UserError(
                f"An isolated {symbol} atom has {other.energy:.3f} eV in {other.where} and {frame.energy:.3f} eV in "
                f"{frame.where}. Remove one, or give the energies with --atom-energies."
            )
    return {symbol: float(frame.energy or 0) for symbol, frame in first.items()}


def read_atom_energies(path: Path, reading: Reading) -> dict[str, float]:
    """From MatPES's atom records, a JSON object such as {"Li": -0.3}, or any data file with isolated atoms."""
    if [item.format for item in discover([str(path)])] == [JSON]:
        try:
            pairs = [pair for record in json_records(path) for pair in _pairs(record)]
            energies = {symbol: float(energy) for symbol, energy in pairs}
            if (
                energies.keys() - NUMBERS.keys()
                or len(set(pairs)) > len(energies)
                or not abs(sum(energies.values())) < 1e9
            ):
                raise ValueError("an unknown element, an element with two energies, or a NaN")
        except (ValueError, TypeError, KeyError, EOFError, OSError) as error:
            raise UserError(f'{path} holds no atom energies ({error}). Write them in eV, as {{"Li": -0.3}}.') from error
    else:
        options = ReadOptions(reading.model_copy(update={"group_key": None}), is_main=False)
        energies = energies_of_isolated(collect([str(path)], options).isolated)
    if not energies:
        raise UserError(f"{path} holds no isolated atoms. Give a file that does, or drop --atom-energies.")
    return energies


def _pairs(record: dict) -> list[tuple[str, float]]:
    if "energy" not in record:
        return list(record.items())
    (symbol,) = record.get("elements") or [record["chemsys"]]
    return [(symbol, record["energy"])]
