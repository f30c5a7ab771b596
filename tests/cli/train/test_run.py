import errno
import os
import shutil
import signal

import numpy as np
import pytest

from lockgrad_cli.runs.folder import RunFolder
from lockgrad_cli.train.trainer import Trainer
from tests.jobs import (
    assert_close_weights,
    assert_same_run,
    checkpoints_of,
    column,
    linear,
    regression_rows,
    run,
    sets,
    steps_with,
    summary_of,
    trainer,
    write_gan,
    write_job,
)

COSINE = {"type": "cosine_annealing_decay", "T_max": 14}
PLATEAU = {"type": "reduce_on_plateau", "patience": 1, "factor": 0.5}


def restless_job(folder, scheduler=COSINE):
    """Shuffling, a short batch, dropout, batch norm, a scheduler and validation, in epochs of 3 steps."""
    return write_job(
        folder,
        data={"validation": 0.2},
        layers=[linear(5), "batch_norm", "dropout", linear(1)],
        optimizer={"type": "adam", "lr": 0.3},
        scheduler=scheduler,
        train={"steps": 14},
        checkpoint={"every_steps": 4},
    )


def resume(folder, *overrides, exit_code=0):
    return trainer("resume", folder, *sets(*overrides), exit_code=exit_code)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def after_step(patch, step, action):
    run_steps = Trainer.run_steps

    def run_then_act(training, count):
        chunk = run_steps(training, count)
        if chunk.steps[-1] == step:
            action()
        return chunk

    patch.setattr("lockgrad_cli.train.trainer.CHUNK_SECONDS", 0)
    patch.setattr(Trainer, "run_steps", run_then_act)


@pytest.mark.parametrize(("mode", "number"), [("eager", signal.SIGINT), ("static", signal.SIGTERM)])
def test_a_signal_in_mid_epoch_saves_a_checkpoint_that_gives_the_unbroken_run(tmp_path, mode, number):
    job, handler = restless_job(tmp_path), signal.getsignal(number)
    with pytest.MonkeyPatch.context() as patch:
        after_step(patch, 5, lambda: signal.raise_signal(number))
        folder = run(job, f"mode={mode}", exit_code=128 + number)
    assert signal.getsignal(number) == handler
    assert (summary_of(folder)["status"], max(checkpoints_of(folder))) == ("interrupted", 5)
    resume(folder)
    assert_same_run(folder, run(job, f"mode={mode}", out="unbroken"))


