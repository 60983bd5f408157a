"""The description of a study. One set of models serves study files, flags and Prefect's form."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

from mlipflow import limits
from mlipflow.data.elements import NUMBERS
from mlipflow.targets import FORMATION_ENERGY, POTENTIAL, Target

FOUNDATION = "materialyze/TensorNet-PES-MatPES-PBE-2025.2"

Kind = Literal["zero-shot", "fine-tuned", "scratch"]
Architecture = Literal["foundation", "megnet", "m3gnet"]
Accelerator = Literal["auto", "cpu", "gpu"]
Text = Annotated[str, Field(min_length=1)]


def option(default: Any, description: str, **bounds: Any) -> Any:
    return Field(default=default, description=description, **bounds)


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True)

    @field_validator("*", mode="before")
    @classmethod
    def _one_for_a_list(cls, value: Any, info: Any) -> Any:
        wants_list = getattr(cls.model_fields[info.field_name].annotation, "__origin__", None) is list
        if not wants_list:
            return _path_as_text(value)
        return [_path_as_text(item) for item in (value if isinstance(value, list | tuple) else [value])]

    def only(self, part: type["Settings"]) -> dict[str, Any]:
        """The values of the fields that `part` declares."""
        return self.model_dump(include=set(part.model_fields))


def _path_as_text(value: Any) -> Any:
    return str(value) if hasattr(value, "__fspath__") else value


def _typed_number(value: Any) -> Any:
    return int(value) if isinstance(value, str) and value.isdecimal() else value


class Geometry(Settings):
    """What some formats leave unsaid about their structures."""

    length_unit: Literal["A", "Bohr"] | None = option(
        None, "Unit of the files' positions. By default the format's own."
    )
    type_map: list[Text] = option([], "The elements of numbered atom types, in order, for MTP's and LAMMPS's files.")

    @field_validator("type_map")
    @classmethod
    def _are_elements(cls, given: list[str]) -> list[str]:
        symbols = " ".join(given).replace(",", " ").split()
        if set(symbols) - NUMBERS.keys():
            raise ValueError("not elements' symbols, such as Li F")
        return symbols


class Conventions(Geometry):
    """Units and signs. They don't apply to a DFT code's own output, nor where a file states its own."""

    energy_unit: Literal["eV", "Ha", "Ry", "kcal/mol", "kJ/mol"] = option("eV", "Unit of the files' energies.")
    energy_per_atom: bool = option(False, "The files' energies are per atom.")
    force_unit: Literal["eV/A", "Ha/Bohr", "Ry/Bohr", "Ha/A", "kcal/mol/A", "kJ/mol/A"] = option(
        "eV/A", "Unit of the files' forces."
    )
    gradients: bool = option(False, "The files hold energy gradients, the negative of forces.")
    stress_unit: Literal["eV/A3", "GPa", "kbar", "bar", "eV", "Ha/Bohr3", "Ry/Bohr3"] | None = option(
        None, "Unit of the files' stress; eV means times the volume. By default the format's own."
    )
    stress_positive: Literal["tension", "compression"] | None = option(
        None, "What a positive stress means in the files. By default the format's own."
    )
    shear_order: Literal["yz,xz,xy", "xy,yz,xz", "xy,xz,yz", "yz,xy,xz", "xz,yz,xy", "xz,xy,yz"] = option(
        "yz,xz,xy", "Order of the last three of six stress components."
    )


class Reading(Conventions):
    """How to understand data files."""

    energy_key: str | None = option(None, "Key of the energy, or 'none' to ignore energies.")
    forces_key: str | None = option(None, "Key of the forces, or 'none'.")
    stress_key: str | None = option(None, "Key of the stress or the virial, or 'none'.")
    part: list[Text] = option([], "Settings for only some frames, such as 'stress_unit=GPa for old.xyz'.")
    weight_key: str | None = option(None, "Key of each structure's weight in training. By default config_weight.")
    target: str | None = option(None, "Column or key of the formation energy, in eV/atom.")
    group_key: str | None = option(None, "Key whose equal values mark structures that a split must keep together.")
    mix_settings: bool = option(False, "Accept data that differs in its level of theory, charge or spin.")
    skip_bad_frames: bool = option(False, "Leave out and list unreadable files, and frames with faults.")


class Selection(Settings):
    element: str | None = option(None, "Keep only structures with this element.")
    max_atoms: int | None = option(None, "Keep only structures with at most this many atoms.", ge=1)
    limit: int | None = option(None, "Keep a random sample of this many structures.", ge=1)
    split_seed: int = option(42, "Seed of that sample and of the split.", ge=0, lt=2**32)

    @field_validator("element")
    @classmethod
    def _is_an_element(cls, symbol: str | None) -> str | None:
        if symbol is not None and symbol not in NUMBERS:
            raise ValueError("not an element's symbol, such as Li")
        return symbol


class Splitting(Settings):
    split: Literal["grouped", "random"] = option("grouped", "Keep related frames together, or split frame by frame.")
    val_fraction: float = option(0.1, "Share of the data for validation.", gt=0, le=0.45)
    test_fraction: float = option(0.2, "Share of the data for the test.", gt=0, le=0.45)


class Tuning(Settings):
    """Changes to the recipe. What is unset follows the recipe."""

    epochs: int | None = option(None, "Passes over the training structures.", ge=1, le=100_000)
    batch_size: int | None = option(None, "Structures in a step.", ge=1)
    energy_weight: float | None = option(None, "Weight of the energy loss (eV/atom).", ge=0)
    force_weight: float | None = option(None, "Weight of the force loss (eV/Å).", ge=0)
    stress_weight: float | None = option(None, "Weight of the stress loss (GPa).", ge=0)
    loss: Literal["l1", "huber", "mse"] | None = option(None, "Loss function.")
    huber_delta: float | None = option(None, "Where the Huber loss turns linear.", gt=0)
    optimizer: Literal["soap", "adam"] | None = option(None, "Optimiser.")
    final_lr_fraction: float | None = option(None, "Share of the learning rate left at the end.", ge=0, le=1)
    references: Literal["fitted", "atoms", "foundation"] | None = option(None, "Element reference energies.")


class Computing(Settings):
    float_bits: Annotated[Literal[32, 64], BeforeValidator(_typed_number)] = option(32, "Floating-point precision.")
    accelerator: Accelerator = option("auto", "Where to compute; auto takes a GPU if there is one.")


class Cluster(Settings):
    site: Text = option("generic", "Slurm site profile: lumi, generic or a TOML file.")
    account: str | None = option(None, "Slurm account, or LUMI project number.")
    partition: str | None = option(None, "Slurm partition, in place of the site's.")
    walltime: str | None = option(None, "Time limit of each job, such as 02:00:00, in place of the site's.")
    interface: str | None = option(None, "Network interface on which jobs reach this process.")
    worker_interface: str | None = option(None, "Network interface of the compute nodes.")


class Scope(Settings):
    data: list[Text] = option([], "Files, folders or patterns. Without any, the reference study's data.")
    test_data: list[Text] = option([], "Your own test set, in place of a share of the data.")
    val_data: list[Text] = option([], "Your own validation set.")
    previous: Text | None = option(None, "Results of an earlier round: keep its test and validation sets, and compare.")
    foundation: Text = option(FOUNDATION, "MatGL potential to start from: a hub name or a folder.")
    outdir: Text = option("mlipflow-results", "Folder for the results.")
    cases: list[Kind] = option(["zero-shot", "fine-tuned", "scratch"], "Kinds of case to compare.", min_length=1)
    fractions: list[Annotated[float, Field(gt=0, le=1)]] = option(
        [0.1, 0.5, 1.0], "Shares of the training set to train on.", min_length=1
    )
    seeds: list[Annotated[int, Field(ge=0, lt=2**32)]] = option(
        [42], "Each seed varies the subsets, their order and the initial weights.", min_length=1
    )
    recipe: Literal["default", "reference"] = option("default", "Training settings: ours, or the reference study's.")
    lr_finetune: float | None = option(None, "Peak learning rate from the foundation.", gt=0)
    lr_scratch: float | None = option(None, "Peak learning rate from random weights.", gt=0)
    published: bool = option(False, "Show the reference study's published figures beside the results.")
    note: str = option("", "A remark to show with the results, such as where the labels come from.")
    jobs: int | None = option(None, "Cases to run at once. By default one for each core, or six for each GPU.", ge=1)
    runner: Literal["process", "slurm"] = option("process", "Run cases in local processes or in Slurm jobs.")


class BaseStudy(Cluster, Reading, Splitting, Selection, Computing, Tuning, Scope):
    learns: ClassVar[Target] = POTENTIAL

    @model_validator(mode="after")
    def _can_be_run(self) -> "BaseStudy":
        if len(self.fractions) * len(self.seeds) * self.trained_per_size() > limits.CASES_PER_STUDY:
            raise ValueError(
                f"a study has at most {limits.CASES_PER_STUDY} trained cases; use fewer seeds or fractions"
            )
        if self.energy_weight == 0 and (not self.learns.has_forces or self.force_weight == self.stress_weight == 0):
            raise ValueError("with these weights the loss is always 0; give energy_weight a positive value")
        return self

    def trained_per_size(self) -> int:
        return len(set(self.cases) - {"zero-shot"})


class Study(BaseStudy):
    """Compare zero-shot, fine-tuned and from-scratch potentials over training-set sizes."""

    atom_energies: Text | None = option(None, "File of isolated-atom energies at the data's level of theory.")
    other_data: list[Text] = option([], "A second test set, of other chemistry, that shows forgetting.")
    replay_data: list[Text] = option([], "Structures that the foundation labels and fine-tuning rehearses.")
    label_check: bool = option(True, "Compare the labels with the foundation's predictions before training.")
    md_temperature: float = option(600, "Temperature of the physical checks' MD, in K.", gt=0, le=10_000)
    refit: bool = option(False, "Train the recommended case again on all the data, as `mlipflow train` does.")


class EformStudy(BaseStudy):
    """Train formation-energy models."""

    learns: ClassVar[Target] = FORMATION_ENERGY

    model: list[Architecture] = option(["foundation"], "Models to train.", min_length=1)
    fractions: list[Annotated[float, Field(gt=0, le=1)]] = option(
        [1.0], "Shares of the training set to train on.", min_length=1
    )
    test_fraction: float = option(0.1, "Share of the data for the test.", gt=0, le=0.45)
    outdir: Text = option("mlipflow-eform", "Folder for the results.")

    def trained_per_size(self) -> int:
        return len(self.model)
