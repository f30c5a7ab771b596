import numpy as np
import pytest

from tests.jobs import assert_close_weights, column, each_mode, linear, run, write_job

WEIGHTS = [0.2, 1.0, 5.0]


def class_rows(count=23, seed=0):
    random = np.random.default_rng(seed)
    return {"x": random.integers(0, 6, count), "y": random.choice(3, count, p=[0.6, 0.3, 0.1])}


def weighted_job(folder, sparse=False, **keys):
    layers = [{"type": "embedding", "vocab": 6, "dim": 4, "sparse": sparse}, linear("auto")]
    np.savez(folder / "held.npz", **class_rows(17, seed=1))
    return write_job(
        folder,
        class_rows(),
        layers=layers,
        loss={"type": "cross_entropy", "weight": WEIGHTS, "label_smoothing": 0.1} | keys,
        optimizer={"type": "sgd", "lr": 0.5},
        data={"validation": {"path": "held.npz"}},
        dtype="float64",
    )


@each_mode
@pytest.mark.parametrize("sparse", [False, True])
def test_a_weighted_mean_is_exact_under_accumulation_and_across_validation_batches(tmp_path, mode, sparse):
    job = weighted_job(tmp_path, sparse)
    large = run(job, "data.batch_size=20", out="large")
    small = run(job, "data.batch_size=5", "train.accumulate=4", f"mode={mode}")
    for name in ("loss", "val_loss"):
        assert column(large, name)
        np.testing.assert_allclose(column(small, name), column(large, name), rtol=1e-10)
    assert_close_weights(small, large)
