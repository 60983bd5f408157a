"""The flows' own signatures, which Prefect turns into forms."""

import os
from pathlib import Path
from typing import Any, TypeVar

from prefect import Flow
from prefect.runtime import deployment

from mlipflow.flows.inputs import fetch_inputs
from mlipflow.flows.run import run_study
from mlipflow.flows.server import connected
from mlipflow.study import BaseStudy, EformStudy, Study
from mlipflow.study_file import kind_of, load_study
from mlipflow.tasks.keys import cache_for

B = TypeVar("B", bound=BaseStudy)


class SelfServing(Flow):
    """A flow that, when called, finds a Prefect server or starts a private one."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with connected():
            return super().__call__(*args, **kwargs)


def _flow(function: Any) -> Any:
    return SelfServing(function, name=function.__name__, persist_result=False)


@_flow
def finetune(study: Study = Study(), study_file: str | None = None, site: str | None = None) -> dict[str, Any]:  # noqa: B008
    """Compare zero-shot, fine-tuned and from-scratch potentials on one test set.

    Args:
        study: The study. With a study file, the settings to change in it.
        study_file: A TOML file that describes the study.
        site: Run the cases in Slurm jobs at this site: lumi, generic or a TOML file.
    """
    return run_study(_resolved(study, study_file, site))


@_flow
def eform(study: EformStudy = EformStudy(), study_file: str | None = None, site: str | None = None) -> dict[str, Any]:  # noqa: B008
    """Train formation-energy models.

    Args:
        study: The study. With a study file, the settings to change in it.
        study_file: A TOML file that describes the study.
        site: Run the cases in Slurm jobs at this site: lumi, generic or a TOML file.
    """
    return run_study(_resolved(study, study_file, site))


@_flow
def prefetch(study_file: str | None = None) -> None:
    """Download what a study needs, so that it can run without a network.

    Args:
        study_file: A TOML file that describes the study. Without one, both reference studies.
    """
    for kind in [kind_of(_base() / study_file)] if study_file else (Study, EformStudy):
        fetch_inputs(_resolved(kind(), study_file, None), cache_for())


def _resolved(study: B, study_file: str | None, site: str | None) -> B:
    # A form sends every field, so beside a file only the values that differ from the defaults count as changes.
    changes = study.model_dump(exclude_defaults=True)
    if site:
        changes |= {"runner": "slurm", "site": changes.get("site", site)}
    return load_study(type(study), _base() / study_file if study_file else None, changes, _base())


def _base() -> Path:
    """A worker runs a deployment in a folder that it then deletes, so results must not be relative to that."""
    return Path(os.environ.get("MLIPFLOW_WORKDIR") or Path.home()) if deployment.id else Path.cwd()
