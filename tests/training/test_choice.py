"""What `auto` does with a GPU. Its back ends are the CPU kernel, made wrong, slow or failing."""

import logging
from collections import Counter
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from listing2vec import fit
from listing2vec.core.errors import SettingsError, TrainingError
from listing2vec.core.settings.train import TrainSettings
from listing2vec.training import checks, choice, device, kernels
from listing2vec.training.device import Gpu
from listing2vec.training.kernels.cpu import CpuKernel
from listing2vec.training.kernels.reference import ReferenceKernel
from listing2vec.training.loop import train
from tests.stores import sessions_of
from tests.training.backends import HAS_CUDA, HAS_TRITON
from tests.training.planted import cliques, purity

pytestmark = HAS_TRITON

SESSIONS = sessions_of(cliques())
OUT_OF_MEMORY = torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB.\nMore advice")
NO_CODE = RuntimeError("CUDA error: no kernel image is available\nMore advice")


class Machine:
    """A GPU whose back ends take set times by a clock of its own, and have set faults."""

    def __init__(self):
        self.gpu, self.now, self.opened = Gpu("cuda", "Test card"), 0.0, Counter()
        self.seconds = {"triton": 0.1, "torch": 0.2, "cpu": 0.3}
        self.faults = {}

    def open_kernel(self, name, job):
        if name == "reference":
            return ReferenceKernel(job)
        self.opened[name] += 1
        on_host = job.device == "cpu"
        kernel = CpuKernel(job if on_host else replace(job, weights=job.weights.copy()))
        step = kernel.train

        def train(shard, sessions, sweep):
            self.now += self.seconds[name]
            return self.faults.get(name, lambda step, *given: step(*given))(
                step, shard, sessions, sweep
            )

        kernel.train = train
        return kernel


@pytest.fixture
def machine(monkeypatch, tmp_path, caplog):
    machine = Machine()
    monkeypatch.setenv("LISTING2VEC_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(device, "has_gpu_driver", lambda: True)
    monkeypatch.setattr(device, "find_gpu", lambda: machine.gpu)
    monkeypatch.setattr(kernels, "open_kernel", machine.open_kernel)
    monkeypatch.setattr(checks, "time", SimpleNamespace(perf_counter=lambda: machine.now))
    monkeypatch.setattr(choice, "SMALL_JOB", 5000)
    caplog.set_level(logging.INFO)
    return machine


def trained(checkpoint=None, **given):
    settings = TrainSettings(**{"dim": 16, "window": 2, "threads": 1, **given})
    return train(SESSIONS, None, settings, checkpoint=checkpoint)


def chosen(**given):
    summary = trained(**given).summary
    return summary.backend, summary.device


def warnings(caplog):
    return [record.message for record in caplog.records if record.levelno == logging.WARNING]


def wrong_draws(step, shard, sessions, sweep):
    return step(shard, sessions, sweep._replace(key=sweep.key + 1))


def right_only_at_a_tiny_rate(step, shard, sessions, sweep):
    """As a kernel whose lanes overwrite each other's updates."""
    return step(
        shard, sessions, sweep if sweep.rate < 0.01 else sweep._replace(rate=0.0, slope=0.0)
    )


def raising(error):
    def fail(*_):
        raise error

    return fail


@pytest.mark.parametrize("fastest", ["triton", "torch", "cpu"])
def test_the_fastest_wins_and_is_named(machine, caplog, fastest):
    machine.seconds[fastest] = 0.05
    assert chosen() == (fastest, "cpu" if fastest == "cpu" else "cuda")
    assert "the fastest of" in caplog.text
    assert not warnings(caplog)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (wrong_draws, "steps differ from the reference"),
        (right_only_at_a_tiny_rate, "of planted neighbours"),
        (raising(NO_CODE), "no kernel image"),
        (raising(OUT_OF_MEMORY), "out of memory"),
    ],
)
def test_a_faulty_back_end_is_passed_over_with_one_line(machine, caplog, fault, cause):
    machine.faults = {"triton": fault}
    assert chosen() == ("torch", "cuda")
    (line,) = warnings(caplog)
    assert cause in line
    assert "\n" not in line


def test_with_no_working_back_end_auto_uses_the_cpu_and_a_named_device_fails(machine):
    machine.faults = {"triton": wrong_draws, "torch": raising(OUT_OF_MEMORY)}
    assert chosen() == ("cpu", "cpu")
    with pytest.raises(TrainingError, match=r"Cannot train on Test card: .*out of memory"):
        chosen(device="cuda")


def test_a_named_device_is_used_even_where_the_cpu_is_faster(machine):
    machine.seconds["cpu"] = 0.05
    assert chosen(device="cuda") == ("triton", "cuda")


