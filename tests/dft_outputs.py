"""Small imitations of DFT codes' output, with just the lines that parsers look for."""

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
