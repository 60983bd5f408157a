"""The GPU's way of working, on the CPU: padded batches, and a recording that is replayed in place of the code."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import as_frames, awkward_structures, demo_data, read
from kernel_checks import padded_only
from torch.utils._python_dispatch import TorchDispatchMode

from mlipflow import demo
from mlipflow.data.dataset import Dataset
from mlipflow.kernels.cpu.kernels import CpuKernels
from mlipflow.kernels.cpu.recording import capture_on_cpu
from mlipflow.kernels.plain import Kernels
from mlipflow.kernels.replay import Acceleration
from mlipflow.models import self_check
from mlipflow.models.io import load_model
from mlipflow.targets import FORMATION_ENERGY
from mlipflow.training import loop
from mlipflow.training.recipes import Recipe
from mlipflow.training.training import Training

# Not L1: replayed structures start with no error, where rounding decides its sign.
RECIPE = Recipe(lr=1e-3, epochs=3, batch_size=4, weight_decay=0.1, loss="huber")


class Counting:
    """Captures as strictly as a GPU: no value is read back, and no tensor comes from the host."""

    def __init__(self):
        self.captures = self.replays = 0

    def __call__(self, work):
        class NothingFromTheHost(TorchDispatchMode):
            def __torch_dispatch__(self, function, types, args=(), kwargs=None):
                assert "lift_fresh" not in str(function)
                return function(*args, **kwargs or {})

        with NothingFromTheHost():
            outputs, replay = capture_on_cpu(work)
        self.captures += 1

        def counted():
            self.replays += 1
            replay()

        return outputs, counted


def mixed_data():
    """Of many sizes and elements, with labels missing, and with structures that have no edge or no cell."""
    teacher, frames = load_model(demo.FOUNDATION), as_frames(awkward_structures().values())
    for k, frame in enumerate(frames):
        energy, forces, _ = teacher.predict([frame])
        frame.energy, frame.forces = energy[0] + 0.1 if k % 3 else None, 1.2 * forces if k != 1 else None
    return Dataset.from_frames([*frames, *demo_data(25)])


def started(kind, recipe):
    foundation = load_model(demo.FOUNDATION, torch.float64)
    if kind == "potential":
        case = Training(mixed_data(), demo_data(6), recipe, 0, read(demo.OTHER, limit=10).data)
        return case, case.start(foundation, False, {})
    data = read(demo.FORMATION, learnt=FORMATION_ENERGY, limit=32).data
    case = Training(data, data.take(np.arange(6)), recipe, 0)
    if kind == "formation":
        return case, case.start(replace(foundation, about={"target": FORMATION_ENERGY.name}), False, {})
    return case, case.start_property_model(kind, torch.float64, torch.device("cpu"))


@pytest.mark.parametrize("kind", ["potential", "formation", "megnet", "m3gnet"])
def test_replayed_training_equals_the_plain_one_on_a_few_shapes(kind):
    # SOAP's first bases are arbitrary where a matrix has had no gradient, so rounding would decide its path.
    capture, curves = Counting(), []
    for acceleration in (Acceleration(), Acceleration(capture=capture)):
        case, model = started(kind, replace(RECIPE, optimizer="adam"))
        model.network.use(acceleration)
        curves.append([value for row in case.fit(model).curve for value in row.values()])
    assert not acceleration.notes and curves[1] == pytest.approx(curves[0], rel=1e-6)
    assert capture.captures <= 8 and capture.replays >= 12


def test_a_replayed_step_with_soap_and_several_parts_equals_the_padded_one_and_resumes(tmp_path, monkeypatch):
    def trained(capture, **options):
        case, model = started("potential", RECIPE)
        model.network.micro_batch_size = 800
        model.network.use(Acceleration(capture=capture))
        return [row["val_loss"] for row in case.fit(model, **options).curve]

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    replayed = trained(capture := Counting())
    assert capture.replays > 20 and replayed == pytest.approx(trained(padded_only), rel=1e-9)
    trained(Counting(), checkpoint=tmp_path / "checkpoint.pt", epochs=2)
    assert trained(Counting(), checkpoint=tmp_path / "checkpoint.pt") == pytest.approx(replayed, rel=1e-6)


class Wrong(CpuKernels):
    def overlap(self, a, b, pairs):
        return 1.01 * super().overlap(a, b, pairs)


class Missing(Kernels):
    def pointwise(self, formula, *inputs):
        raise RuntimeError("Failed to find C compiler")


def stale(work):
    return work(), lambda: None


def refusing(work):
    raise RuntimeError("operation not permitted when stream is capturing")


@pytest.mark.parametrize(
    ("kernels", "capture", "path", "reason"),
    [
        (Wrong(), capture_on_cpu, "plain PyTorch, with replayed graphs", "Compiled kernels .* differs from plain"),
        (Missing(), None, "plain PyTorch", "Compiled kernels .* C compiler"),
        (CpuKernels(), stale, "numba", "Replayed graphs .* differs from plain"),
        (CpuKernels(), refusing, "numba", "Replayed graphs .* not permitted"),
    ],
)
def test_what_fails_the_self_check_is_not_used_and_says_why(kernels, capture, path, reason, monkeypatch):
    expected = load_model(demo.FOUNDATION).predict(demo_data(4)).forces
    monkeypatch.setattr(self_check, "_chosen", {})
    monkeypatch.setattr(self_check, "fastest_kernels", lambda device: kernels)
    monkeypatch.setattr(self_check, "capture_for", lambda network: capture)
    model = load_model(demo.FOUNDATION)
    with pytest.warns(UserWarning, match=reason):
        assert str(model.network.acceleration) == path and len(model.network.acceleration.notes) == 1
    for _ in range(3):
        assert model.predict(demo_data(4)).forces == pytest.approx(expected, abs=1e-4)
