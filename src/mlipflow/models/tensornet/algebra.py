"""What TensorNet does to the tensor of one atom and channel.

These are formulas for `Kernels.pointwise`: each argument is `[components, n]`, and a 3 × 3 tensor has the nine of
`kernels.irreps`.
"""

from functools import cache
from typing import Any

from mlipflow.kernels.irreps import REPEAT_BY_RANK, SUM_BY_RANK, TO_COMPONENTS, TO_MATRIX
from mlipflow.kernels.programs import Formula


def embedded(from_others: Any, from_all: Any, own: Any) -> tuple[Any, Any]:
    """The embedding, and its squared norm."""
    x = from_others + from_all * own
    return x, _squared_norm(x)


def gated(x: Any, gates: Any) -> Any:
    return x * (REPEAT_BY_RANK @ gates)


def interaction_o3(own: Any, message: Any) -> tuple[Any]:
    return (normalised(_product(own, message) + _product(message, own)),)


def interaction_so3(own: Any, message: Any) -> tuple[Any]:
    return (normalised(2 * _product(own, message)),)


def updated(x: Any, change: Any) -> Any:
    return x + change + _product(change, change)


def normalised(x: Any) -> Any:
    """How each interaction block begins."""
    return x / (_squared_norm(x) + 1)


def norms_by_rank(x: Any) -> Any:
    """How the readout begins."""
    return SUM_BY_RANK @ (x * x)


@cache
def followed_by(first: Any, second: Any) -> Formula:
    """One block's end and the next one's beginning as one formula, which saves a pass over the features."""
    return lambda *inputs: (second(first(*inputs)),)


def _squared_norm(x: Any) -> Any:
    return (x * x).sum(0)[None]


def _product(a: Any, b: Any) -> Any:
    a, b = ((TO_MATRIX @ each).reshape(3, 3, -1) for each in (a, b))
    return TO_COMPONENTS @ (a[:, :, None] * b[None]).sum(1).reshape(9, -1)
