"""One reader for each format. Each yields frames in ASE's units, and says what it left out."""

from collections.abc import Iterator, Sequence
from importlib import import_module
from typing import Any

from mlipflow.data.discover import Input, discover
from mlipflow.data.frame import Frame, LeftOut
from mlipflow.data.readers.labels import ReadOptions
from mlipflow.errors import UserError, listing

Given = Sequence[Any]  # files, folders and patterns, or else ASE's `Atoms`

# By name, so that a format's libraries are imported only when it is met.
READERS = {
    "xyz": "xyz.read_xyz",
    "json": "records.read_json",
    "parquet": "records.read_parquet",
    "csv": "tables.read_csv",
    "id_prop": "tables.read_id_prop",
    "cif": "structures.read_cif",
    "poscar": "ase_files.read_poscar",
    "traj": "ase_files.read_trajectory",
    "db": "ase_files.read_database",
    "espresso": "espresso.read_espresso",
    "deepmd": "deepmd.read_deepmd",
    "outcar": "vasp.read_outcar",
    "vasprun": "vasp.read_vasprun",
}


def read_all(given: Given, options: ReadOptions) -> Iterator[Frame | LeftOut]:
    if not are_paths(given):
        from mlipflow.data.readers.ase_files import read_atoms

        return read_atoms(given, options)
    inputs = discover(given, labelled=options.target is not None)
    return (entry for item in inputs for entry in read_input(item, options))


def are_paths(given: Given) -> bool:
    return all(isinstance(each, str) for each in given)


def name_of(given: Given) -> str:
    return listing(given) if are_paths(given) else "the given structures"


def read_input(item: Input, options: ReadOptions) -> Iterator[Frame | LeftOut]:
    module, function = READERS[item.format].split(".")
    reader = getattr(import_module(f"{__name__}.{module}"), function)
    count = 0
    try:
        for entry in reader(item.path, options):
            yield entry
            count += 1
    except EOFError as error:
        yield LeftOut(str(item.path), count, f"the file is cut short here ({error})", fault=True)
        return
    except UserError:
        raise
    except UnicodeError as error:
        raise UserError(f"{item.path} is not UTF-8 text. Save it as UTF-8.") from error
    except Exception as error:  # the parsing libraries raise every kind
        reason = str(error).strip().partition("\n")[0][:300].rstrip(".") or type(error).__name__
        raise UserError(
            f"Can't read {item.path} as {item.format}, at frame {count}: {reason}. Mend the file."
        ) from error
    if not count:
        raise UserError(f"{item.path} holds no structures. Remove it from the data, or replace it.")
