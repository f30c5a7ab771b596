import json

import pytest
from click.testing import CliRunner

from lockgrad_cli.commands import main
from lockgrad_cli.runs.folder import RunFolder
from lockgrad_cli.runs.summary import Summary
from tests.cli.runs.samples import sample_run


def show(*arguments):
    return CliRunner().invoke(main, ["show", *map(str, arguments)])


@pytest.mark.parametrize("options", [[], ["--follow"]])
def test_every_curve_is_plotted_above_the_facts(tmp_path, options):
    sample_run(tmp_path / "run", status="failed", reason="the loss became NaN")
    *plots, facts = show(tmp_path / "run", *options).stdout.split("\n\n")
    assert [plot.split()[0] for plot in plots] == ["loss", "val_accuracy", "lr"]
    assert "sample failed" in facts and "the loss became NaN" in facts


def test_a_run_that_has_just_begun(tmp_path):
    with RunFolder.create(tmp_path / "run", Summary(name="job", total_steps=9), ""):
        assert show(tmp_path / "run").stdout.startswith("● job running: 0 of 9 steps")
        assert json.loads(show(tmp_path / "run", "--json").stdout)["status"] == "running"


def test_a_folder_that_is_no_run_is_refused(tmp_path):
    result = show(tmp_path)
    assert result.exit_code == 2 and "is not a run folder" in result.stderr
