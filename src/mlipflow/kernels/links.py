"""Who sends to whom: the index arrays of message passing, built on the host."""

from dataclasses import dataclass
from typing import Annotated

import numba
import numpy as np
import torch
from torch import Tensor

from mlipflow.compiling import cached_if_possible
from mlipflow.kernels.padding import PaddedWith

Lists = tuple[np.ndarray, ...]


@dataclass
class Links:
    """Undirected bonds between atoms, and for each atom the list of its bonds.

    A bond is an edge, or a pair of atoms with all its periodic images. One from an atom to itself is listed twice.
    """

    first: Tensor  # [bonds], atoms
    second: Tensor
    start: Tensor  # [atoms], where each atom's entries begin in the two lists below
    count: Annotated[Tensor, PaddedWith(0)]  # [atoms]
    sender: Tensor  # [2 × bonds], the atom at the other end
    end: Tensor  # [2 × bonds], twice the bond's number, plus 1 if the receiver is its second atom

    @classmethod
    def of(cls, first: Tensor, second: Tensor, atoms: int) -> "Links":
        return cls(first, second, *map(torch.from_numpy, _by_receiver(first.numpy(), second.numpy(), atoms)))

    def ends(self) -> tuple[Tensor, Tensor]:
        """For each end of each bond, `[2 × bonds]`: its own atom, and the far one."""
        return torch.stack([self.first, self.second], 1).flatten(), torch.stack([self.second, self.first], 1).flatten()

    def lists(self) -> Lists:
        return self.start.numpy(), self.count.numpy(), self.sender.numpy(), self.end.numpy()

    def merged(self) -> tuple["Links", Tensor]:
        """The links of the distinct pairs of atoms, and for each of these bonds its pair."""
        first, second, pair = map(torch.from_numpy, _pairs(*self.lists()))
        return Links.of(first, second, len(self.start)), pair


@cached_if_possible(numba.njit, nogil=True)
def _by_receiver(first: np.ndarray, second: np.ndarray, atoms: int) -> tuple[np.ndarray, ...]:
    count = np.zeros(atoms, np.int32)
    for bond in range(len(first)):
        count[first[bond]] += 1
        count[second[bond]] += 1
    start, total = np.empty(atoms, np.int32), 0
    for atom in range(atoms):
        start[atom], total, count[atom] = total, total + count[atom], 0
    sender, end = np.empty(total, np.int32), np.empty(total, np.int32)
    for bond in range(len(first)):
        for side, receiver, other in ((0, first[bond], second[bond]), (1, second[bond], first[bond])):
            entry = start[receiver] + count[receiver]
            sender[entry], end[entry] = other, 2 * bond + side
            count[receiver] += 1
    return start, count, sender, end


@cached_if_possible(numba.njit, nogil=True)
def _pairs(start: np.ndarray, count: np.ndarray, sender: np.ndarray, end: np.ndarray) -> tuple[np.ndarray, ...]:
    bonds, pairs = len(end) // 2, 0
    first, second, pair = np.empty(bonds, np.int64), np.empty(bonds, np.int64), np.empty(bonds, np.int64)
    last_pair = np.zeros(len(start), np.int64)  # of each atom, as the second
    for atom in range(len(start)):
        for entry in range(start[atom], start[atom] + count[atom]):
            other = sender[entry]
            if other < atom:
                continue
            known = last_pair[other]
            if known >= pairs or first[known] != atom or second[known] != other:
                first[pairs], second[pairs], last_pair[other] = atom, other, pairs
                pairs += 1
            pair[end[entry] // 2] = last_pair[other]
    return first[:pairs], second[:pairs], pair
