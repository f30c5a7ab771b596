import time

import numpy as np
import pytest

from lockgrad_cli.train.observer import Chunk
from lockgrad_cli.train.trainer import Trainer
from tests.jobs import (
    MODES,
    assert_close_weights,
    assert_same_run,
    checkpoints_of,
    column,
    each_mode,
    linear,
    refusal,
    regression_rows,
    run,
    sets,
    steps_with,
    summary_of,
    trainer,
    training_of,
    weights_of,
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
        (f"train.epochs={2**53}", "train.epochs: a run may have at most"),
        ("scheduler={type: reduce_on_plateau, monitor: val_accuracy}", "gives `val_loss`, `val_rmse`"),
    ],
)
def test_impossible_settings_are_refused_by_name(tmp_path, override, words):
    assert words in refusal(write_job(tmp_path, data={"validation": 0.2}), override)


@pytest.mark.parametrize(
    ("overrides", "validated"),
    [
        (["train.epochs=2"], [3, 6]),
        (["train.steps=7"], [3, 6, 7]),
        (["train.steps=10", "train.validate_every=4"], [4, 8, 10]),
        (["train.steps=2", "train.validate_every=100"], [2]),
    ],
)
def test_validation_comes_when_it_is_due_and_after_the_last_step(tmp_path, overrides, validated):
    folder = run(write_job(tmp_path, data={"validation": 0.2}), *overrides)
    assert steps_with(folder, "val_loss") == validated
    assert steps_with(folder, "loss") == list(range(1, validated[-1] + 1))


def test_checkpoints_come_by_steps_and_at_the_end_and_the_last_few_are_kept(tmp_path):
    folder = run(write_job(tmp_path), "train.steps=11", "checkpoint={every_steps: 3, keep: 3}")
    assert list(checkpoints_of(folder)) == [6, 9, 11]


def test_checkpoints_come_by_time_too(tmp_path, monkeypatch):
    monkeypatch.setattr(time, "monotonic", time.perf_counter)  # On Windows, it ticks only every 16 ms.
    monkeypatch.setattr("lockgrad_cli.train.trainer.CHUNK_SECONDS", 0)
    job = write_job(tmp_path)
    assert list(checkpoints_of(run(job, "checkpoint.every_minutes=1e-12"))) == [4, 5, 6]
    assert list(checkpoints_of(run(job, out="default"))) == [6]


def test_the_size_of_the_chunks_changes_nothing(tmp_path, monkeypatch):
    scheduler = {"type": "reduce_on_plateau", "patience": 2, "factor": 0.5}
    job = write_job(
        tmp_path, data={"validation": 0.2}, scheduler=scheduler, train={"steps": 40, "validate_every": 17}
    )
    monkeypatch.setattr("lockgrad_cli.train.trainer.CHUNK_SECONDS", 0)
    singly = run(job, out="singly")
    monkeypatch.setattr("lockgrad_cli.train.trainer.CHUNK_SECONDS", 1000)
    assert_same_run(run(job), singly)


def test_quick_steps_run_in_few_calls(tmp_path, monkeypatch):
    counts, run_steps = [], Trainer.run_steps
    monkeypatch.setattr("lockgrad_cli.train.trainer.CHUNK_SECONDS", 1000)
    monkeypatch.setattr(
        Trainer, "run_steps", lambda self, count: counts.append(count) or run_steps(self, count)
    )
    run(write_job(tmp_path), "train.steps=300")
    assert counts == [1, 16, 256, 27]


def overfitting_job(folder):
    """Training moves the one weight up by 0.25 a step, and validation wants it at 1."""
    np.savez(folder / "held_out.npz", x=np.ones((2, 1)), y=np.ones(2))
    return write_job(
        folder,
        {"x": np.ones((2, 1)), "y": np.full(2, 100.0)},
        data={"validation": {"path": "held_out.npz"}},
        layers=[linear(1, bias=False, init="zeros")],
        loss="mae",
        optimizer={"type": "sgd", "lr": 0.25},
        train={"steps": 12},
    )


def test_early_stopping_ends_the_run_and_the_best_weights_are_kept_apart(tmp_path):
    folder = run(overfitting_job(tmp_path), "train.early_stopping.patience=3")
    summary = summary_of(folder)
    assert (summary["status"], summary["steps"], summary["best"]["step"]) == ("done", 7, 4)
    assert "stopped early" in summary["reason"]
    assert weights_of(folder, "best")["linear_1.weight"] == 1
    assert weights_of(folder)["linear_1.weight"] == 1.75
    trainer("predict", folder, tmp_path / "held_out.npz", "--out", tmp_path / "predicted.csv")
    assert np.loadtxt(tmp_path / "predicted.csv", skiprows=1).tolist() == [1, 1]


