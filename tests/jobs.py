"""Small jobs, the `trainer` command run in this process, and what it leaves in a run folder."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from safetensors.numpy import load_file

from lockgrad_cli.commands import main
from lockgrad_cli.config import load_config
from lockgrad_cli.train.datasets import load_data
from lockgrad_cli.train.trainer import Trainer

MODES = ["eager", "graph", "static"]

# The reference cases already hold `graph` to `eager`'s bits.
each_mode = pytest.mark.parametrize(
    "mode", ["eager", pytest.param("graph", marks=pytest.mark.slow), "static"]
)


def trainer(*arguments, exit_code=0, skips_without_ranks=True):
    """Runs the command, which must end with `exit_code` and no traceback. Returns all that it printed."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    if skips_without_ranks and sys.platform == "win32" and "run it in WSL" in result.output:
        pytest.skip("Windows runs no ranks")
    assert result.exit_code == exit_code, result.output
    return result.output


def sets(*overrides):
    return [f"--set={override}" for override in overrides]


def run(job, *overrides, out="run", exit_code=0):
    """Trains `job` into a folder beside it, and returns that folder."""
    folder = job.parent / out
    trainer("run", job, "--out", folder, *sets(*overrides), exit_code=exit_code)
    return folder


def refusal(job, *overrides):
    """The message with which `job` is refused, before a run folder is made."""
    folder = job.parent / "refused"
    message = trainer("run", job, "--out", folder, *sets(*overrides), exit_code=2)
    assert not folder.exists()
    return message


def training_of(job, *overrides):
    config = load_config(job, overrides)
    return Trainer(config, load_data(config))


def linear(out, **keys):
    return {"type": "linear", "out": out, **keys}


def regression_rows(count, seed=0):
    x = np.random.default_rng(seed).standard_normal((count, 3), dtype=np.float32)
    return {"x": x, "y": x @ np.float32([1, -2, 0.5]) + 1}


def write_job(folder, arrays=None, *, data=(), layers=None, **sections):
    """By default, a regression on 23 rows in batches of 8. A section that is None is left out."""
    arrays = regression_rows(23) if arrays is None else arrays
    np.savez(folder / "data.npz", **arrays)
    target = {"target": "y"} if "y" in arrays else {}
    config = {
        "mode": "graph",
        "data": {"type": "arrays", "path": "data.npz", "batch_size": 8, **target, **dict(data)},
        "network": {"layers": layers or [linear(5), "tanh", linear(1)]},
        "loss": "mse",
        "optimizer": {"type": "adam", "learning_rate": 0.01},
        "train": {"steps": 6},
    } | sections
    path = folder / "job.yaml"
    path.write_text(json.dumps({key: value for key, value in config.items() if value is not None}))
    return path


def write_gan(folder, arrays=None, *, generator=None, discriminator=None, keys=(), **sections):
    network = {
        "type": "gan",
        "noise": 2,
        "generator": {"layers": generator or [linear(4, name="g1"), "tanh", linear(3, name="g2")]},
        "discriminator": {"layers": discriminator or [linear(4, name="d1"), "tanh", linear(1, name="d2")]},
    } | dict(keys)
    arrays = arrays or {"x": regression_rows(23)["x"]}
    return write_job(folder, arrays, network=network, loss=None, **sections)


def log_of(folder):
    """The lines of the log, read as strict JSON."""

    def refuse(word):
        raise AssertionError(f"{word} is not JSON")

    lines = Path(folder, "metrics.jsonl").read_text().splitlines()
    return [json.loads(line, parse_constant=refuse) for line in lines]


def column(folder, name):
    return [line[name] for line in log_of(folder) if name in line]


def steps_with(folder, name):
    return [line["step"] for line in log_of(folder) if name in line]


def summary_of(folder):
    return json.loads((folder / "summary.json").read_text())


def weights_of(folder, name="model"):
    return load_file(folder / f"{name}.safetensors")


def checkpoints_of(folder):
    return {int(path.stem.removeprefix("step-")): path for path in sorted(folder.glob("checkpoints/step-*"))}


def assert_same_run(first, second):
    """The same log, weights and best weights, bit for bit."""
    assert log_of(first) == log_of(second)
    for name in ("model.safetensors", "best.safetensors"):
        assert (first / name).exists() == (second / name).exists()
        assert not (first / name).exists() or (first / name).read_bytes() == (second / name).read_bytes()
    for key in ("status", "steps", "final", "best"):
        assert summary_of(first)[key] == summary_of(second)[key]


def assert_close_weights(first, second, tolerance=1e-10):
    expected = weights_of(second)
    assert weights_of(first).keys() == expected.keys()
    for name, values in weights_of(first).items():
        np.testing.assert_allclose(values, expected[name], rtol=tolerance, atol=tolerance, err_msg=name)
