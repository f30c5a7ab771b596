import errno
import os
import shutil
import signal
import time

import pytest

from lockgrad_cli.errors import InputError
from lockgrad_cli.runs.lock import FolderLock, is_locked
from lockgrad_cli.train.writer import RunWriter
from tests.jobs import assert_same_run, run, trainer, write_job
from tests.systems import needs_fork


@pytest.fixture(params=["flock", "no flock"], autouse=True)
def file_system(request, monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    if request.param == "no flock":
        monkeypatch.setattr(pytest.importorskip("fcntl", reason="Windows always has locks"), "flock", refuse)


def child_that_waits(prepare):
    """Forks a process that runs `prepare` and then sleeps."""
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        try:
            _kept = prepare()
            os.write(writing, b".")
            time.sleep(60)
        finally:
            os._exit(0)
    os.close(writing)
    assert os.read(reading, 1) == b"."
    os.close(reading)
    return child


def kill(child):
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)


@needs_fork
def test_a_second_process_is_refused_until_the_first_is_killed(tmp_path):
    child = child_that_waits(lambda: FolderLock(tmp_path))
    try:
        assert is_locked(tmp_path)
        with pytest.raises(InputError, match="in use by another process"):
            FolderLock(tmp_path)
    finally:
        kill(child)
    assert not is_locked(tmp_path)
    FolderLock(tmp_path).release()


@needs_fork
def test_a_forked_child_neither_frees_nor_keeps_its_parents_lock(tmp_path):
    lock = FolderLock(tmp_path)
    child = child_that_waits(lambda: None)
    try:
        assert is_locked(tmp_path)
        lock.release()
        assert not is_locked(tmp_path)
    finally:
        kill(child)


@needs_fork
def test_a_run_starts_and_is_resumed_after_a_kill(tmp_path):
    job, folder = write_job(tmp_path, checkpoint={"every_steps": 2}), tmp_path / "run"
    if (child := os.fork()) == 0:
        checkpoint = RunWriter.save_checkpoint
        RunWriter.save_checkpoint = lambda self: checkpoint(self) or os.kill(os.getpid(), signal.SIGKILL)
        try:
            run(job)
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    shutil.copytree(folder, tmp_path / "unlisted")
    assert "killed: 2 of 6 steps" in trainer("show", folder)
    unbroken = run(job, out="unbroken")
    for each in (folder, tmp_path / "unlisted"):
        trainer("resume", each)
        assert_same_run(each, unbroken)
        assert not is_locked(each)


def test_the_empty_lock_file_that_an_flock_leaves_stops_nobody(tmp_path):
    (tmp_path / ".lock").touch()
    assert not is_locked(tmp_path)
    FolderLock(tmp_path).release()
    assert not is_locked(tmp_path)
