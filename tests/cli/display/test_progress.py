import itertools
import subprocess
import sys
from pathlib import Path

import numpy as np

from lockgrad_cli.display.progress import LiveProgress, PlainProgress, progress_observer
from lockgrad_cli.train.observer import Chunk


def chunk(first, last, loss=0.5):
    steps = np.arange(first, last + 1)
    return Chunk(steps, np.ones_like(steps), np.full(len(steps), 0.001), {"loss": np.full(len(steps), loss)})


def test_only_a_terminal_gets_the_live_bar(screen):
    screen(terminal=True)
    assert isinstance(progress_observer(), LiveProgress)
    screen(terminal=False)
    assert isinstance(progress_observer(), PlainProgress)


def test_plain_lines_give_loss_rate_speed_and_time_left(screen):
    output = screen(terminal=False)
    progress = PlainProgress(clock=itertools.count().__next__)
    progress.started("job", 100, 1200)
    progress.stepped(chunk(101, 200))
    assert output.lines == [
        "Resuming job: 1,200 steps, from step 100",
        "step 200/1,200  epoch 1  loss 0.5000  lr 0.001  100 steps/s  0:10 left",
    ]


def test_an_hour_of_plain_lines_is_a_short_log(screen):
    output = screen(terminal=False)
    progress = PlainProgress(clock=itertools.count().__next__)
    progress.started("job", 0, 3600)
    for step in range(1, 3601):
        progress.stepped(chunk(step, step))
    assert 120 < len(output.lines) < 140


def test_the_live_bar_fits_80_columns(screen):
    output = screen()
    progress = LiveProgress(clock=itertools.count().__next__)
    progress.compiling()
    progress.started("a long name " * 5, 0, 1_000_000)
    progress.validated(0, {"val_accuracy": 0.9})
    progress.stepped(chunk(1, 500_000))
    *_, bar, training, validation = output.lines
    progress.stopped()
    assert bar.endswith("━  50%    500,000/1,000,000")
    assert training == "loss 0.5000 · lr 0.001 · epoch 1 · 500,000 steps/s · 0:01 left"
    assert validation == "val_accuracy 90.00%"


def test_a_reader_that_went_away_stops_no_training(screen, monkeypatch):
    attempts = []

    def refuse(text):
        attempts.append(text)
        raise BrokenPipeError

    monkeypatch.setattr(screen(terminal=False), "write", refuse)
    progress = PlainProgress()
    progress.started("job", 0, 10)
    progress.stepped(chunk(1, 10))
    assert len(attempts) == 2


def test_a_piped_run_loads_no_drawing_library(tmp_path):
    script = """
import sys, pathlib
from lockgrad_cli.display.progress import progress_observer
from lockgrad_cli.display.runs import print_ending
from tests.cli.runs.samples import sample_run
progress_observer().started("job", 0, 1)
print_ending(sample_run(pathlib.Path(sys.argv[1])))
print(sorted({"rich", "plotext", "matplotlib"} & set(sys.modules)))
"""
    command = [sys.executable, "-c", script, tmp_path / "run"]
    root = Path(__file__).parents[3]
    assert subprocess.check_output(command, cwd=root, text=True).splitlines()[-1] == "[]"
