"""`Predictor`: all that scoring, the checks and MD know of a model. Nothing here imports torch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence

from mlipflow.data.frame import Frame
from mlipflow.data.predictions import Predictions
from mlipflow.errors import UserError, listing
from mlipflow.targets import POTENTIAL, Target

Refused = Callable[[Frame, UserError], None]


def raise_it(frame: Frame, error: UserError) -> None:
    raise error


class Predictor(ABC):
    """Structures in; energies in eV, forces in eV/Å and stress in eV/Å³ out, with NaN for what it doesn't give."""

    @property
    def target(self) -> Target:
        return POTENTIAL

    @abstractmethod
    def stream(
        self, frames: Iterable[Frame], derivatives: bool = True, refused: Refused = raise_it
    ) -> Iterator[tuple[list[Frame], Predictions]]:
        """Predict in bounded memory, a few frames at a time. One that can't be predicted goes to `refused`."""

    def predict(self, frames: Iterable[Frame], derivatives: bool = True) -> Predictions:
        return Predictions.join([some for _, some in self.stream(frames, derivatives)])

    def for_md(self) -> Callable[[Sequence[Frame]], Predictions]:
        """Like `predict`, for structures that come again and again, in one order, having moved a little."""
        return self.predict

    def unseen(self, numbers: Iterable[int]) -> list[str]:
        """Those of these elements that its own training data is known to have lacked."""
        return []

    def unseen_message(self, elements: list[str]) -> str:
        start = f"The model was trained on no structure with {listing(elements)}"
        if not self.target.has_forces:
            return f"{start}, so it gives no number for one."
        return f"{start}. Energies with these elements may be on another scale, and forces may be poor."
