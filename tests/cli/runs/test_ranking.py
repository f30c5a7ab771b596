import pytest

from lockgrad_cli.runs.ranking import Score, rank_key, score
from tests.cli.runs.samples import sample_run


def test_a_run_that_validates_scores_its_final_val_loss(tmp_path):
    folder = sample_run(tmp_path / "run")
    assert score(folder, folder.read_summary()) == (0.02, "val_loss")


def test_another_scores_the_mean_loss_of_its_last_tenth(tmp_path):
    folder = sample_run(tmp_path / "run", validates=False)
    mean = sum(1 / step for step in range(91, 101)) / 10
    assert score(folder, folder.read_summary()) == (pytest.approx(mean), "loss")


def test_failed_runs_come_last_however_low_their_loss():
    ranked = [("done", 1.0), ("done", 2.0), ("interrupted", 0.5), ("failed", 0.1)]
    backwards = ranked[::-1]
    assert sorted(backwards, key=lambda run: rank_key(run[0], Score(run[1], "loss"))) == ranked
