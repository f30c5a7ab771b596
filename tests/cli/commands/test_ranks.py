"""`trainer run` and `resume` as the ranks of a job that the user's launcher has started."""

import os
import signal

import pytest

from lockgrad_cli.distributed.process_group import SHARED_MEMORY_ONLY, local_launcher
from tests.jobs import checkpoints_of, run, summary_of, write_job
from tests.ranks import (
    TRAINER,
    assert_close_runs,
    descendants,
    on,
    ranks_under,
    started,
    state_of,
    wait_for_steps,
    wait_until,
    write_endless_job,
    write_uneven_job,
)
from tests.systems import needs_ranks

pytestmark = [pytest.mark.slow, needs_ranks]


def launched(count, *arguments):
    """This launcher and this transport open no port. `test_hosts.py` uses `mpiexec` itself."""
    command = [local_launcher(), "-n", count, *TRAINER, *arguments]
    # The launcher passes on nothing after a byte that is not ASCII.
    return started(*command, env=os.environ | SHARED_MEMORY_ONLY | {"PYTHONIOENCODING": "ascii"})


def ended(count, *arguments, exit_code=0):
    with launched(count, *arguments) as process:
        output, errors = process.communicate()
    assert process.returncode == exit_code, errors
    return output, errors


def test_the_ranks_run_and_resume_one_job_and_one_of_them_prints(tmp_path):
    job, folder = write_uneven_job(tmp_path), tmp_path / "run"
    output, errors = ended(3, "run", job, "--out", folder, "--set", on(3), "--set=train.steps=3")
    assert (len(set(output.splitlines())), errors) == (len(output.splitlines()), "")
    assert str(folder) in output
    ended(2, "resume", folder, "--set=parallel.devices=2", "--set=train.steps=6")
    assert_close_runs(folder, run(job, out="alone"))


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("seed=1", "parallel.devices: is 1, and 2 ranks were started"),
        (on(4), "start 4, or add --set parallel.devices=2"),
        ("learnig_rate=1", "learnig_rate"),
    ],
)
def test_a_refusal_is_printed_once(tmp_path, override, words):
    _, errors = ended(
        2, "run", write_job(tmp_path), "--out", tmp_path / "run", "--set", override, exit_code=2
    )
    assert errors.count("Error") == 1
    assert words in errors
    assert not (tmp_path / "run").exists()


def test_a_fault_that_only_the_first_rank_sees_ends_them_all(tmp_path):
    _, errors = ended(2, "run", write_job(tmp_path), "--out", tmp_path, "--set", on(2), exit_code=2)
    assert errors.count("Error") == 1
    assert str(tmp_path) in errors


def test_a_signal_to_one_rank_saves_a_checkpoint_and_stops_them_all(tmp_path):
    folder = tmp_path / "run"
    with launched(2, "run", write_endless_job(tmp_path), "--out", folder) as process:
        wait_for_steps(process, folder)
        os.kill(ranks_under(process.pid)[1], signal.SIGTERM)
        process.communicate()
    summary = summary_of(folder)
    assert process.returncode == 128 + signal.SIGTERM
    assert (summary["status"], summary["steps"]) == ("interrupted", max(checkpoints_of(folder)))


def test_a_rank_that_dies_ends_them_all(tmp_path):
    folder = tmp_path / "run"
    with launched(2, "run", write_endless_job(tmp_path), "--out", folder) as process:
        wait_for_steps(process, folder)
        others = descendants(process.pid)
        os.kill(ranks_under(process.pid)[1], signal.SIGKILL)
        process.communicate(timeout=60)
    wait_until(lambda: not any(map(state_of, others)))
    assert summary_of(folder)["status"] != "done"
