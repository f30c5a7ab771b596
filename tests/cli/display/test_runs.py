import dataclasses

import pytest

from lockgrad_cli.display import runs
from lockgrad_cli.display.runs import print_ending
from lockgrad_cli.runs.folder import RunFolder
from lockgrad_cli.runs.summary import Summary
from tests.cli.runs.samples import log_steps, sample_run


def test_the_ending_has_the_curve_the_metrics_and_the_folder(screen, tmp_path):
    output = screen()
    print_ending(sample_run(tmp_path / "run", best={"step": 40, "val_loss": 0.015}, compile_seconds=0.25))
    assert output.lines[0] == "loss (log scale)  ⠒⠒ loss  ⠒⠒ val_loss"
    assert output.lines[-5:] == [
        "✓ sample done: 100 steps",
        "  best      val_loss 0.01500  at step 40",
        "  final     loss 0.01048 · val_loss 0.02000 · val_accuracy 99.00% · lr 0.01",
        "  time      2.00 s · 50.0 steps/s · compiled in 0.25 s",
        f"  folder    {tmp_path / 'run'}",
    ]


@pytest.mark.parametrize(
    ("accuracy", "headline"),
    [
        (0.96, "✓ sample done: 100 steps"),
        (0.955, "! sample done: 100 steps, and no better than the baseline"),
    ],
)
def test_the_best_weights_stand_beside_their_baseline(screen, tmp_path, accuracy, headline):
    output = screen()
    best = {"step": 100, "val_loss": 0.02, "val_accuracy": accuracy}
    print_ending(sample_run(tmp_path / "run", best=best, baseline={"val_accuracy": 0.955}))
    assert output.lines[-6:-2] == [
        headline,
        f"  best      val_loss 0.02000 · val_accuracy {accuracy:.2%}  at step 100",
        "  baseline  val_accuracy 95.50%  by always predicting the commonest class",
        "  final     loss 0.01048 · lr 0.01",
    ]


@pytest.mark.parametrize(("share", "has_hint"), [(0.955, True), (0.55, False)])
def test_an_accuracy_that_a_rare_class_pins_points_to_the_auc(screen, tmp_path, share, has_hint):
    output = screen()
    best = {"step": 100, "val_loss": 0.02, "val_accuracy": share, "val_auc": 0.8}
    print_ending(sample_run(tmp_path / "run", best=best, baseline={"val_accuracy": share}))
    assert any("see val_auc" in line for line in output.lines) == has_hint


def test_an_interrupted_run_says_how_to_go_on(screen, tmp_path):
    output = screen(terminal=False, encoding="ascii")
    print_ending(sample_run(tmp_path / "my run", status="interrupted", total_steps=500))
    assert "# sample interrupted: 100 of 500 steps" in output.raw_text
    assert output.lines[-1] == f'  go on     trainer resume "{tmp_path.as_posix()}/my run"'


def test_following_draws_a_run_until_it_ends(screen, tmp_path, monkeypatch):
    output = screen()
    summary = Summary(name="live", total_steps=20)
    with RunFolder.create(tmp_path / "run", summary, "") as folder, folder.metrics_writer() as writer:

        def finish(seconds):
            log_steps(writer, 11, 20)
            folder.write_summary(dataclasses.replace(summary, status="done", steps=20))

        log_steps(writer, 1, 10)
        monkeypatch.setattr(runs.time, "sleep", finish)
        runs.follow_run(RunFolder.open(folder.path))
    assert "● live running: 10 of 20 steps" in output.lines
    assert output.lines[-2] == "✓ live done: 20 steps"
