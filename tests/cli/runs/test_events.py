import sys

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from lockgrad_cli.runs.events import EventWriter
from lockgrad_cli.runs.metrics import format_lines
from tests.jobs import checkpoints_of, log_of, refusal, run, sets, trainer, write_job


def curves(reader):
    reader.Reload()
    return {
        tag: [(each.step, each.value) for each in reader.Scalars(tag)] for tag in reader.Tags()["scalars"]
    }


def logged(folder):
    lines = log_of(folder)
    names = {name for line in lines for name in line} - {"step", "epoch"}
    return {
        name: [(line["step"], np.float32(line[name])) for line in lines if name in line] for name in names
    }


@pytest.mark.parametrize("at_first", ["true", "false"])
def test_tensorboard_reads_the_log_and_no_step_that_a_resume_undid(tmp_path, at_first):
    job = write_job(tmp_path, data={"validation": 0.3})
    folder = run(job, f"log.tensorboard={at_first}", "checkpoint.every_steps=3", "train.steps=7")
    expected = logged(folder) if at_first == "true" else {}
    assert curves(EventAccumulator(str(folder))) == expected and "val_rmse" in logged(folder)
    for step in (6, 7):
        checkpoints_of(folder)[step].unlink()
    trainer("resume", folder, *sets("log.tensorboard=true", "train.steps=5", "optimizer.learning_rate=0.5"))
    assert curves(EventAccumulator(str(folder))) == logged(folder)
    assert len(logged(folder)["loss"]) == 5


def test_a_long_run_has_ever_fewer_of_its_steps_and_all_its_validations(tmp_path):
    steps, log = np.array([9999, 10_000, 10_001, 10_010, 100_010, 100_100]), tmp_path / "metrics.jsonl"
    parts = {"step": steps, "loss": steps / 4}, {"step": 100_101, "val_loss": 0.5}
    for before, after in (((), parts), (parts, ())):
        log.write_bytes(b"".join(map(format_lines, before)))
        writer = EventWriter(log)
        for part in after:
            writer.write(part)
        kept = [(step, step / 4) for step in (9999, 10_000, 10_010, 100_100)]
        assert curves(EventAccumulator(str(tmp_path))) == {"loss": kept, "val_loss": [(100_101, 0.5)]}
        writer.close()


def test_without_the_extra_no_run_starts(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboardX", None)
    assert ".[tensorboard]" in refusal(write_job(tmp_path), "log.tensorboard=true")
