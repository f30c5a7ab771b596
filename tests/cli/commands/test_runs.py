import json
import os

import pytest
from click.testing import CliRunner

from lockgrad_cli.commands import main
from tests.cli.runs.samples import sample_run


@pytest.fixture
def runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sample_run(
        tmp_path / "runs" / "new", status="running", total_steps=500, started="2030-01-02T00:00:00+00:00"
    )
    sample_run(tmp_path / "runs" / "old", started="2030-01-01T00:00:00+00:00")
    return tmp_path / "runs"


def test_runs_are_listed_with_the_newest_last(runs):
    headings, _, old, new = map(str.split, CliRunner().invoke(main, ["runs"]).stdout.splitlines())
    assert headings == ["run", "status", "steps", "val_loss", "val_accuracy", "loss", "time", "started"]
    assert old[:6] == [f"runs{os.sep}old", "done", "100", "0.02000", "99.00%", "0.01048"]
    assert new[:3] == [f"runs{os.sep}new", "killed", "100/500"]


def test_a_damaged_run_is_a_warning_beside_the_json(runs):
    (runs / "old" / "summary.json").write_text("{")
    result = CliRunner().invoke(main, ["runs", "--json"])
    assert [(run["run"], run["status"]) for run in json.loads(result.stdout)] == [
        (f"runs{os.sep}new", "killed")
    ]
    assert f"runs{os.sep}old{os.sep}summary.json is damaged" in result.stderr


def test_no_runs_is_no_error_but_a_missing_folder_is(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "There are no runs" in CliRunner().invoke(main, ["runs"]).stdout
    assert CliRunner().invoke(main, ["runs", "elsewhere"]).exit_code == 2
