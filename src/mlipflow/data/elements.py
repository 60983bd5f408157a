"""Element symbols, for the modules that must work without ASE."""

import re
from collections.abc import Iterable

_TABLE = """
X H He Li Be B C N O F Ne Na Mg Al Si P S Cl Ar K Ca Sc Ti V Cr Mn Fe Co Ni Cu Zn Ga Ge As Se Br Kr Rb Sr Y Zr
Nb Mo Tc Ru Rh Pd Ag Cd In Sn Sb Te I Xe Cs Ba La Ce Pr Nd Pm Sm Eu Gd Tb Dy Ho Er Tm Yb Lu Hf Ta W Re Os Ir
Pt Au Hg Tl Pb Bi Po At Rn Fr Ra Ac Th Pa U Np Pu Am Cm Bk Cf Es Fm Md No Lr Rf Db Sg Bh Hs Mt Ds Rg Cn Nh Fl
Mc Lv Ts Og
"""
SYMBOLS = tuple(_TABLE.split())
NUMBERS = {symbol: number for number, symbol in enumerate(SYMBOLS) if number}


def symbols_of(numbers: Iterable[int]) -> list[str]:
    """The distinct elements among atomic numbers, lightest first."""
    return [SYMBOLS[number] for number in sorted(set(numbers))]


def numbers_of(symbols: Iterable[str]) -> list[int]:
    try:
        return [NUMBERS.get(symbol) or NUMBERS[symbol.strip().capitalize()] for symbol in symbols]
    except KeyError as error:
        raise ValueError(f"{error} is no element") from None


def element_in(label: str) -> str:
    """The element of a species that a DFT code calls Fe1, FE_up or H.75."""
    letters = re.sub(r"[^A-Za-z].*", "", label).capitalize()
    return letters[:2] if letters[:2] in NUMBERS else letters[:1]