@pytest.mark.parametrize("first", [5, pytest.param(6, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "scheduler",
    [
        COSINE,
        PLATEAU,
        PLATEAU | {"interval": "epoch", "patience": 0},
        PLATEAU | {"monitor": "val_loss", "patience": 0},
    ],
)
def test_a_lengthened_run_is_the_run_that_was_long_from_the_start(tmp_path, scheduler, first):
    job = restless_job(tmp_path, scheduler)
    folder = run(job, f"train.steps={first}")
    resume(folder, "train.epochs=7")
    assert_same_run(folder, run(job, "train.epochs=7", out="unbroken"))
    assert len(set(column(folder, "lr"))) > 1


def test_a_gan_resumes(tmp_path):
    job = write_gan(tmp_path, keys={"discriminator_steps": 2})
    folder = run(job, "train.steps=2")
    resume(folder, "train.steps=6")
    assert_same_run(folder, run(job, out="unbroken"))


def test_a_parameter_that_no_step_has_used_is_saved_and_resumed(tmp_path):
    switch = {
        "type": "switch",
        "cases": [{"when": "sum(y) > 1e9", "layers": [linear(1)]}],
        "default": [linear(1)],
    }
    job = write_job(tmp_path, layers=[switch], optimizer="lamb")
    folder = run(job, "train.steps=2")
    resume(folder, "train.steps=6")
    assert_same_run(folder, run(job, out="unbroken"))


def test_a_schedule_keeps_a_length_that_was_written(tmp_path):
    scheduler = {"type": "polynomial_decay", "end_lr": 0, "decay_steps": 4}
    folder = run(write_job(tmp_path, scheduler=scheduler), "train.steps=4")
    assert "--set scheduler.decay_steps=null" in resume(folder, "train.steps=6")
    assert column(folder, "lr") == pytest.approx([0.01, 0.0075, 0.005, 0.0025, 0, 0])
    assert "keeps its length" not in resume(folder, "train.steps=8", "scheduler.decay_steps=null")
    assert column(folder, "lr")[6:] == pytest.approx([0.0025, 0.00125])


@pytest.mark.parametrize(
    "scheduler",
    [
        "cosine_annealing_decay",
        {"type": "cosine_annealing_decay", "interval": "epoch"},
        "polynomial_decay",
        {"type": "one_cycle_lr", "max_learning_rate": 0.1},
        {"type": "linear_warmup", "warmup_steps": 2, "start_lr": 0, "end_lr": 0.01, "lr": "polynomial_decay"},
    ],
)
def test_a_derived_length_follows_the_run_each_time_that_it_is_lengthened(tmp_path, scheduler):
    job = write_job(tmp_path, scheduler=scheduler, optimizer="adam", train={"epochs": 2})
    folder = run(job)
    for epochs in (3, 5):
        done = summary_of(folder)["steps"]
        assert "keeps its length" not in resume(folder, f"train.epochs={epochs}")
        unbroken = run(job, f"train.epochs={epochs}", out=f"unbroken{epochs}")
        assert column(folder, "lr")[done:] == column(unbroken, "lr")[done:]


@pytest.mark.parametrize(
    "scheduler", [None, {"type": "step_decay", "step_size": 100}, PLATEAU | {"patience": 100}]
)
def test_a_new_rate_takes_effect_under_a_scheduler_that_started_from_the_old_one(tmp_path, scheduler):
    folder = run(write_job(tmp_path, scheduler=scheduler), "train.steps=2")
    resume(folder, "train.steps=3", "optimizer.lr=0.002")
    resume(folder, "train.steps=4")
    assert column(folder, "lr") == [0.01, 0.01, 0.002, 0.002]


def test_a_new_rate_that_a_scheduler_overrules_is_refused(tmp_path):
    folder = run(write_job(tmp_path, scheduler=COSINE | {"learning_rate": 0.5}, optimizer="adam"))
    assert "has no effect" in resume(folder, "train.steps=7", "optimizer.lr=0.002", exit_code=2)


def test_the_mode_the_layout_and_the_place_of_the_data_may_change(tmp_path):
    job = restless_job(tmp_path)
    unbroken, folder = run(job, out="unbroken"), run(job, "train.steps=5")
    (tmp_path / "data.npz").rename(tmp_path / "moved.npz")
    moved, shard = f"data.path={tmp_path / 'moved.npz'}", "network.layers.0.shard=[[2, 1], [1, 1]]"
    resume(folder, "train.steps=14", "mode=eager", "threads=1", moved, shard)
    assert_same_run(folder, unbroken)


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("seed=1", "seed: cannot change from 0"),
        ("loss=huber", 'loss.type: cannot change from "mse"'),
        ("optimizer=sgd", 'optimizer.type: cannot change from "adam"'),
        ("network.layers.0.out=6", "network.layers.0.out: cannot change from 5"),
        ("network.layers.1=relu", "network.layers.1.type: cannot change"),
        ("network.freeze=[linear_1]", "network.freeze"),
        ("dtype=float64", "dtype: cannot change"),
        ("data.batch_size=4", "data.batch_size: cannot change from 8"),
        ("data.shuffle=false", "data.shuffle: cannot change from true"),
        ("train.accumulate=2", "train.accumulate: cannot change"),
        ("optimizer.amsgrad=true", "which its checkpoint does not hold"),
        ("data.validation=0.5", "data.validation: cannot change"),
        ("data.target=x", "data.target: cannot change"),
        ("train.steps=5", "train.steps: ends at step 5, and the run is at step 6"),
    ],
)
def test_other_changes_are_refused_by_name_and_leave_the_folder_as_it_was(tmp_path, override, words):
    folder = run(write_job(tmp_path))
    before = contents(folder)
    assert words in resume(folder, "train.steps=9", override, exit_code=2)
    assert contents(folder) == before


def test_one_of_a_gans_optimizers_may_change_its_rate_but_not_its_type(tmp_path):
    folder = run(write_gan(tmp_path))
    resume(folder, "train.steps=7", "network.discriminator.optimizer={type: adam, lr: 0.1}")
    message = resume(folder, "train.steps=8", "network.discriminator.optimizer=sgd", exit_code=2)
    assert "network.discriminator.optimizer.type" in message


def test_where_an_optimizers_state_started_cannot_change(tmp_path):
    folder = run(write_job(tmp_path, optimizer="adagrad"))
    assert "cannot change" in resume(folder, "optimizer.initial_accumulator_value=1", exit_code=2)


def test_changed_data_is_refused(tmp_path):
    folder = run(write_job(tmp_path))
    rows = regression_rows(23)
    rows["x"][11, 1] += 1e-3
    np.savez(tmp_path / "data.npz", **rows)
    assert "its data has changed" in resume(folder, "train.steps=9", exit_code=2)


@pytest.mark.parametrize("checkpoints", ["kept", "deleted"])
def test_a_finished_run_with_nothing_to_add_is_left_as_it_is(tmp_path, checkpoints):
    folder = run(restless_job(tmp_path), "train.steps=5")
    if checkpoints == "deleted":
        shutil.rmtree(folder / "checkpoints")
    before = contents(folder)
    assert "nothing to add" in resume(folder)
    assert contents(folder) == before


def test_a_second_process_on_one_folder_is_refused(tmp_path):
    job = write_job(tmp_path)
    folder = run(job)
    with RunFolder.open(folder).lock():
        assert "in use" in resume(folder, "train.steps=9", exit_code=2)
        assert "in use" in trainer("run", job, "--out", folder, exit_code=2)


