import os
import random
import signal
import subprocess
import sys
import time

import pytest

from lockgrad_cli.system import HANGUP, shell_word
from lockgrad_cli.train import interrupts
from lockgrad_cli.train.interrupts import catching_interrupts
from lockgrad_cli.train.trainer import Trainer
from tests.jobs import assert_same_run, linear, regression_rows, run, summary_of, trainer, write_job


def test_a_signal_that_is_delivered_twice_counts_once():
    with catching_interrupts() as interrupt:
        signal.raise_signal(signal.SIGTERM)
        signal.raise_signal(signal.SIGTERM)
    assert interrupt.signal_number == signal.SIGTERM


def test_a_later_second_ctrl_c_stops_at_once(monkeypatch):
    monkeypatch.setattr(interrupts, "_ECHO_SECONDS", -1)
    with catching_interrupts():
        signal.raise_signal(signal.SIGINT)
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)


@pytest.mark.parametrize(("handler", "caught"), [(signal.SIG_DFL, HANGUP), (signal.SIG_IGN, None)])
def test_a_closed_terminal_stops_a_run_unless_it_is_under_nohup(handler, caught):
    before = signal.signal(HANGUP, handler)
    try:
        with catching_interrupts() as interrupt:
            signal.raise_signal(HANGUP)
    finally:
        signal.signal(HANGUP, before)
    assert interrupt.signal_number == caught


def wait_for_new_steps(process, log):
    """Until the log has grown twice: the first change may be its cut back to the checkpoint."""
    sizes = set()
    while len(sizes) < 4 and process.poll() is None:
        sizes.add(log.stat().st_size if log.exists() else 0)
        time.sleep(0.001)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="Windows sends no signal to one process")
def test_a_run_that_is_killed_at_many_random_moments_ends_as_the_unbroken_one(tmp_path):
    job = write_job(
        tmp_path,
        regression_rows(103),
        data={"validation": 0.2},
        layers=[linear(64), "batch_norm", "dropout", linear(64), "tanh", linear(1)],
        scheduler={"type": "reduce_on_plateau", "patience": 40, "factor": 0.9},
        train={"steps": 10**7, "validate_every": 5},
        checkpoint={"every_steps": 3, "keep": 1},
        mode="static",
    )
    folder, chance = tmp_path / "run", random.Random(0)
    command = [sys.executable, "-c", "from lockgrad_cli.commands import main; main()"]
    for turn, number in enumerate([signal.SIGKILL] * 16 + [signal.SIGTERM, signal.SIGKILL, signal.SIGINT]):
        arguments = ["resume", folder] if turn else ["run", job, "--out", folder]
        with subprocess.Popen(
            [*command, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
        ) as process:
            wait_for_new_steps(process, folder / "metrics.jsonl")
            time.sleep(chance.uniform(0, 0.03))
            os.kill(process.pid, number)
            assert process.stderr.read() == b""
        assert process.returncode == (-number if number == signal.SIGKILL else 128 + number)

    length = f"train.steps={len((folder / 'metrics.jsonl').read_text().splitlines()) + 20}"
    trainer("resume", folder, "--set", length)
    assert_same_run(folder, run(job, length, "checkpoint.every_steps=null", out="unbroken"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_compile_at_once_and_the_run_can_be_resumed(tmp_path, monkeypatch, number):
    def compile_for_ever(training):
        signal.raise_signal(number)
        pytest.fail("the compile went on")

    job, folder = write_job(tmp_path), tmp_path / "run"
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "prepare", compile_for_ever)
        output = trainer("run", job, "--out", folder, exit_code=128 + number)
    assert output == f"Interrupted. To go on: trainer resume {shell_word(folder)}\n"
    assert summary_of(folder)["status"] == "interrupted"
    trainer("resume", folder)
    assert_same_run(folder, run(job, out="unbroken"))


def test_ctrl_c_while_a_job_is_traced_leaves_no_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(Trainer, "check", lambda training: signal.raise_signal(signal.SIGINT))
    assert trainer("run", write_job(tmp_path), "--out", tmp_path / "run", exit_code=130) == "Interrupted.\n"
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("module", ["click", "numpy", "lockgrad_cli.train.trainer"])
def test_ctrl_c_during_the_imports_is_one_line(module):
    script = f"""
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(lambda event, given: event == "import" and given[0] == "{module}" and signal.raise_signal(2))
from lockgrad_cli.commands import main
main()
"""
    result = subprocess.run([sys.executable, "-c", script, "run", "job.yaml"], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (130, "", "Interrupted.\n")
