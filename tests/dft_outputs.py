"""Small imitations of DFT codes' output, with just the lines that parsers look for."""

import h5py
import numpy as np
from ase import units

KBAR = 0.1 * units.GPa


def rows(array, before="", after=""):
    return "".join(f"{before} {' '.join(f'{x:16.10f}' for x in row)} {after}\n" for row in array)


def species(atoms):
    return [(symbol, atoms.symbols.count(symbol)) for symbol in dict.fromkeys(atoms.symbols)]


def outcar(steps, cycles=None, learned=(), extra="", finished=True):
    """The atoms must be sorted by element. `learned` holds the steps that the force field made."""
    kinds = species(steps[0])
    text = " vasp.6.4.2\n" + "".join(f" POTCAR:    PAW_PBE {symbol} 01Jan2000\n" for symbol, _ in kinds) * 2
    text += "".join(f"   TITEL  = PAW_PBE {symbol} 01Jan2000\n" for symbol, _ in kinds)
    text += f"   ions per type = {' '.join(str(count) for _, count in kinds)}\n"
    text += f"   ENCUT  =  500.0 eV\n   NELM   =     20;\n   GGA     =    --\n{extra}\n"
    for k, atoms in enumerate(steps):
        mark = " ML" if k in learned else ""
        if not mark:
            text += "".join(f"--- Iteration {k + 1:4d}({n + 1:4d}) ---\n" for n in range(cycles[k] if cycles else 5))
        stress = -atoms.get_stress()[[0, 1, 2, 5, 3, 4]] / KBAR
        text += f" {mark} FORCE on cell =-STRESS\n{rows([stress], '  in kB ')}"
        text += f"      direct lattice vectors\n{rows(atoms.cell)}"
        text += " POSITION                                       TOTAL-FORCE (eV/Angst)\n ---\n"
        text += rows([[*p, *f] for p, f in zip(atoms.positions, atoms.get_forces(), strict=True)])
        energy = atoms.get_potential_energy()
        text += f" {mark} FREE ENERGIE OF THE ION-ELECTRON SYSTEM (eV)\n ---\n"
        text += f"  free  energy{mark}   TOTEN  = {energy:.10f} eV\n\n"
        text += f"  energy  without entropy= {energy + 0.2:.8f}  energy(sigma->0) = {energy + 0.1:.8f}\n"
    return text + " General timing and accounting informations\n" * finished


def vasprun(steps, cycles=None, learned=(), pressure=0.0):
    def structure(atoms, name=""):
        return (
            f'<structure{name}><crystal><varray name="basis">{rows(atoms.cell, "<v>", "</v>")}</varray></crystal>'
            f'<varray name="positions">{rows(atoms.get_scaled_positions(False), "<v>", "</v>")}</varray></structure>\n'
        )

    def energies(value):
        parts = (("e_fr_energy", value), ("e_wo_entrp", value + 0.2), ("e_0_energy", value + 0.1))
        return "<energy>" + "".join(f'<i name="{name}">{e:.10f}</i>' for name, e in parts) + "</energy>\n"

    first = steps[0]
    tags = f'<i name="ENCUT">500.0</i><i type="int" name="NELM">20</i><i name="PSTRESS">{pressure}</i>'
    tags += '<i type="logical" name="ML_LMLFF"> T </i>' * bool(learned)
    text = '<?xml version="1.0"?>\n<modeling><generator><i name="version" type="string">6.4.2</i></generator>\n'
    text += f"<incar>{tags}</incar>\n"
    text += f'<parameters>{tags}</parameters>\n<atominfo><array name="atoms"><set>'
    text += (
        "".join(f"<rc><c>{symbol}</c><c>1</c></rc>" for symbol in first.symbols)
        + '</set></array><array name="atomtypes"><set>'
    )
    text += "".join(
        f"<rc><c>{n}</c><c>{s}</c><c>1</c><c>1</c><c>PAW_PBE {s} 01Jan2000</c></rc>" for s, n in species(first)
    )
    text += "</set></array></atominfo>\n" + structure(first, ' name="initialpos"')
    for k, atoms in enumerate(steps):
        energy = atoms.get_potential_energy()
        step = structure(atoms) + f'<varray name="forces">{rows(atoms.get_forces(), "<v>", "</v>")}</varray>\n'
        step += f'<varray name="stress">{rows(-atoms.get_stress(voigt=False) / KBAR, "<v>", "</v>")}</varray>\n'
        step += energies(energy + pressure * KBAR * atoms.get_volume())
        scf = f"<scstep>{energies(energy)}</scstep>" * (cycles[k] if cycles else 5)
        text += step if k in learned else f"<calculation>{scf}{step}</calculation>\n"
    return text + structure(steps[-1], ' name="finalpos"') + "</modeling>\n"


