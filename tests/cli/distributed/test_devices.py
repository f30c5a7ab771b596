"""Jobs on a GPU, and jobs that ask for one in vain. `tests/stand_in_gpu` runs the first kind without one."""

import re
import sys

import numpy as np
import pytest

from lockgrad.backends.cpu.target import host
from lockgrad.backends.cuda import driver, gpu
from lockgrad.backends.cuda.codegen import c_math, source_of
from lockgrad_cli.compare.lockstep import Lockstep
from lockgrad_cli.distributed import devices
from tests.jobs import (
    assert_same_run,
    each_mode,
    linear,
    refusal,
    regression_rows,
    run,
    sets,
    trainer,
    training_of,
    write_gan,
    write_job,
)
from tests.ranks import assert_close_runs, on, write_uneven_job

needs_gpu = pytest.mark.gpu


@pytest.fixture
def gpus(monkeypatch):
    """Sets how many the driver finds."""
    monkeypatch.setattr(devices, "_probes", {})
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return lambda count: monkeypatch.setattr(gpu, "count_gpus", lambda: count)


@pytest.mark.parametrize(
    ("count", "overrides", "cause"),
    [
        (0, ["device=cuda"], "finds no GPU"),
        (1, ["device=cuda:1"], "finds only `cuda:0`"),
        (
            2,
            ["device=cuda", on(3)],
            "each rank needs a GPU, and NVIDIA's driver finds only `cuda:0` to `cuda:1`",
        ),
    ],
)
def test_a_gpu_that_is_not_there_is_refused_with_the_way_out(tmp_path, gpus, count, overrides, cause):
    gpus(count)
    message = refusal(write_job(tmp_path), *overrides)
    assert cause in message and "`device: cpu`" in message


