"""The step that gives the foundation other element references, and changes nothing else."""

from pathlib import Path

import numpy as np

from mlipflow.data.predictions import Predictions
from mlipflow.data.seen import Seen
from mlipflow.models.folder import about, seen_structures, write_notes
from mlipflow.models.references import fit_shift, on_one_scale, roughness, with_atom_energies
from mlipflow.records import Record, Stored, TargetField
from mlipflow.steps.context import MODEL_LIBRARIES, Context, Device, SplitData, unchanged
from mlipflow.steps.step import Step


class References(Record):
    names: list[str]  # of foundation, atoms and fitted: those that apply


class ZeroShot(Step[References]):
    """For each name it leaves `NAME/model`, and `NAME/SET.npz` for each scored set."""

    kind, result_type, libraries = "zero-shot", References, MODEL_LIBRARIES

    foundation: Stored
    predictions: Stored  # its own, for the whole pool
    data: SplitData
    atom_energies: dict[str, float]
    target: TargetField
    device: Device

    def run(self, folder: Path, context: Context) -> References:
        family, model = context.family(self.foundation, self.device), context.predictor(self.foundation, self.device)
        with unchanged(self.foundation):
            notes, seen = about(Path(self.foundation.path)), seen_structures(Path(self.foundation.path))
        sets, own, predicted = self.data.open(), family.references(model), Predictions.load(Path(self.predictions.path))
        train = sets.take("train")

        def under(references: np.ndarray) -> Predictions:
            return predicted._replace(energy=predicted.energy + sets.data.composition @ (references - own))

        prior = with_atom_energies(own, self.atom_energies)
        choices = {"foundation": own} if self.target.has_forces else {}
        if self.atom_energies:
            choices["atoms"] = prior
        if train.has("energy").any():
            energies = under(prior).energy[sets.indices("train")]
            caution = 1.0 if on_one_scale(train, energies) else 0.0
            choices["fitted"] = prior + fit_shift(train, energies, caution, roughness(own, self.atom_energies))
        for name, references in choices.items():
            saved, learnt = folder / name / "model", notes | {"target": self.target.name}
            family.save_with_references(model, references, saved)
            if name == "fitted":
                write_notes(saved, learnt | {"elements": train.elements}, seen + Seen.of(train))
            else:
                write_notes(saved, learnt, seen)
            for scored in self.target.scored_sets:
                if len(indices := sets.indices(scored)):
                    under(references).take(sets.data, indices).save(folder / name / f"{scored}.npz")
        return References(names=list(choices))