def espresso(atoms, converged=True):
    codata = units.create_units("2006")
    rydberg, bohr = codata["Ry"], codata["Bohr"]
    text = f"     Program PWSCF v.7.2 starts\n     number of atoms/cell      = {len(atoms)}\n"
    text += "     number of atomic types    = 2\n"
    text += f"     celldm(1)=  {1 / bohr:.12f}\n     crystal axes: (cart. coord. in units of alat)\n"
    text += "".join(
        f"   a({k + 1}) = ( {' '.join(map(str, row))} )\n" for k, row in enumerate(atoms.cell.array.tolist())
    )
    text += "     site n.     atom                  positions (alat units)\n"
    text += "".join(
        f"  {a.index + 1}  {a.symbol}  tau( {a.index + 1}) = ( {' '.join(f'{x:.10f}' for x in a.position)} )\n"
        for a in atoms
    )
    if not converged:
        return text + "     convergence NOT achieved after 100 iterations: stopping\n   JOB DONE.\n"
    text += f"!    total energy              = {atoms.get_potential_energy() / rydberg:.10f} Ry\n"
    text += (
        "     convergence has been achieved in 6 iterations\n     Forces acting on atoms (cartesian axes, Ry/au):\n\n"
    )
    text += rows(atoms.get_forces() * bohr / rydberg, "     atom 1 type 1   force =")
    text += "          total   stress  (Ry/bohr**3)\n" + rows(-atoms.get_stress(voigt=False) * bohr**3 / rydberg)
    return text + "   JOB DONE.\n"


def vaspout(path, steps):
    kinds = species(steps[0])
    arrays = {
        "input/incar/ENCUT": 500.0,
        "input/poscar/ion_types": [symbol.encode() for symbol, _ in kinds],
        "input/poscar/number_ion_types": [count for _, count in kinds],
        "results/positions/scale": 2.0,
    }
    by_step = {
        "scale": 2.0,
        "lattice_vectors": [atoms.cell.array / 2 for atoms in steps],
        "position_ions": [atoms.get_scaled_positions(False) for atoms in steps],
        "energies_tags": [b"free energy    TOTEN", b"energy without entropy", b"energy(sigma->0)"],
        "energies": [atoms.get_potential_energy() + np.array([0, 0.2, 0.1]) for atoms in steps],
        "forces": [atoms.get_forces() for atoms in steps],
        "stress": [-atoms.get_stress(voigt=False) / KBAR for atoms in steps],
    }
    with h5py.File(path, "w") as file:
        file.update(arrays | {f"intermediate/ion_dynamics/{name}": each for name, each in by_step.items()})
    return path


def ml_ab(steps):
    def section(title, text):
        return f"{'=' * 50}\n     {title}\n{'-' * 50}\n{text}"

    text = f" 1.0 Version\n{'*' * 50}\n     The number of configurations\n{'-' * 50}\n{len(steps)}\n"
    for k, atoms in enumerate(steps):
        stress = -atoms.get_stress()[[0, 1, 2, 5, 3, 4]] / KBAR
        text += f"     Configuration num. {k + 1}\n"
        text += section("Atom types and atom numbers", "".join(f" {s} {n}\n" for s, n in species(atoms)))
        text += section("Primitive lattice vectors (ang.)", rows(atoms.cell))
        text += section("Atomic positions (ang.)", rows(atoms.positions))
        text += section("Total energy (eV)", rows([[atoms.get_potential_energy()]]))
        text += section("Forces (eV ang.^-1)", rows(atoms.get_forces()))
        text += section(
            "Stress (kbar)", f" XX YY ZZ\n---\n{rows([stress[:3]])}---\n XY YZ ZX\n---\n{rows([stress[3:]])}"
        )
    return text


def labelled_rows(labels, array, pattern="{}", after=""):
    return "".join(
        rows([row], pattern.format(label, k + 1), after)
        for k, (label, row) in enumerate(zip(labels, array, strict=True))
    )


