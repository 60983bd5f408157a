"""Training one MatGL model, from its starting model to its final references."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from mlipflow.data.dataset import Dataset
from mlipflow.models.model import Model
from mlipflow.models.references import fit_shift, on_one_scale, roughness, with_atom_energies
from mlipflow.models.starts import property_model, start_elements_alike, with_radial_functions, with_random_weights
from mlipflow.training.batches import Epochs, Examples
from mlipflow.training.learner import Validator
from mlipflow.training.loop import Fit
from mlipflow.training.recipes import Recipe
from mlipflow.training.record import History

# References that fit the training energies as well as they can take over what the network would learn better.
CAUTION = 100.0


@dataclass
class Training:
    """The data and the settings from which one model learns."""

    train: Dataset
    val: Dataset | None
    recipe: Recipe
    seed: int
    replay: Dataset | None = None

    def start(self, foundation: Model, scratch: bool, atom_energies: dict[str, float]) -> Model:
        """Elements, cutoff and scaling are the foundation's, whatever the weights."""
        network = with_radial_functions(foundation.network, self.recipe.radial_functions)
        torch.manual_seed(self.seed)
        model = replace(foundation, network=with_random_weights(network) if scratch else network)
        if scratch and self.recipe.elements_alike:
            start_elements_alike(model.network)
        if self.recipe.references != "foundation":
            model.references = with_atom_energies(model.references, atom_energies)
        if self.recipe.references != "fitted":
            return model
        expected = replace(foundation, references=model.references).predict(self.train, derivatives=False).energy
        caution = CAUTION if on_one_scale(self.train, expected) else 0.0
        return self._refitted(model, caution, roughness(foundation.references, atom_energies))

    def start_property_model(self, architecture: str, dtype: torch.dtype, device: torch.device) -> Model:
        torch.manual_seed(self.seed)
        model = property_model(architecture, self.train.rows["energy"] / self.train.natoms, dtype, device)
        if self.recipe.elements_alike:
            start_elements_alike(model.network)
        return model

    def fit(
        self,
        model: Model,
        checkpoint: Path | None = None,
        report: Callable[[History, float], None] | None = None,
        epochs: int | None = None,
    ) -> History:
        """Train `model` in place, for the recipe's epochs or only the first `epochs` of them."""
        derivatives = model.target.has_forces
        # Labelled by the starting model with the case's own references, replayed structures are on the data's scale.
        replay = Examples(self.replay, model, model.predict(self.replay)) if self.replay else None
        batches = Epochs(Examples(self.train, model, weighted=True), replay, self.recipe.batch_size, self.seed)
        fit = Fit(batches, Examples(self.val, model) if self.val else None, self.recipe, derivatives, checkpoint)
        fit.report = report or fit.report
        history = fit.run(epochs)
        if self.recipe.references == "fitted" and not model.network.per_atom:
            candidates = (model, self._refitted(model))
            model.references = min(candidates, key=self._validation_error).references
        return history

    def _refitted(self, model: Model, caution: float = 1.0, hint: np.ndarray | None = None) -> Model:
        predicted = model.predict(self.train, derivatives=False).energy
        return replace(model, references=model.references + fit_shift(self.train, predicted, caution, hint))

    def _validation_error(self, model: Model) -> float:
        return Validator(Examples(self.val or self.train, model), self.recipe, derivatives=False)()[1]
