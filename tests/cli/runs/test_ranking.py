import pytest

from lockgrad_cli.runs.ranking import Outcome, Score, beats, rank_key, table_columns
from tests.cli.runs.samples import sample_run

BEST = {"step": 40, "val_loss": 0.015, "val_accuracy": 0.9}


def test_a_run_that_validates_is_judged_by_its_best_weights(tmp_path):
    run = Outcome.of(sample_run(tmp_path / "run", best=BEST, baseline={"val_accuracy": 0.95}))
    assert (run.score(), run.score("val_accuracy")) == ((0.015, "val_loss"), (0.9, "val_accuracy"))
    assert run.final["val_accuracy"] == 0.99 and run.beats_baseline is False
    assert table_columns([run]) == ["val_loss", "val_accuracy", "baseline", "loss", "lr"]


def test_another_scores_the_mean_loss_of_its_last_tenth(tmp_path):
    run = Outcome.of(sample_run(tmp_path / "run", validates=False))
    mean = sum(1 / step for step in range(91, 101)) / 10
    assert run.score() == (pytest.approx(mean), "loss")
    assert (run.best_step, run.baseline, run.beats_baseline) == (None, None, None)


def test_of_several_training_losses_the_last_is_the_score(tmp_path):
    final = {"z_loss": 2.0, "a_loss": 3.0, "lr": 0.01, "val_a_loss": 1.0}
    assert Outcome.of(sample_run(tmp_path / "run", validates=False, final=final)).score() == (3.0, "a_loss")


def test_a_higher_accuracy_and_a_lower_error_are_better_unless_by_rounding():
    assert beats("val_accuracy", 0.6, 0.5) and not beats("val_accuracy", 0.4, 0.5)
    assert beats("rmse", 0.4, 0.5) and not beats("rmse", 0.5 - 1e-8, 0.5)
    assert rank_key("done", Score(0.9, "val_accuracy")) < rank_key("done", Score(0.8, "val_accuracy"))


def test_failed_runs_come_last_however_low_their_loss():
    ranked = [("done", 1.0), ("done", 2.0), ("interrupted", 0.5), ("failed", 0.1)]
    backwards = ranked[::-1]
    assert sorted(backwards, key=lambda run: rank_key(run[0], Score(run[1], "loss"))) == ranked
