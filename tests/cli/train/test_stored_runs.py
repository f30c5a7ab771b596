"""Runs that an earlier release wrote open, predict and resume as they did under that release."""

import csv
import json
import shutil
from pathlib import Path

import pytest

from tests.jobs import log_of, sets, summary_of, trainer
from tests.trained_runs import printed

STORED = Path(__file__).parent / "stored_runs" / "format_1"
STOPPED = ["table", "gan", "sparse", "mid_epoch", "accumulated", "text", "pictures"]


@pytest.fixture
def stored(name, tmp_path):
    return shutil.copytree(STORED / name, tmp_path / "moved")


def cells(text, number=float):
    def parsed(cell):
        try:
            return number(cell)
        except ValueError:
            return cell

    return [list(map(parsed, row)) for row in csv.reader(text.splitlines())]


def assert_same_table(text, expected):
    assert cells(text) == cells(expected.read_text(), lambda cell: pytest.approx(float(cell), rel=1e-5))


def assert_same_log(folder, expected):
    lines = map(json.loads, expected.read_text().splitlines())
    assert log_of(folder) == [pytest.approx(line, rel=1e-4) for line in lines]


@pytest.mark.parametrize("name", STOPPED)
def test_a_stopped_run_is_shown(stored, name):
    assert f"{name} interrupted" in trainer("show", stored / "run")


@pytest.mark.parametrize("name", ["table", "sparse", "mid_epoch", "accumulated", "pictures"])
def test_a_run_predicts_as_it_did(stored, name):
    text, _ = printed("predict", stored / "run", stored / ("data" if name == "pictures" else "new.csv"))
    assert_same_table(text, stored / "predictions.csv")


@pytest.mark.parametrize("name", ["gan"])
def test_a_gan_samples_as_it_did(stored):
    text, _ = printed("sample", stored / "run", "--count", 8)
    assert_same_table(text, stored / "samples.csv")


@pytest.mark.parametrize("name", ["text"])
def test_a_text_model_samples_as_it_did(stored):
    text, _ = printed("sample", stored / "run", "--count", 30, "--prompt", "the ")
    assert text == (stored / "samples.txt").read_text()


@pytest.mark.parametrize("name", STOPPED)
def test_a_stopped_run_resumes_as_it_did(stored):
    trainer("resume", stored / "run")
    assert_same_log(stored / "run", stored / "continued.jsonl")


@pytest.mark.parametrize("name", STOPPED)
def test_a_run_is_still_the_same_once_this_release_has_written_to_its_folder(stored):
    """The first resume stops early, and the second reads what the first left."""
    folder = stored / "run"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("lockgrad_cli.train.trainer.Trainer.run_steps", interrupt)
        trainer("resume", folder, *sets("checkpoint.keep=2"), exit_code=130)
    assert summary_of(folder)["status"] == "interrupted"
    trainer("resume", folder)
    assert_same_log(folder, stored / "continued.jsonl")


def interrupt(training, count):
    raise KeyboardInterrupt


@pytest.mark.parametrize("name", ["finished"])
def test_a_finished_run_opens(stored):
    assert "pottery done: 6 steps" in trainer("show", stored / "run")
    assert "nothing to add" in trainer("resume", stored / "run")
    trainer("predict", stored / "run", stored / "data.csv", "--out", stored / "kinds.csv")
    _, *rows = (stored / "kinds.csv").read_text().splitlines()
    assert len(rows) == 30
    assert {row.split(",")[0] for row in rows} <= {"cup", "jug", "pot"}


@pytest.mark.parametrize("name", ["finished"])
@pytest.mark.parametrize("mode", ["graph", "static"])
def test_a_finished_run_goes_on_as_a_longer_one_would_have(stored, mode):
    output = trainer("resume", stored / "run", *sets("train.steps=16", f"mode={mode}"))
    assert "from step 6" in output
    assert_same_log(stored / "run", stored / "sixteen_steps.jsonl")


@pytest.mark.parametrize("system", ["linux", "windows"])
def test_a_run_from_either_system_predicts_and_resumes_on_this_one(tmp_path, system):
    stored = shutil.copytree(STORED.parent / "systems" / system, tmp_path / "moved")
    text, _ = printed("predict", stored / "run", stored / "data.csv")
    assert_same_table(text, stored / "predictions.csv")
    longer = ["resume", stored / "run", *sets("train.steps=8")]
    assert "name it with `--set data.path=PATH`" in trainer(*longer, exit_code=2)
    assert "from step 4" in trainer(*longer, *sets(f"data.path={stored / 'data.csv'}"))
    assert_same_log(stored / "run", stored / "continued.jsonl")
