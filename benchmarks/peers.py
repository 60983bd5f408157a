"""The peers' side of each measurement, through their own interfaces. It doesn't use mlipflow. run.py starts it."""

from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import ase.io
import lightning
import matgl
import measuring
import torch
from ase import units
from matgl.apps.pes import Potential
from matgl.ext.ase import Atoms2Graph, PESCalculator
from matgl.graph.data import collate_fn_graph, collate_fn_pes
from matgl.models import M3GNet, MEGNet, TensorNet
from matgl.utils.training import MGLDatasetLoader, ModelLightningModule, PotentialLightningModule
from measuring import now
from torch_geometric.data import Batch

SAMPLE = 320  # structures that are timed, of the 10,000


def _potential(who: str, folder: str, device: torch.device) -> Any:
    arguments, state = (torch.load(Path(folder, name)) for name in ("model.pt", "state.pt"))
    network = TensorNet(**arguments["model"]["init_args"] | {"use_warp": who == "warp"})
    Potential(**arguments | {"model": network}).load_state_dict(state, strict=False)
    return Potential(**arguments | {"model": network, "compile_model": who == "compiled"}).to(device)


def _examples(model: Any, structures: Any, labels: Any) -> list[tuple[Any, ...]]:
    converter = Atoms2Graph(model.element_types, model.cutoff)
    graphs = ((converter.get_graph(atoms), labels(atoms)) for atoms in structures)
    return [
        (graph, lattice, torch.tensor(state), {key: torch.tensor(v, dtype=torch.float32) for key, v in values.items()})
        for (graph, lattice, state), values in graphs
    ]


def _epochs(module: Any, examples: Any, batch_size: int, collate: Any, device: torch.device) -> dict[str, float]:
    ends: list[float] = []

    class Clock(lightning.Callback):
        def on_train_epoch_end(self, *_: Any) -> None:
            ends.append(now())

    loader = torch.utils.data.DataLoader(examples, batch_size, shuffle=True, collate_fn=collate)
    quiet: dict[str, Any] = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    quiet["enable_model_summary"] = False
    trainer = lightning.Trainer(accelerator=device.type, devices=1, max_epochs=3, callbacks=[Clock()], **quiet)
    trainer.fit(module, loader)
    return measuring.per_step(ends, len(loader))


def train(who: str, device: torch.device, folder: str, path: str, batch_size: int) -> dict[str, float]:
    if who == "mace":
        return _train_mace(ase.io.read(path, ":"), batch_size, device)

    def labels(atoms: Any) -> dict[str, Any]:
        stress = {"stresses": atoms.get_stress(voigt=False) / units.GPa} if stressed else {}
        return {"energies": atoms.get_potential_energy(), "forces": atoms.get_forces()} | stress

    potential, structures = _potential(who, folder, device), ase.io.read(path, ":")
    stressed = "stress" in structures[0].calc.results
    module = PotentialLightningModule(
        model=potential.model,
        element_refs=potential.element_refs.property_offset.cpu().numpy(),
        data_std=potential.data_std,
        stress_weight=0.1 * stressed,
        loss="huber_loss",
        lr=2e-4,
    )
    collate = partial(collate_fn_pes, include_stress=stressed)
    return _epochs(module, _examples(potential.model, structures, labels), batch_size, collate, device)


train_default = train  # mlipflow's default recipe is set against plain Adam, with no validation


def _train_mace(structures: Any, batch_size: int, device: torch.device) -> dict[str, float]:
    """For context: a network shaped like MACE-MP-0 medium (128 channels, L = 1, 6 Å), with random weights."""
    torch.serialization.add_safe_globals([slice])  # e3nn 0.4 keeps its constants in a pickle
    import numpy as np
    from e3nn import o3
    from mace import data, modules, tools

    table = tools.AtomicNumberTable(sorted({int(z) for atoms in structures for z in atoms.numbers}))
    block = modules.interaction_classes["RealAgnosticResidualInteractionBlock"]
    model = modules.MACE(
        r_max=6.0,
        num_bessel=10,
        num_polynomial_cutoff=5,
        max_ell=3,
        interaction_cls=block,
        interaction_cls_first=block,
        num_interactions=2,
        num_elements=len(table),
        hidden_irreps=o3.Irreps("128x0e + 128x1o"),
        MLP_irreps=o3.Irreps("16x0e"),
        atomic_energies=np.zeros(len(table)),
        avg_num_neighbors=60,
        atomic_numbers=table.zs,
        correlation=3,
        gate=torch.nn.functional.silu,
    ).to(device)
    graphs = [data.AtomicData.from_config(data.config_from_atoms(a), z_table=table, cutoff=6.0) for a in structures]
    batch = next(iter(tools.torch_geometric.dataloader.DataLoader(graphs, batch_size))).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-4)

    def step() -> None:
        optimizer.zero_grad()
        out = model(batch.to_dict(), training=True, compute_stress=True)
        sum(out[key].square().mean() for key in ("energy", "forces", "stress")).backward()
        optimizer.step()

    return {"seconds": measuring.repeated(step)}


def md(who: str, device: torch.device, folder: str, path: str) -> dict[str, float]:
    potential = _potential(who, folder, device).eval().requires_grad_(False)
    if who == "jax":
        from matgl.ext.jax import JAXPESCalculator

        matgl.ext.ase._alchmtk_available = False  # with NVIDIA's neighbour list, the JAX calculator misreads the cell
        return measuring.md_step(JAXPESCalculator(potential, stress_unit="eV/A3"), path)
    return measuring.md_step(PESCalculator(potential, stress_unit="eV/A3"), path)


def predict(who: str, device: torch.device, folder: str, path: str, count: int) -> dict[str, float]:
    """Projected from a sample, in batches of 8, with no time for starting or for writing."""
    potential, start = _potential(who, folder, device).eval().requires_grad_(False), now()
    examples = _examples(potential.model, islice(ase.io.iread(path, f":{SAMPLE}"), SAMPLE), lambda atoms: {})
    for k in range(0, SAMPLE, 8):
        graphs, lattices, *_ = zip(*examples[k : k + 8], strict=True)
        potential(Batch.from_data_list(list(graphs)), torch.cat(lattices).view(-1, 3, 3))
    return {"seconds": (now() - start) * count / SAMPLE}


def eform(who: str, device: torch.device, name: str, path: str) -> dict[str, float]:
    model = MEGNet() if name == "megnet" else M3GNet(readout_type="set2set", cutoff=4.0)
    examples = _examples(model, ase.io.read(path, ":"), lambda atoms: {"e": atoms.info["formation_energy_per_atom"]})
    return _epochs(ModelLightningModule(model), examples, 64, collate_fn_graph, device)


def read(who: str, device: torch.device, folder: str, path: str) -> dict[str, float]:
    start = now()
    MGLDatasetLoader.from_json(path, cutoff=5.0, element_types=matgl.config.DEFAULT_ELEMENTS, save_cache=False)
    return {"seconds": now() - start}


if __name__ == "__main__":
    measuring.main(globals())