@pytest.mark.parametrize("damaged", [1, 3])
def test_damaged_checkpoints_get_a_warning_and_the_run_goes_on_from_before_them(tmp_path, damaged):
    job = restless_job(tmp_path)
    folder = run(job)
    for path in list(checkpoints_of(folder).values())[-damaged:]:
        path.write_bytes(path.read_bytes()[:-1] + b"?")
    assert resume(folder).count("is damaged") == damaged
    assert_same_run(folder, run(job, out="unbroken"))


@pytest.mark.parametrize("step", [4, 8])
def test_all_that_came_after_the_checkpoint_is_taken_back_with_its_best_weights(tmp_path, step):
    job = restless_job(tmp_path)
    folder = run(job, "train.steps=40", "checkpoint.keep=100")
    assert summary_of(folder)["best"]["step"] > step
    for later in [path for saved, path in checkpoints_of(folder).items() if saved > step]:
        later.unlink()
    resume(folder, f"train.steps={step}")
    assert_same_run(folder, run(job, f"train.steps={step}", out="short"))


def test_a_run_with_no_checkpoint_starts_again_from_its_initial_weights(tmp_path):
    job = write_job(tmp_path)
    start = f"network.init_from={run(job, 'seed=3', out='earlier')}"
    folder = run(job, start, "train.steps=4")
    shutil.rmtree(folder / "checkpoints")
    assert "starts again" in resume(folder, "train.steps=6")
    assert_same_run(folder, run(job, start, out="unbroken"))


def test_a_full_disk_fails_the_run_and_the_checkpoint_before_it_resumes(tmp_path):
    def no_space(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    job, folder = restless_job(tmp_path), tmp_path / "run"
    with pytest.MonkeyPatch.context() as patch:
        after_step(patch, 7, lambda: patch.setattr(os, "fsync", no_space))
        output = trainer("run", job, "--out", folder, exit_code=1)
    assert "No space left" in output
    assert summary_of(folder)["status"] == "failed"
    assert "trainer resume" in output
    assert list(checkpoints_of(folder)) == [4]
    resume(folder)
    assert_same_run(folder, run(job, out="unbroken"))


def test_a_run_that_diverged_goes_on_from_its_last_good_checkpoint_at_a_lower_rate(tmp_path):
    scheduler = {"type": "piecewise_decay", "boundaries": [4], "values": [0.01, 1e300]}
    job = write_job(tmp_path, optimizer={"type": "sgd", "lr": 0.01}, checkpoint={"every_steps": 4})
    folder = run(job, f"scheduler={scheduler}", exit_code=1)
    resume(folder, "scheduler=null")
    assert steps_with(folder, "loss") == [1, 2, 3, 4, 5, 6]
    assert summary_of(folder)["reason"] is None
    assert_close_weights(folder, run(job, out="steady"), 0)


def test_a_python_model_resumes_from_the_folders_own_copy_after_a_move(tmp_path):
    (tmp_path / "model.py").write_text(
        "import numpy as np\n"
        "from lockgrad import nn\n"
        "class Net(nn.Module):\n"
        "    def __init__(self):\n"
        "        self.scores, self.mask = nn.Linear(3, 2), nn.Buffer(np.float32([0, -np.inf]))\n"
        "    def forward(self, x):\n"
        "        return (self.scores(x) + self.mask).max(-1)\n"
    )
    job = write_job(tmp_path, network={"type": "python", "factory": "model.py:Net"})
    unbroken, folder = run(job, out="unbroken"), run(job, "train.steps=2")
    (tmp_path / "model.py").unlink()
    for steps in (4, 6):
        folder = folder.rename(tmp_path / f"moved{steps}")
        resume(folder, f"train.steps={steps}")
    assert_same_run(folder, unbroken)


@pytest.mark.parametrize("override", ["optimizer.lr=0.1", "scheduler=cosine_annealing_decay", "mode=eager"])
def test_a_change_to_a_run_with_nothing_to_add_is_refused(tmp_path, override):
    folder = run(write_job(tmp_path))
    before = contents(folder)
    assert "raise `train.steps`" in resume(folder, override, exit_code=2)
    assert contents(folder) == before


def test_a_finished_run_takes_a_new_name_and_the_new_place_of_its_data(tmp_path):
    folder = run(write_job(tmp_path))
    moved = (tmp_path / "data.npz").rename(tmp_path / "moved.npz")
    resume(folder, "name=other", f"data.path={moved}")
    assert summary_of(folder)["name"] == "other"
    assert "nothing to add" in resume(folder)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("type: tanh", "type: relu", 'cannot change from "tanh"'),
        ("seed: 0", "seed: 1", "cannot change from 0"),
    ],
)
def test_an_edit_of_the_runs_config_is_refused_as_an_override_is(tmp_path, old, new, words):
    folder = run(write_job(tmp_path, data={"validation": 0.2}))
    config = folder / "config.yaml"
    config.write_text(config.read_text().replace(old, new))
    before = contents(folder)
    assert words in resume(folder, "train.steps=9", exit_code=2)
    assert contents(folder) == before
