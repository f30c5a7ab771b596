"""The rules of the migration. `train/test_stored_runs.py` holds whole runs of format 1 to their results."""

import dataclasses
import json
import shutil

import pytest

from lockgrad_cli.config import load_config, to_tree
from lockgrad_cli.config.dump import to_yaml
from lockgrad_cli.runs.folder import RunFolder
from lockgrad_cli.train.datasets import saved_encoding
from tests.jobs import column, refusal, run, sets, summary_of, trainer, training_of, write_job

COSINE = {"type": "cosine_annealing_decay"}
WARMUP = {"type": "linear_warmup", "warmup_steps": 1, "start_lr": 0, "end_lr": 0.01, "learning_rate": COSINE}


def format_1_run(job, **optimizer_keys):
    """A run whose config has every derived value as a key, as format 1 saved it."""
    folder = run(job)
    tree = to_tree(training_of(job).config)
    del tree["scheduler_defaults"]
    tree["optimizer"] |= optimizer_keys
    (folder / "config.yaml").write_text(to_yaml(tree))
    (folder / "summary.json").write_text(json.dumps(summary_of(folder) | {"format": 1}))
    checkpoints = RunFolder(folder).checkpoints
    last = checkpoints.latest(pytest.fail)
    del last.state["fixed"]  # Format 1 kept no config values in a checkpoint.
    checkpoints.save(last.step, last.tensors, last.state, keep=1)
    return folder


@pytest.mark.parametrize("train", [{"epochs": 2}, {"steps": 8}])
@pytest.mark.parametrize(
    "scheduler",
    [COSINE, WARMUP, WARMUP | {"interval": "epoch"}, COSINE | {"T_max": 50, "learning_rate": 0.5}],
)
def test_what_equals_the_derived_value_is_derived_and_the_rest_stays(tmp_path, scheduler, train):
    job = write_job(tmp_path, scheduler=scheduler, train=train, optimizer="sgd")
    assert load_config(format_1_run(job) / "config.yaml").scheduler == load_config(job).scheduler


def test_a_new_rate_takes_effect_in_the_folder_and_is_refused_for_a_copy(tmp_path):
    config = format_1_run(write_job(tmp_path, scheduler=COSINE)) / "config.yaml"
    assert column(run(config, "optimizer.lr=0.2"), "lr")[0] == 0.2
    copy = shutil.copy(config, tmp_path / "copy.yaml")
    assert "`scheduler.learning_rate`" in refusal(copy, "optimizer.lr=0.2")
    assert column(run(copy, "optimizer.lr=0.2", "scheduler.learning_rate=null", out="copy"), "lr")[0] == 0.2


def test_resume_stretches_the_schedule_and_keeps_the_split_and_the_batches_in_format_2(tmp_path):
    job = write_job(tmp_path, scheduler=COSINE, data={"validation": 0.2, "split": "random"})
    folder = format_1_run(job)
    path = folder / "config.yaml"
    path.write_text(path.read_text().replace("  split: random\n", ""))
    trainer("resume", folder, *sets("train.steps=12"))
    assert column(folder, "lr")[6:] == column(run(job, "train.steps=12", out="long"), "lr")[6:]
    config = load_config(path)
    assert (summary_of(folder)["format"], config.data.split, config.train.even_batches) == (
        2,
        "random",
        False,
    )


def test_no_decay_spares_what_it_spared(tmp_path):
    folder = format_1_run(write_job(tmp_path, optimizer="adamw"), no_decay=["bias", "*1.weight", "linear_2"])
    assert load_config(folder / "config.yaml").optimizer.no_decay == ("*1.weight",)


@pytest.mark.parametrize(("separator", "quotes"), [("\t", True), (",", None)])
def test_quotes_keep_csvs_rules_under_any_separator(tmp_path, separator, quotes):
    (tmp_path / "rows.txt").write_text("a,y\n1,2\n2,5\n4,3\n".replace(",", separator))
    job = write_job(tmp_path, data={"type": "table", "path": "rows.txt"})
    folder = RunFolder(format_1_run(job))
    encoding = folder.read_encoding()
    del encoding["dialect"]["quotes"]
    folder.encoding_path.write_text(json.dumps(encoding))
    assert load_config(folder.config_path).data.quotes is saved_encoding(folder).dialect.quotes is quotes


def test_a_row_of_totals_is_still_told_by_its_label(tmp_path):
    (tmp_path / "rows.csv").write_text("shop,a,y\nx,1,2\nx,2,5\nz,4,3\nTotal,1,1\n")
    folder = RunFolder(format_1_run(write_job(tmp_path, data={"type": "table", "path": "rows.csv"})))
    assert load_config(folder.config_path).data.totals is True


def test_a_config_beside_the_users_own_summary_is_read_as_it_stands(tmp_path):
    job = write_job(tmp_path, scheduler=COSINE | {"T_max": 6})
    (tmp_path / "summary.json").write_text("[]")
    expected = dataclasses.replace(load_config(job), name="config")
    assert load_config(job.rename(tmp_path / "config.yaml")) == expected
