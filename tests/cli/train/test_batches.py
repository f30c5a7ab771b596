import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lockgrad.core.random import permutation
from lockgrad.core.tensor import Tensor
from lockgrad_cli.train.batches import BatchSampler
from tests.jobs import (
    assert_close_weights,
    assert_same_run,
    column,
    each_mode,
    linear,
    refusal,
    regression_rows,
    run,
    training_of,
    write_gan,
    write_job,
)


def batches_of(order, steps, limit):
    batches = []
    while len(batches) < steps:
        batches += order.following(len(batches), min(limit, steps - len(batches))).tolist()
    return batches


@given(st.integers(1, 40), st.integers(1, 50), st.integers(1, 30), st.none() | st.integers(0, 9))
def test_each_epoch_is_its_own_shuffle_of_every_row_however_it_is_asked_for(count, width, limit, seed):
    rows = 3 * np.arange(count)
    order = BatchSampler(rows, width, seed)
    epochs = [rows if seed is None else rows[permutation(count, seed, epoch)] for epoch in range(3)]
    expected = [epoch[start : start + width].tolist() for epoch in epochs for start in range(0, count, width)]
    assert batches_of(order, 3 * order.steps_per_epoch, limit) == expected


def test_a_series_crosses_the_ends_of_epochs_if_no_batch_is_short():
    assert BatchSampler(np.arange(8), 4, 0).following(1, 100).shape == (100, 4)
    assert BatchSampler(np.arange(9), 4, 0).following(1, 100).shape == (1, 4)


def test_a_late_epoch_needs_none_of_those_before_it():
    rows = BatchSampler(np.arange(8), 8, 5).following(10**6, 1)
    assert rows.tolist() == [permutation(8, 5, 10**6).tolist()]


@each_mode
@pytest.mark.parametrize(("count", "sizes"), [(103, [32, 32, 32, 7]), (5, [5])])
def test_every_row_trains_and_a_short_batch_is_averaged_over_its_own_rows(tmp_path, mode, count, sizes):
    x = np.arange(count, dtype=np.float32)[:, None]
    job = write_job(
        tmp_path,
        {"x": x},
        data={"batch_size": 32},
        layers=[linear(1, bias=False, init="ones")],
        loss="mean",
        optimizer={"type": "sgd", "lr": 0},
        train={"epochs": 2},
    )
    folder = run(job, f"mode={mode}")
    sums = np.reshape(column(folder, "loss"), (2, -1)) @ sizes
    np.testing.assert_allclose(sums, x.sum(), rtol=1e-6)
    assert column(folder, "epoch") == [1] * len(sizes) + [2] * len(sizes)


def test_shuffling_follows_the_seed_and_can_be_turned_off(tmp_path):
    layers = [linear(1, bias=False, init="ones")]
    job = write_job(tmp_path, layers=layers, optimizer={"type": "sgd", "lr": 0})
    first, other = (column(run(job, f"seed={seed}", out=f"seed{seed}"), "loss") for seed in (0, 1))
    in_order = column(run(job, "data.shuffle=false"), "loss")
    assert first[:3] != first[3:]
    assert first != other
    assert in_order[:3] == in_order[3:]


@pytest.mark.parametrize("accumulate", [1, 2])
def test_prebatched_data_trains_as_the_same_rows_in_order(tmp_path, accumulate):
    rows = regression_rows(24)
    settings = ("dtype=float64", f"train.accumulate={accumulate}")
    plain = run(write_job(tmp_path, rows, data={"shuffle": False}), *settings, out="plain")
    batched = {name: array.reshape(3, 8, -1) for name, array in rows.items()}
    assert_close_weights(run(write_job(tmp_path, batched, data={"prebatched": True}), *settings), plain)


def test_a_field_may_have_the_name_of_a_counter(tmp_path):
    rows = {
        name: regression_rows(8, seed)["x"][None] for seed, name in enumerate(["x", "step", "rate", "self"])
    }
    layers = [linear(3), *({"type": "add", "with": name} for name in ("step", "rate"))]
    folder = run(write_job(tmp_path, rows, data={"prebatched": True, "target": "self"}, layers=layers))
    assert len(column(folder, "loss")) == 6