def test_a_run_that_stopped_early_goes_on_only_with_more_patience(tmp_path):
    folder = run(overfitting_job(tmp_path), "train.early_stopping.patience=3")
    assert "patience" in trainer("resume", folder, *sets("train.steps=50"), exit_code=2)
    assert summary_of(folder)["steps"] == 7
    trainer("resume", folder, *sets("train.early_stopping.patience=5"))
    assert summary_of(folder)["steps"] == 9


def test_a_plateau_in_a_validation_metric_lowers_the_rate(tmp_path):
    scheduler = "scheduler={type: reduce_on_plateau, monitor: val_loss, patience: 1, factor: 0.5}"
    assert column(run(overfitting_job(tmp_path), scheduler), "lr")[:9] == [0.25] * 6 + [0.125] * 2 + [0.0625]


def test_a_scheduler_can_advance_by_epochs(tmp_path):
    job = write_job(tmp_path, scheduler={"type": "exponential_decay", "gamma": 0.5, "interval": "epoch"})
    assert column(run(job, "train.steps=7"), "lr") == [0.01] * 3 + [0.005] * 3 + [0.0025]


def test_warm_restarts_give_the_full_rate_at_each_restart(tmp_path):
    job = write_job(tmp_path, scheduler={"type": "cosine_annealing_warm_restarts", "T_0": 1, "T_mult": 3})
    rates = column(run(job, "train.steps=122"), "lr")
    assert [n for n, rate in enumerate(rates) if rate == 0.01] == [0, 1, 4, 13, 40, 121]


def warming_up_into(scheduler):
    return {
        "type": "linear_warmup",
        "warmup_steps": 4,
        "start_lr": 0,
        "end_lr": 1,
        "learning_rate": scheduler,
    }


def test_a_scheduler_after_a_warm_up_starts_at_its_own_first_step(tmp_path):
    job = write_job(
        tmp_path,
        scheduler=warming_up_into({"type": "cosine_annealing_decay", "learning_rate": 1}),
        optimizer="adam",
    )
    assert column(run(job), "lr") == pytest.approx([0, 0.25, 0.5, 0.75, 1, 0.5])


def test_patience_counts_from_the_end_of_a_warm_up(tmp_path):
    plateau = {"type": "reduce_on_plateau", "learning_rate": 1, "patience": 2, "factor": 0.5}
    flat = {"x": np.zeros((4, 1))}
    job = write_job(
        tmp_path,
        flat,
        layers=[linear(1, bias=False)],
        loss="mean",
        scheduler=warming_up_into(plateau),
        optimizer="adam",
    )
    assert column(run(job, "train.steps=9"), "lr") == [0, 0.25, 0.5, 0.75, 1, 1, 1, 1, 0.5]


@each_mode
def test_a_loss_that_is_not_finite_fails_the_run_and_the_last_good_checkpoint_stays(tmp_path, mode):
    rows = regression_rows(56)
    rows["x"][50] = 1e30
    job = write_job(
        tmp_path, rows, data={"shuffle": False}, layers=[linear(1)], checkpoint={"every_steps": 4}
    )
    folder = tmp_path / "run"
    message = trainer("run", job, "--out", folder, *sets(f"mode={mode}", "train.steps=50"), exit_code=1)
    assert "`loss` is infinite at step 7" in message
    assert steps_with(folder, "loss") == [1, 2, 3, 4, 5, 6]
    assert (summary_of(folder)["status"], summary_of(folder)["steps"]) == ("failed", 6)
    assert list(checkpoints_of(folder)) == [4]
    assert_close_weights(folder, run(job, f"mode={mode}", "train.steps=4", out="good"), 0)


@pytest.mark.parametrize("validation", ["null", "0.2"])
def test_weights_that_are_not_finite_are_never_saved_though_the_loss_was(tmp_path, validation):
    scheduler = {"type": "piecewise_decay", "boundaries": [2], "values": [0.01, 1e300]}
    job = write_job(tmp_path, optimizer="sgd", scheduler=scheduler, checkpoint={"every_steps": 1})
    folder = tmp_path / "run"
    message = trainer("run", job, "--out", folder, *sets(f"data.validation={validation}"), exit_code=1)
    assert "at step 3" in message
    assert list(checkpoints_of(folder)) == [1, 2]
    assert all(np.isfinite(values).all() for values in weights_of(folder).values())
    assert summary_of(folder)["status"] == "failed"
