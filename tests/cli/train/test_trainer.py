import numpy as np
import pytest

from lockgrad_cli.train.observer import Chunk
from tests.jobs import (
    MODES,
    column,
    each_mode,
    linear,
    refusal,
    regression_rows,
    run,
    sets,
    trainer,
    training_of,
    write_job,
)

LAYERS = [linear(5), "tanh", {"type": "dropout", "p": 0.3}, linear(1)]


@each_mode
@pytest.mark.parametrize("scheduler", ["cosine_annealing_decay", "{type: reduce_on_plateau, patience: 1}"])
def test_the_grouping_of_steps_into_calls_changes_no_bit(tmp_path, mode, scheduler):
    job = write_job(tmp_path, layers=LAYERS, train={"steps": 14}, mode=mode)
    together, singly = (training_of(job, f"scheduler={scheduler}") for _ in range(2))
    chunk, steps = together.advance(14), Chunk.joined([singly.advance(1) for _ in range(14)])
    assert len(set(chunk.rates)) > 1
    np.testing.assert_equal(chunk.columns(), steps.columns())
    for name, tensor in together.state.tensors().items():
        assert tensor.array.tobytes() == singly.state.tensors()[name].array.tobytes(), name


def test_one_training_can_be_restarted_from_the_state_of_another(tmp_path):
    job = write_job(tmp_path, layers=LAYERS)
    leader, follower = training_of(job, "mode=eager"), training_of(job)
    leader.advance(2)
    follower.advance(2)
    for tensor in follower.state.tensors().values():
        tensor.assign(np.ones(tensor.shape))
    for name, tensor in leader.state.tensors().items():
        follower.state.tensors()[name].assign(tensor)
    np.testing.assert_equal(follower.advance(3).losses, leader.advance(3).losses)


def test_nothing_is_compiled_once_training_has_begun_though_the_rate_changes(tmp_path):
    job = write_job(tmp_path, data={"validation": 0.2}, scheduler="cosine_annealing_decay", mode="static")
    training = training_of(job)
    training.prepare()
    training.step.function = training.validator.step.function = None  # Nothing can be traced now.
    assert len(set(training.advance(6).rates)) == 6
    assert np.isfinite(training.validate()["val_loss"])


@each_mode
def test_each_step_uses_the_rate_that_it_logs(tmp_path, mode):
    job = write_job(
        tmp_path,
        {"x": np.ones((4, 1), np.float32)},
        layers=[linear(1, bias=False, init="zeros")],
        loss="mean",
        optimizer={"type": "sgd", "lr": 1},
        scheduler={"type": "exponential_decay", "gamma": 0.5},
    )
    assert column(run(job, f"mode={mode}"), "loss") == [0, -1, -1.5, -1.75, -1.875, -1.9375]


def test_dropout_draws_a_new_mask_at_each_step_and_the_same_in_every_mode(tmp_path):
    layers = [linear(50, bias=False, init="ones"), "dropout"]
    rows = {"x": np.ones((8, 1), np.float32)}
    job = write_job(tmp_path, rows, layers=layers, loss="sum", optimizer={"type": "sgd", "lr": 0})
    eager, graph, static = (column(run(job, f"mode={mode}", out=mode), "loss") for mode in MODES)
    assert eager == graph == static
    assert len(set(eager)) > 3


@each_mode
@pytest.mark.parametrize(
    ("user", "label", "named"),
    [(-1, 0, ("user", -1)), (5, 0, ("user", 5)), (0, 3, ("y", 3)), (0, -1, ("y", -1))],
)
def test_an_id_or_a_label_out_of_range_is_named_with_its_field(tmp_path, mode, user, label, named):
    rows = {"user": np.array([1, 2, user, 4]), "y": np.array([0, 1, label, 2])}
    layers = [{"type": "embedding", "input": "user", "vocab": 5, "dim": 3, "sparse": True}]
    job = write_job(tmp_path, rows, layers=layers, loss="cross_entropy")
    message = trainer("run", job, "--out", tmp_path / "run", *sets(f"mode={mode}"), exit_code=2)
    assert "`{}` holds the value {}".format(*named) in message


def test_a_bad_id_in_prebatched_data_is_named_with_its_field(tmp_path):
    layers = [{"type": "embedding", "input": "user", "vocab": 5, "dim": 3}]
    job = write_job(
        tmp_path, {"user": np.array([[1, 2], [7, 0]])}, data={"prebatched": True}, layers=layers, loss="mean"
    )
    assert "`user` holds the value 7" in trainer("run", job, "--out", tmp_path / "run", exit_code=2)


def test_a_seed_of_any_size_works(tmp_path):
    job = write_job(tmp_path, layers=LAYERS)
    losses = {
        tuple(column(run(job, f"seed={seed}", out=str(seed)), "loss")) for seed in (0, 2**32, 2**63 - 1)
    }
    assert len(losses) == 3


def test_float64_is_kept_throughout(tmp_path):
    training = training_of(write_job(tmp_path, regression_rows(8), layers=LAYERS), "dtype=float64")
    assert training.advance(1).losses["loss"].dtype == np.float64
    assert {tensor.dtype.name for tensor in training.state.tensors().values()} == {"float64", "int64"}


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("train.accumulate=100000", "train.accumulate: makes 100,000 passes"),
        (f"train.epochs={2**53}", "train.epochs: a run may have at most"),
        ("scheduler={type: reduce_on_plateau, monitor: val_accuracy}", "gives val_loss and val_rmse"),
    ],
)
def test_impossible_settings_are_refused_by_name(tmp_path, override, words):
    assert words in refusal(write_job(tmp_path, data={"validation": 0.2}), override)
