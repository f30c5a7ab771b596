import re

import numpy as np

from lockgrad.backends.cpu.target import host
from tests.jobs import each_mode, linear, refusal, regression_rows, run, trainer, training_of, write_job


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