def aims(steps, extra=""):
    """A relaxation whose first step restarts its mixer, and prints results before it has converged."""
    first = steps[0]
    text = f"          Invoking FHI-aims ...\n  xc   pbe\n{extra}\n  | Unit cell:\n{rows(first.cell, '  |')}"
    text += "  | Atomic structure:\n  |  Atom  x [A]\n" + labelled_rows(
        first.symbols, first.positions, "  | {1}: Species {0}"
    )
    text += "\n  Self-consistency cycle not yet converged - restarting mixer to attempt better convergence.\n"
    text += "  Energy and forces in a compact form:\n  | Electronic free energy        :  -9.0 eV\n"
    for atoms in steps:
        if atoms is not first:
            text += f"  Updated atomic structure:\n  x [A]\n{rows(atoms.cell, '  lattice_vector')}\n"
            text += "".join(rows([atom.position], "  atom", atom.symbol) for atom in atoms)
        text += "  Begin self-consistency loop: Re-initialization.\n  |   Analytical stress tensor - Symmetrized  |\n"
        text += labelled_rows("xyz", atoms.get_stress(voigt=False), "  |  {0}", "|")
        text += "  Energy and forces in a compact form:\n  | Total energy uncorrected : 1.0 eV\n"
        text += f"  | Electronic free energy        : {atoms.get_potential_energy():.12E} eV\n"
        text += "  Total atomic forces (unitary forces cleaned) [eV/Ang]:\n"
        text += labelled_rows(atoms.symbols, atoms.get_forces(), "  |  {1}")
    return text + "  Have a nice day.\n"


def castep(steps, extra=""):
    text = (
        f" | Welcome to Academic Release CASTEP version 23.1 |\n using functional : Perdew Burke Ernzerhof\n{extra}\n"
    )
    for atoms in steps:
        energy = atoms.get_potential_energy()
        text += f"   Real Lattice(A)   Reciprocal Lattice(1/A)\n{rows(np.hstack([atoms.cell, np.eye(3)]))}"
        text += "   x  Element    Atom        Fractional coordinates of atoms  x\n   x----x\n"
        text += labelled_rows(atoms.symbols, atoms.get_scaled_positions(False), "   x  {0} {1}", "x") + "   xxxxxx\n"
        text += f"Final energy, E  = {energy + 0.3:.9f} eV\nFinal free energy (E-TS) = {energy + 0.2:.9f} eV\n"
        text += f"Dispersion corrected final free energy* (Ecor-TS) = {energy:.9f} eV\n"
        text += " ****** Forces ******\n *   Cartesian components (eV/A)   *\n"
        text += labelled_rows(atoms.symbols, atoms.get_forces(), " * {0} {1}", "*")
        text += " ****** Stress Tensor ******\n *   Cartesian components (GPa)   *\n"
        text += labelled_rows("xyz", atoms.get_stress(voigt=False) / units.GPa, " *  {0}", "*")
    return text + "Total time          =      9.33 s\n"


def cp2k(steps, extra=""):
    """MD, whose first step is printed as before version 2025 and the others as since."""
    first, positions = steps[0], ""
    text = f" CP2K| version string:  CP2K version 2025.1\n GLOBAL| Project name   md\n FUNCTIONAL| PBE:\n{extra}\n"
    for axis, vector in zip("abc", first.cell.array, strict=True):
        text += rows([vector], f" CELL| Vector {axis} [angstrom]:", f"|{axis}| = {np.linalg.norm(vector):.9f}")
    for k, atoms in enumerate(steps):
        hartree, forces = atoms.get_potential_energy() / units.Hartree, atoms.get_forces() * units.Bohr / units.Hartree
        positions += f"{len(atoms)}\n i = {k}, time = 0.0, E = {hartree:.10f}\n"
        positions += labelled_rows(atoms.symbols, atoms.positions, "{0}")
        text += "  *** SCF run converged in 9 steps ***\n"
        text += f" ENERGY| Total FORCE_EVAL ( QS ) energy [hartree] {hartree:.15f}\n"
        if k:
            text += " FORCES| Atomic forces [hartree/bohr]\n" + labelled_rows(
                atoms.symbols, forces, " FORCES| {1}", "1.0"
            )
            text += " STRESS| Analytical stress tensor [bar]\n"
            text += labelled_rows("xyz", -atoms.get_stress(voigt=False) / units.bar, " STRESS|  {0}")
        else:
            text += " ATOMIC FORCES in [a.u.]\n" + labelled_rows(atoms.symbols, forces, " {1} 1 {0}")
            text += " STRESS TENSOR [GPa]\n" + labelled_rows("XYZ", -atoms.get_stress(voigt=False) / units.GPa, " {0}")
    return {"cp2k.log": text + "  **** PROGRAM ENDED AT\n", "md-pos-1.xyz": positions}


