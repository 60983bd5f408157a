"""`mlipflow evaluate`."""

import json
from collections.abc import Sequence

import numpy as np

from mlipflow.cli.common import counted, model_folder, need_paths, open_model, warn
from mlipflow.data.collect import collect, refuse_faults, summary
from mlipflow.data.discover import discover
from mlipflow.data.elements import NUMBERS
from mlipflow.data.fingerprints import fingerprints
from mlipflow.data.readers.labels import Wanted
from mlipflow.data.split import independent_groups
from mlipflow.errors import UserError
from mlipflow.evaluation.conventions import wrong_conventions
from mlipflow.evaluation.errors import metrics, score
from mlipflow.models.folder import seen_structures
from mlipflow.report.tables import with_interval
from mlipflow.study import Computing, Reading, Selection


def run_evaluate(
    name: str,
    paths: Sequence[str],
    as_json: bool,
    include_seen: bool,
    reading: Reading,
    selection: Selection,
    computing: Computing,
) -> None:
    need_paths(paths)
    discover(paths)  # a wrong path is reported before torch is loaded
    folder = model_folder(name)
    model = open_model(folder, computing)
    found = collect(paths, Wanted(reading, "formation" if model.formation else "potential"), selection)
    refuse_faults(found, paths, reading)
    data = found.data
    if found.left_out:
        warn(f"Left out: {summary(found.left_out)}.")

    seen = np.isin(fingerprints(data), seen_structures(folder))
    keep = np.ones(len(data), bool) if include_seen else ~seen
    if seen.any():
        warn(
            f"The model has seen {seen.sum()} of the {len(data)} structures."
            + (" They are not counted." * (not include_seen))
        )
    if not keep.any():
        raise UserError("No structure is new to the model. Give other data, or pass --include-seen.")
    if unseen := model.unseen(np.unique(data.atoms["number"])):
        warn(model.unseen_message(unseen))
        if model.formation:
            keep &= data.composition[:, [NUMBERS[element] for element in unseen]].sum(1) == 0
            if not keep.any():
                raise UserError("Every structure has such an element, so nothing can be scored.")
            warn("Those structures are not counted.")
    data = data.take(np.flatnonzero(keep))

    predicted = model.predict(counted(data, len(data)))
    for cause in [] if model.formation else wrong_conventions(data, predicted):
        warn(f"The labels may be misread. {cause}")
    scores = score(data, predicted, independent_groups(data), model.formation)
    if as_json:
        print(json.dumps(scores | {"n_seen": int(seen.sum()), "unseen_elements": unseen}, indent=1))
        return
    print(f"Mean absolute errors on {len(data)} structures in {scores['n_groups']} independent groups [95% intervals]:")
    for key, metric in metrics(model.formation).items():
        print(f"  {metric.heading}: {with_interval(scores[key], scores['intervals'][key])}")
