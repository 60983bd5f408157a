"""Inside mlipflow everything is in eV, Å and eV/Å³, with tension positive. These factors serve the edges."""

GPA = 1 / 160.21766208  # in eV/Å³
HARTREE = 27.211386024367243  # in eV
BOHR = 0.5291772105638411  # in Å
KCAL_PER_MOL = 0.04336410390059322  # in eV

ENERGY = {"eV": 1.0, "Ha": HARTREE, "Ry": HARTREE / 2, "kcal/mol": KCAL_PER_MOL, "kJ/mol": KCAL_PER_MOL / 4.184}
FORCE = {"eV/A": 1.0, "Ha/Bohr": HARTREE / BOHR, "Ry/Bohr": HARTREE / 2 / BOHR, "kcal/mol/A": KCAL_PER_MOL}
FORCE |= {"Ha/A": HARTREE, "kJ/mol/A": KCAL_PER_MOL / 4.184}
# "eV" is stress times volume: with compression positive, that is the virial.
STRESS = {"eV/A3": 1.0, "GPa": GPA, "kbar": GPA / 10, "bar": GPA / 1e4, "eV": 1.0}
STRESS |= {"Ha/Bohr3": HARTREE / BOHR**3, "Ry/Bohr3": HARTREE / 2 / BOHR**3}
LENGTH = {"A": 1.0, "Bohr": BOHR}