@pytest.mark.parametrize(("seconds", "winner"), [(0.4, ("cpu", "cpu")), (0.1, ("torch", "mps"))])
def test_apple_silicon_is_used_only_if_it_wins(machine, seconds, winner):
    machine.gpu, machine.seconds["torch"] = Gpu("mps", "Apple silicon"), seconds
    assert chosen() == winner


def test_triton_is_left_out_for_an_objective_that_it_lacks(machine):
    assert chosen(architecture="cbow") == ("torch", "cuda")
    assert not machine.opened["triton"]


def test_a_verdict_is_remembered_until_the_card_a_library_or_the_shape_changes(
    machine, monkeypatch
):
    def races(**given):
        machine.opened.clear()
        trained(**given)
        return machine.opened["torch"] > 0

    assert [races(), races(seed=1), races(dim=32)] == [True, False, True]
    machine.gpu = Gpu("cuda", "Another card")
    assert [races(), races()] == [True, False]
    monkeypatch.setattr(choice, "version", lambda _: "99.0")
    assert races()


def test_a_lack_of_memory_is_not_held_against_the_next_training(machine):
    machine.faults = {"triton": raising(OUT_OF_MEMORY)}
    assert chosen() == ("torch", "cuda")
    machine.faults = {}
    assert chosen() == ("triton", "cuda")


def test_a_damaged_or_unwritable_cache_only_costs_a_race(machine, tmp_path, monkeypatch):
    trained()
    (memo,) = (tmp_path / "cache").rglob("*.json")
    memo.write_text("[{")
    assert chosen() == ("triton", "cuda")
    monkeypatch.setenv("LISTING2VEC_CACHE", str(memo))
    assert chosen() == ("triton", "cuda")


def test_a_small_job_skips_the_race(machine, caplog):
    assert chosen(epochs=2) == ("cpu", "cpu")
    assert "too small" in caplog.text
    assert chosen(epochs=2, device="cuda") == ("torch", "cuda")
    assert machine.opened == {"cpu": 1, "torch": 1}


def test_the_cpu_takes_over_from_the_checkpoint_when_a_gpu_fails_midway(machine, caplog, tmp_path):
    unbroken = trained()

    def fails_late(step, shard, sessions, sweep):
        if sweep.rate < 0.03:
            raise OUT_OF_MEMORY
        return step(shard, sessions, sweep)

    machine.faults = {"triton": fails_late, "torch": fails_late}
    rescued = trained(tmp_path / "checkpoint")
    assert rescued.summary.device == "cpu"
    assert "after epoch 5" in caplog.text
    assert "Going on with the CPU kernel" in warnings(caplog)[-1]
    assert np.array_equal(rescued.vectors, unbroken.vectors)
    with pytest.raises(TrainingError, match="torch on cuda failed: CUDA out of memory"):
        trained(device="cuda", backend="torch")


@pytest.mark.skipif(HAS_CUDA, reason="needs a machine where torch cannot reach a CUDA device")
@pytest.mark.parametrize(("available", "cause"), [(False, "finds no GPU"), (True, "cannot use")])
def test_a_driver_that_this_torch_cannot_use_is_named(monkeypatch, caplog, available, cause):
    monkeypatch.setattr(device, "has_gpu_driver", lambda: True)
    monkeypatch.setattr(choice, "SMALL_JOB", 0)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: available)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "Old card")
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    assert purity(fit(cliques())) == 1
    (line,) = warnings(caplog)
    assert cause in line
    with pytest.raises(SettingsError, match=cause):
        fit(cliques(), device="cuda")


@pytest.mark.skipif(HAS_CUDA, reason="needs a machine where torch cannot reach a CUDA device")
@pytest.mark.parametrize(
    ("build", "advice"),
    [
        ("13.0", r"CUDA up to 12\.4\. Update the driver to 580"),
        (None, "CPU only"),
        ("12.6", "GPU$"),
    ],
)
def test_a_driver_that_is_too_old_for_torch_is_named(monkeypatch, build, advice):
    def get_version(pointer):
        pointer._obj.value = 12040

    monkeypatch.setattr(device, "CDLL", lambda _: SimpleNamespace(cuDriverGetVersion=get_version))
    monkeypatch.setattr(torch.version, "cuda", build)
    with pytest.raises(device.NoGpu, match=advice):
        device.find_gpu()


@pytest.mark.parametrize(
    ("preset", "largest_step", "fault"),
    [("tuned", 2, None), ("paper", 2, None), ("tuned", 2 / 16, "its loss falls only to")],
)
def test_the_check_sees_too_much_damping(monkeypatch, preset, largest_step, fault):
    monkeypatch.setattr("listing2vec.training.kernels.tensors._LARGEST_STEP", largest_step)
    with pytest.raises(checks.WrongResult, match=fault) if fault else nullcontext():
        checks.check(kernels.Backend("torch", "cpu"), TrainSettings(preset=preset, dim=16))
