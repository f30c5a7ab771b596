import os
import signal
import time

import pytest

from lockgrad_cli.errors import InputError
from lockgrad_cli.runs.lock import FolderLock, is_locked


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


def test_a_forked_child_neither_frees_nor_keeps_its_parents_lock(tmp_path):
    lock = FolderLock(tmp_path)
    child = child_that_waits(lambda: None)
    try:
        assert is_locked(tmp_path)
        lock.release()
        assert not is_locked(tmp_path)
    finally:
        kill(child)