def abacus(steps, extra=""):
    text = f" lattice constant (Bohr) = {1 / units.Bohr:.12f}\n exchange-correlation functional = PBE\n{extra}\n"
    for atoms in steps:
        text += f" TOTAL ATOM NUMBER = {len(atoms)}\nDIRECT COORDINATES\n  atom  x  y  z\n"
        text += labelled_rows(atoms.symbols, atoms.get_scaled_positions(False), "taud_{0}{1}")
        text += f" Lattice vectors: (Cartesian coordinate: in unit of a_0)\n{rows(atoms.cell)}"
        text += f" final etot is {atoms.get_potential_energy():.10f} eV\n TOTAL-FORCE (eV/Angstrom)\n---\n"
        text += labelled_rows(atoms.symbols, atoms.get_forces(), "{0}{1}")
        text += f" TOTAL-STRESS (KBAR)\n---\n{rows(-atoms.get_stress(voigt=False) / KBAR)}"
    return {"OUT.a/running_cell-relax.log": text + " Total  Time  : 0 h\n", "OUT.a/INPUT": "ecutwfc 50 # Ry\n"}


def orca(steps, extra=""):
    text = f"      * O   R   C   A *\n Exchange Functional  Exchange  .... B88\n Multiplicity  Mult  ....  1\n{extra}\n"
    for atoms in steps:
        text += f"CARTESIAN COORDINATES (ANGSTROEM)\n---\n{labelled_rows(atoms.symbols, atoms.positions, '{0}')}\n"
        text += (
            f"FINAL SINGLE POINT ENERGY {atoms.get_potential_energy() / units.Hartree:.12f}\nCARTESIAN GRADIENT\n---\n"
        )
        text += labelled_rows(atoms.symbols, -atoms.get_forces() * units.Bohr / units.Hartree, "{1} {0} :")
    return text + "   ****ORCA TERMINATED NORMALLY****\n"


def gaussian(steps, extra="", orientations=("Input", "Standard")):
    text = f" Entering Gaussian System, Link 0=g16\n Charge =  0 Multiplicity = 1\n{extra}\n"
    for atoms in steps:
        for name in orientations:
            positions = atoms.positions if name == "Input" else atoms.positions[:, [1, 2, 0]]
            text += f"   {name} orientation:\n ---\n{labelled_rows(atoms.numbers, positions, '{1} {0} 0')} ---\n"
        text += f" SCF Done:  E(RB3LYP) = {atoms.get_potential_energy() / units.Hartree:.12f}  A.U. after 9 cycles\n"
        text += " Center     Atomic      Forces (Hartrees/Bohr)\n ---\n"
        text += labelled_rows(atoms.numbers, atoms.get_forces() * units.Bohr / units.Hartree, "{1} {0}")
    return text + " Normal termination of Gaussian 16\n"


def n2p2(steps, length=units.Bohr, energy=units.Hartree):
    text = ""
    for atoms in steps:
        text += f"begin\ncomment made up\n{rows(atoms.cell.array / length, 'lattice')}"
        for atom, force in zip(atoms, atoms.get_forces() * length / energy, strict=True):
            text += rows([atom.position / length], "atom", f"{atom.symbol} 0.0 0.0 {rows([force]).strip()}")
        text += f"energy {atoms.get_potential_energy() / energy:.12f}\ncharge 0.0\nend\n"
    return text


def mtp(steps, types):
    text = ""
    for atoms in steps:
        table = np.hstack([atoms.positions, atoms.get_forces()])
        text += f"BEGIN_CFG\n Size\n {len(atoms)}\n Supercell\n{rows(atoms.cell)}"
        text += " AtomData:  id type cartes_x cartes_y cartes_z fx fy fz\n"
        text += labelled_rows(map(types.index, atoms.symbols), table, "{1} {0}")
        text += f" Energy\n{rows([[atoms.get_potential_energy()]])} PlusStress:  xx yy zz yz xz xy\n"
        text += f"{rows([-atoms.get_stress() * atoms.get_volume()])} Feature   EFS_by\tVASP\nEND_CFG\n\n"
    return text
