import sys

import numpy as np
import pytest
from safetensors.numpy import save_file

from lockgrad_cli.runs.checkpoints import stored_tensors
from tests.jobs import column, linear, refusal, write_job
from tests.ranks import TRAINER, on, started
from tests.systems import needs_proc

ROWS, WIDTH = 1_000_000, 125

# A process's peak starts at its parent's, so a small one stands between the tests and the command.
_MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def peak_bytes(*arguments):
    """Runs the command. Returns the most memory that it, or any process under it, ever had."""
    with started(sys.executable, "-c", _MEASURE, *TRAINER, *arguments) as process:
        output, errors = process.communicate()
    assert process.returncode == 0, errors
    return int(output.splitlines()[-1]) * 1024


@pytest.mark.slow
@needs_proc
def test_no_rank_needs_350_mb_to_train_save_and_load_a_table_of_500(tmp_path):
    ids = np.random.default_rng(0).integers(0, ROWS, 256)
    table = {"type": "embedding", "vocab": ROWS, "dim": WIDTH, "sparse": True, "shard": [[1], [4, 1]]}
    job = write_job(
        tmp_path,
        {"x": ids, "y": np.ones(256, np.float32)},
        data={"batch_size": 256},
        layers=[table, linear(1)],
        optimizer={"type": "sgd", "lr": 0.1},
        checkpoint={"keep": 1},
        mode="static",
    )
    folder = tmp_path / "run"
    try:
        training = peak_bytes("run", job, "--out", folder, "--set", on(4, "semi_auto"))
        resuming = peak_bytes("resume", folder, "--set", "train.steps=9")
        assert stored_tensors(folder / "model.safetensors")["embedding_1.weight"].shape == (ROWS, WIDTH)
    finally:
        for path in folder.rglob("*.safetensors"):  # pytest keeps its folders.
            path.unlink()
    # A rank's quarter is 125 MB, so the ranks are among what was measured.
    assert 125e6 < training < 350e6
    assert 125e6 < resuming < 350e6
    losses = column(folder, "loss")
    assert losses == sorted(set(losses), reverse=True)


@pytest.mark.slow
def test_a_nan_that_only_the_last_rank_holds_is_found(tmp_path):
    weight = np.zeros((3, 4), np.float32)
    weight[-1, -1] = np.nan
    save_file({"wide.weight": weight}, tmp_path / "first.safetensors")
    layers = [linear(4, name="wide", bias=False, shard=[[1, 1], [1, 2]]), linear(1, name="head")]
    network = {"layers": layers, "init_from": "first.safetensors", "reinitialize": ["head"]}
    message = refusal(write_job(tmp_path, network=network), on(2, "semi_auto"))
    assert "`wide.weight`" in message and "holds NaN" in " ".join(message.split())
