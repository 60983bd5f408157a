"""The commands and their flags."""

from json import dumps
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Parameter, validators

from mlipflow.errors import UserError
from mlipflow.study import Computing, EformStudy, Geometry, Reading, Selection, Study

app = App(
    name="mlipflow",
    help="Fine-tune MatGL foundation potentials on your own DFT data.",
    default_parameter=Parameter(negative_iterable=(), negative_none=()),
    suppress_keyboard_interrupt=False,
)
FLAGS = Parameter(name="*", consume_multiple=True)
SWITCH = Parameter(negative=())


def _given(options: Any) -> dict[str, Any]:
    return options.model_dump(exclude_unset=True) if options else {}


@app.command(sort_key=0)
def demo(*, outdir: Path = Path("mlipflow-demo")) -> None:
    """Run a whole study on a bundled foundation and data set, with no network.

    Args:
        outdir: Folder for the results.
    """
    from mlipflow.cli.studies import run_demo

    run_demo(outdir)


@app.command(sort_key=1)
def finetune(study_file: Path | None = None, /, *, options: Annotated[Study | None, FLAGS] = None) -> None:
    """Compare zero-shot, fine-tuned and from-scratch potentials over training-set sizes.

    Args:
        study_file: TOML file with the study. Flags override it.
    """
    from mlipflow.cli.studies import run

    run(Study, study_file, _given(options))


@app.command(sort_key=2)
def train(study_file: Path | None = None, /, *, options: Annotated[Study | None, FLAGS] = None) -> None:
    """Make one production model: fine-tune with held-out data for honest errors, then on all the data.

    Args:
        study_file: TOML file with the study. Flags override it.
    """
    from mlipflow.cli.studies import run

    run(Study, study_file, {"cases": ["fine-tuned"], "fractions": [1.0], "refit": True} | _given(options))


@app.command(sort_key=3)
def eform(study_file: Path | None = None, /, *, options: Annotated[EformStudy | None, FLAGS] = None) -> None:
    """Train formation-energy models.

    Args:
        study_file: TOML file with the study. Flags override it.
    """
    from mlipflow.cli.studies import run

    run(EformStudy, study_file, _given(options))


@app.command(sort_key=4)
def inspect(
    *paths: str,
    foundation: str | None = None,
    json: Annotated[bool, SWITCH] = False,
    write: Path | None = None,
    reading: Annotated[Reading | None, FLAGS] = None,
    selection: Annotated[Selection | None, FLAGS] = None,
) -> None:
    """Show what mlipflow understands of data files, and what is wrong with them.

    Args:
        paths: Files, folders or patterns.
        foundation: Also check the labels against this potential: a hub name or a folder.
        json: Print JSON alone.
        write: Save the usable frames as standard extended XYZ.
    """
    from mlipflow.commands import inspect as command

    facts = command.inspect(paths, foundation=foundation, write=write, **_given(reading), **_given(selection))
    print(dumps(facts, indent=1) if json else command.in_words(facts))
    if findings := facts["findings"]:
        unwritten = f" {write} was not written." if write and not write.exists() else ""
        raise UserError(f"A study would stop at this data: {findings[0]}{unwritten}")


@app.command(sort_key=5)
def evaluate(
    model: str,
    /,
    *data: str,
    against: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
    md_temperature: float | None = None,
    json: Annotated[bool, SWITCH] = False,
    include_seen: Annotated[bool, SWITCH] = False,
    reading: Annotated[Reading | None, FLAGS] = None,
    selection: Annotated[Selection | None, FLAGS] = None,
    computing: Annotated[Computing | None, FLAGS] = None,
) -> None:
    """Score a MatGL model on labelled data.

    Args:
        model: A model's folder, or its name on the hub.
        data: Files, folders or patterns.
        against: Further models, to compare with in pairs on the same structures.
        md_temperature: Also run the physical checks, with their MD from this temperature in K.
        json: Print JSON alone.
        include_seen: Also count the structures that the model was trained on.
    """
    from mlipflow.commands import evaluate as command

    choices: dict[str, Any] = {"against": against or [], "include_seen": include_seen, "md_temperature": md_temperature}
    found = command.evaluate(model, data, **choices | _given(reading) | _given(selection) | _given(computing))
    print(dumps(found, indent=1) if json else command.in_words(found, model))


@app.command(sort_key=6)
def predict(
    model: str,
    /,
    *structures: str,
    out: Path,
    geometry: Annotated[Geometry | None, FLAGS] = None,
    computing: Annotated[Computing | None, FLAGS] = None,
) -> None:
    """Predict for any number of structures.

    Args:
        model: A model's folder, or its name on the hub.
        structures: Files, folders or patterns.
        out: New file for the predictions: .extxyz, .xyz or .csv.
    """
    from mlipflow.commands import predict as command

    command.predict(model, structures, out=out, **_given(geometry), **_given(computing))
    print(f"Wrote {out}")


@app.command(sort_key=7)
def prefetch(study_file: Path | None = None, /) -> None:
    """Download what a study needs; after that it needs no network.

    Args:
        study_file: TOML file with the study. Without one, both reference studies.
    """
    from mlipflow.cli.studies import flows

    flows().prefetch(str(study_file) if study_file else None)
    print("All is downloaded.")


@app.command(sort_key=8)
def serve(*, port: Annotated[int, Parameter(validator=validators.Number(gte=0, lt=65536))] = 4200) -> None:
    """Start Prefect's server, its UI and the deployments.

    Args:
        port: Port on the loopback interface; 0 takes a free one.
    """
    from mlipflow.cli.studies import flows

    flows()
    from mlipflow.flows.serve import serve as run_serve

    run_serve(port)


@app.command(sort_key=9)
def job_script(study_file: Path | None = None, /, *, options: Annotated[Study | None, FLAGS] = None) -> None:
    """Print the Slurm job script that a case would use, and submit nothing.

    Args:
        study_file: TOML file with the study. Flags override it.
    """
    from mlipflow.cli.studies import print_job_script

    print_job_script(study_file, _given(options))


@app.command(sort_key=10)
def check_site(study_file: Path | None = None, /, *, options: Annotated[Study | None, FLAGS] = None) -> None:
    """Try a Slurm site with one short job: connection, shared folders, device and precision.

    Args:
        study_file: TOML file with the study. Flags override it.
    """
    from mlipflow.cli.studies import run_site_check

    run_site_check(study_file, _given(options))