def test_a_missing_extra_gives_the_install_command(tmp_path, gpus, monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    monkeypatch.setattr(driver, "_bindings", driver._bindings.__wrapped__)
    assert 'pip install ".[cuda]"' in refusal(write_job(tmp_path), "device=cuda")


def test_compare_and_sweep_are_refused_too(tmp_path, gpus):
    gpus(0)
    job = write_job(tmp_path)
    sweep = ["sweep", job, "--set", "device=cuda", "--seeds", 2, "--out", tmp_path / "sweep"]
    for command in (sweep, ["compare", "device=cpu", "device=cuda", job]):
        assert "finds no GPU" in trainer(*command, exit_code=2)


def test_check_passes_a_job_for_another_machines_gpu_with_a_warning(tmp_path, gpus):
    gpus(0)
    assert "cannot run it on `cuda`" in trainer("check", write_job(tmp_path), "--set", "device=cuda")


def test_a_split_is_planned_within_the_gpus_memory(tmp_path, gpus):
    devices._probes[1] = devices._GpuProbe(None, 123_456)
    assert training_of(write_job(tmp_path), "device=cuda", on(2)).partition.machine.memory == 123_456


def test_auto_says_why_it_takes_the_cpu(tmp_path, gpus):
    gpus(0)
    output = trainer("run", write_job(tmp_path), "--set", "device=auto", "--out", tmp_path / "run")
    assert "takes the CPU: NVIDIA's driver finds no GPU" in output


@needs_gpu
@each_mode
def test_auto_takes_the_gpu_which_trains_and_validates_as_the_cpu_does(tmp_path, mode):
    job, folder = write_uneven_job(tmp_path), tmp_path / "run"
    assert "Using cuda:0" in trainer("run", job, "--out", folder, *sets("device=auto", f"mode={mode}"))
    assert_close_runs(folder, run(job, out="cpu"))


@needs_gpu
def test_a_resume_is_exact_and_a_checkpoint_moves_between_devices(tmp_path):
    job = write_gan(tmp_path, mode="static", device="cuda", dtype="float64", cuda={"check_first_step": False})
    folder = run(job, "train.steps=2")
    trainer("resume", folder, "--set", "train.steps=6")
    assert_same_run(folder, run(job, out="unbroken"))
    trainer("resume", folder, *sets("device=cpu", "train.steps=8"))
    trainer("resume", folder, *sets("device=cuda", "train.steps=10"))
    assert_close_runs(folder, run(job, "device=cpu", "train.steps=10", out="cpu"))


@needs_gpu
def test_a_wrong_kernel_stops_the_run_before_it_begins(tmp_path, monkeypatch, request):
    monkeypatch.setattr(c_math, "tanh", c_math.sin)
    source_of.cache_clear()
    request.addfinalizer(source_of.cache_clear)
    job = write_job(tmp_path, mode="static", device="cuda")
    assert "first step is not the CPU's: `loss`" in trainer(
        "run", job, "--out", tmp_path / "run", exit_code=1
    )
    assert not (tmp_path / "run").exists()
    assert (run(job, "cuda.check_first_step=false") / "model.safetensors").exists()


@needs_gpu
def test_the_check_outlasts_a_rate_of_zero(tmp_path, monkeypatch):
    warm_up = {"type": "linear_warmup", "warmup_steps": 4, "start_lr": 0, "end_lr": 0.1}
    job = write_job(tmp_path, mode="static", device="cuda", optimizer="sgd", scheduler=warm_up)
    rates, step = [], Lockstep.step
    monkeypatch.setattr(Lockstep, "step", lambda self: step(self) or rates.append(self.history[-1].rates[0]))
    run(job)
    assert rates == [0, 0.025]


@needs_gpu
def test_a_resume_needs_no_first_weights(tmp_path):
    job = write_job(tmp_path, mode="static")
    start = run(job, out="first") / "model.safetensors"
    folder = run(job, f"network.init_from={start}")
    start.unlink()
    assert "Using cuda:0" in trainer("resume", folder, *sets("device=cuda", "train.steps=8"))


@needs_gpu
@pytest.mark.parametrize("mode", ["graph", "static"])
def test_each_rank_takes_a_gpu(tmp_path, mode):
    if driver.count_gpus() < 2:
        pytest.skip("needs two GPUs")
    job = write_uneven_job(tmp_path)
    split = [on(2, "semi_auto"), "network.layers.0.shard=[[1, 1], [1, 2]]"]
    assert_close_runs(run(job, "device=cuda", f"mode={mode}", *split), run(job, out="cpu"))


@needs_gpu
@pytest.mark.parametrize(("mode", "devices"), [("eager", 1), ("graph", 2), ("static", 1), ("static", 2)])
def test_a_recurrence_with_accumulated_batches_trains_as_on_the_cpu(tmp_path, mode, devices):
    if driver.count_gpus() < devices:
        pytest.skip("needs two GPUs")
    layers = [{"type": "reshape", "shape": [3, 1]}, {"type": "gru", "hidden": 2}, "flatten", "batch_norm"]
    keys = {"data": {"batch_size": 4}, "train": {"steps": 2, "accumulate": 2}, "optimizer": "sgd"}
    job = write_job(tmp_path, regression_rows(16), layers=[*layers, linear(1)], dtype="float64", **keys)
    assert_close_runs(run(job, "device=cuda", f"mode={mode}", on(devices, "data")), run(job, out="cpu"))


@needs_gpu
def test_compare_finds_the_gpu_at_one_with_the_cpu_on_a_job(tmp_path):
    assert "Agree" in trainer("compare", "device=cpu", "device=cuda", write_gan(tmp_path, mode="static"))


@needs_gpu
def test_compare_finds_the_gpu_at_one_with_the_cpu_on_the_examples():
    assert "Agree" in trainer("compare", "device=cpu", "device=cuda")


@each_mode
def test_a_network_too_large_for_the_machine_is_refused_with_the_estimate(tmp_path, mode):
    job = write_job(tmp_path, layers=[linear(2_000_000), linear(2_000_000), linear(1)], mode=mode)
    estimate = re.search(r"needs about ([\d.]+) TB of memory", refusal(job))
    # The middle layer has 16 TB of weights, and Adam keeps two more such tensors.
    assert 48 <= float(estimate[1]) <= 160


def test_data_that_is_read_by_memory_map_does_not_count(tmp_path):
    rows = regression_rows(10_000)
    job = write_job(tmp_path, rows)
    (tmp_path / "mapped").mkdir()
    for name, array in rows.items():
        np.save(tmp_path / "mapped" / name, array)
    saved = training_of(job).memory() - training_of(job, f"data.path={tmp_path / 'mapped'}").memory()
    assert saved == sum(array.nbytes for array in rows.values())


def test_any_strategy_runs_on_one_device(tmp_path):
    folder = run(write_job(tmp_path), "parallel={strategy: semi_auto, devices: 1}")
    assert (folder / "model.safetensors").exists()


def test_a_step_for_another_processor_is_printed_but_not_run(tmp_path):
    cpu, architecture = ("neon", "aarch64") if host().is_x86 else ("avx2", "x86_64")
    job = write_job(tmp_path, mode="static", cpu_target=cpu)
    assert "cpu_target: this CPU" in refusal(job)
    trainer("check", job, "--emit", tmp_path / "code")
    assert f'target triple = "{architecture}' in (tmp_path / "code" / "step.ll").read_text()