def test_mapped_floats_are_cast_to_the_jobs_precision(tmp_path):
    rows = regression_rows(23)
    job = write_job(tmp_path, rows)
    (tmp_path / "mapped").mkdir()
    for name, array in rows.items():
        np.save(tmp_path / "mapped" / name, array.astype(np.float64))
    assert column(run(job, f"data.path={tmp_path / 'mapped'}", out="wide"), "loss") == column(
        run(job), "loss"
    )


@given(st.integers(1, 60), st.integers(1, 20), st.integers(1, 9))
def test_even_steps_show_every_row_once_and_differ_by_one_row_at_most(count, width, limit):
    order = BatchSampler(np.arange(count), width, 3, even=True)
    batches = batches_of(order, 2 * order.steps_per_epoch, limit)
    expected = np.concatenate([permutation(count, 3, epoch) for epoch in range(2)])
    assert np.concatenate(batches).tolist() == expected.tolist()
    sizes = set(map(len, batches))
    assert sizes == {order.width, order.last_width}
    assert order.width - order.last_width <= 1
    assert order.last_width >= min(2, width, count)
    assert width == 2 or order.steps_per_epoch == -(-count // width)


NORMED = [linear(8), "batch_norm", "relu", linear(1)]


def batch_sizes(job, *overrides):
    """The rows in each batch of each step of an epoch."""
    training = training_of(job, *overrides)
    steps = batches_of(training.loader.sampler, training.steps_per_epoch, 1)
    return [
        [len(each.fields["x"]) for each in training.loader.batches({"rows": Tensor(rows)})] for rows in steps
    ]


@pytest.mark.parametrize(
    ("count", "overrides", "sizes"),
    [
        (17, [], [[6], [6], [5]]),
        (16, [], [[8], [8]]),
        (33, ["train.accumulate=2"], [[6, 5]] * 3),
        (25, ["train.accumulate=4"], [[7, 6, 6, 6]]),
        (5, ["data.batch_size=2"], [[3], [2]]),
        (17, ["train.even_batches=false"], [[8], [8], [1]]),
        (17, ["network.freeze=[batch_norm_1]"], [[8], [8], [1]]),
        (17, ["network.freeze=[batch_norm_1]", "train.even_batches=true"], [[6], [6], [5]]),
    ],
)
def test_a_batch_norm_that_trains_gets_even_batches(tmp_path, count, overrides, sizes):
    assert batch_sizes(write_job(tmp_path, regression_rows(count), layers=NORMED), *overrides) == sizes


def test_a_gan_with_batch_norm_gets_even_batches(tmp_path):
    job = write_gan(tmp_path, {"x": regression_rows(17)["x"]}, discriminator=NORMED)
    assert batch_sizes(job) == [[6], [6], [5]]


def test_batch_norm_with_one_row_over_trains_as_under_an_even_split(tmp_path):
    job = write_job(tmp_path, regression_rows(33), layers=NORMED)
    even = run(job, "data.batch_size=11", "train.even_batches=false", out="even")
    assert_same_run(run(job, "data.batch_size=16"), even)


@pytest.mark.slow
def test_even_batches_are_the_same_on_ranks_that_a_shard_splits_the_batch_over(tmp_path):
    layers = [linear(8, shard=[[2, 1], [1, 1]]), *NORMED[1:]]
    job = write_job(tmp_path, regression_rows(25), layers=layers, dtype="float64", optimizer="sgd")
    assert_close_weights(run(job, "parallel={strategy: semi_auto, devices: 2}", out="split"), run(job))


def test_batch_norm_of_one_row_is_refused(tmp_path):
    assert "`layer_norm`" in refusal(write_job(tmp_path, layers=NORMED), "data.batch_size=1")


def test_prebatched_data_cannot_be_made_even(tmp_path):
    batched = {name: array.reshape(3, 8, -1) for name, array in regression_rows(24).items()}
    job = write_job(tmp_path, batched, data={"prebatched": True})
    assert "prebatched" in refusal(job, "train.even_batches=true")
