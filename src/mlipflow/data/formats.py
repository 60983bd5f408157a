"""The formats that mlipflow reads. A new one is a file in `readers`, and an entry here."""

import re
from dataclasses import dataclass
from pathlib import Path

from mlipflow.data.text import head, plain_name


@dataclass(frozen=True)
class Format:
    title: str
    reader: str  # by name, so that a format's libraries are imported only when it is met
    name: str = ""  # a pattern that its files' names match, in lower case and without .gz and the like
    content: bytes = b""  # or one that is found at their start
    telltale: bytes = b""  # what tells data from a folder's other files of such a name
    beside: tuple[str, ...] = ()  # patterns of the files beside it that its reader opens too
    is_output: bool = False  # of a DFT code
    is_bare: bool = False  # it never has labels


ID_PROP = Format("CIF folder", "tables.read_id_prop", r"id_prop\.csv", beside=("*.cif",))
DEEPMD = Format("DeePMD", "deepmd.read_deepmd")
CSV = Format("CSV", "tables.read_csv", r".*\.[ct]sv", telltale=rb"_cell_length_a|pymatgen\.core")
JSON = Format(
    "JSON",
    "records.read_json",
    r".*\.(json|jsonl|ndjson)",
    telltale=rb'"(structures?|cif|cart_coords|positions|calcs_reversed)"\s*:\s*[\[{"]',
)
VASPRUN = Format("vasprun.xml", "vasprun.read_vasprun", r"vasprun.*", rb"\A[^<]*<\?xml.*\s*<modeling>", is_output=True)
OUTCAR = Format("OUTCAR", "outcar.read_outcar", r"outcar.*|.*[._-]outcar", rb"\A\s*vasp\.\d", is_output=True)
VASPOUT = Format("vaspout.h5", "vaspout.read_vaspout", r".*vaspout.*\.h5", is_output=True)
VASP = (VASPRUN, OUTCAR, VASPOUT)  # of one run, the first that can be read counts
FORMATS = (
    ID_PROP,
    DEEPMD,
    CSV,
    JSON,
    Format("extended XYZ", "xyz.read_xyz", r".*\.(ext)?xyz", rb"(?i)\A\W*\d+\s+[^\n]*properties="),
    Format("ASE trajectory", "ase_files.read_trajectory", r".*\.traj"),
    Format("ASE database", "ase_files.read_database", r".*\.db"),
    Format("ASE LMDB", "ase_files.read_lmdb", r".*\.aselmdb"),
    Format("Parquet", "records.read_parquet", r".*\.(parquet|pq)"),
    Format("CIF", "structures.read_cif", r".*\.cif", is_bare=True),
    Format("POSCAR", "ase_files.read_poscar", r"(pos|cont)car.*|.*\.vasp", is_bare=True),
    *VASP,
    Format("ML_AB", "ml_ab.read_ml_ab", r"ml_abn?([._-].*)?", rb"\A\s*1\.0 Version\s+\*+\s+The number of config"),
    Format("Quantum ESPRESSO", "espresso.read_espresso", r".*\.pwo", rb"(?m)^ +Program PWSCF", is_output=True),
    Format(
        "CP2K",
        "cp2k.read_cp2k",
        content=rb"(?m)^ CP2K\| version string",
        beside=("*-pos-*.xyz*", "*-frc-*.xyz*", "*.cell*"),
        is_output=True,
    ),
    Format(
        "FHI-aims",
        "aims.read_aims",
        content=rb"(?m)^ +(Invoking FHI-aims|\| Number of spin channels +:)",
        is_output=True,
    ),
    Format("CASTEP", "castep.read_castep", r".*\.castep", is_output=True),
    Format(
        "ABACUS",
        "abacus.read_abacus",
        r"running_(n?scf|md|relax|cell-relax)\.log",
        beside=("INPUT", "MD_dump"),
        is_output=True,
    ),
    Format("ORCA", "orca.read_orca", content=rb"(?m)^ +\* O   R   C   A \*", is_output=True),
    Format("Gaussian", "gaussian.read_gaussian", content=rb"(?m)^ Entering (Gaussian System|Link 1)", is_output=True),
    Format("n2p2", "n2p2.read_n2p2", content=rb"(?m)^ *begin\b.*\n( *(comment|c |#).*\n)* *(lattice|atom)\s+-?[\d.]"),
    Format("MTP", "mtp.read_mtp", content=rb"\A\W*BEGIN_CFG"),
    Format("LAMMPS dump", "lammps.read_dump", content=rb"\AITEM: (TIME|UNITS)", is_bare=True),
    Format("LAMMPS data", "lammps.read_data", content=rb"(?m)^ *\d+ +atom types\b", is_bare=True),
)
NEVER_DATA = (".py", ".sh", ".ipynb", ".png", ".pdf", ".yaml", ".yml", ".rst")  # whatever the rest of the name
TITLES = ", ".join(each.title for each in FORMATS)


def format_by_name(path: Path) -> Format | None:
    name = plain_name(path)
    return next((each for each in FORMATS if each.name and re.fullmatch(each.name, name)), None)


def format_of(path: Path) -> Format | None:
    if path.suffix.lower() in NEVER_DATA:
        return None
    if named := format_by_name(path):
        return named
    start = head(path, 16_384)
    return next((each for each in FORMATS if each.content and re.search(each.content, start)), None)
