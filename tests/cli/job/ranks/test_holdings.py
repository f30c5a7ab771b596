import os

import numpy as np
import pytest

from lockgrad_cli.runs import stored_tensors
from tests.jobs import column, linear, write_job
from tests.ranks import TRAINER, on, started

ROWS, WIDTH = 1_000_000, 125


def peak_bytes(*arguments):
    """Runs the command. Returns the most memory that it, or any process under it, ever had."""
    with started(*TRAINER, *arguments) as process:
        errors = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, errors
    return usage.ru_maxrss * 1024


@pytest.mark.slow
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
