import errno
import json
import math
import os
import signal
import subprocess
import sys

import pytest

from lockgrad_cli.errors import TrainerError
from lockgrad_cli.runs.files import atomic_file, json_text, write_text
from tests.systems import link


def test_a_file_keeps_its_old_text_until_the_new_is_whole(tmp_path):
    path = tmp_path / "file"
    write_text(path, "old")
    with atomic_file(path) as file:
        file.write(b"new")
        file.flush()
        assert path.read_text() == "old"
    assert path.read_text() == "new"
    assert list(tmp_path.iterdir()) == [path]


def test_a_failed_write_names_the_file_and_leaves_nothing_behind(tmp_path):
    path = tmp_path / "file"
    write_text(path, "old")
    with pytest.raises(TrainerError, match=r"cannot write .*file: No space left"), atomic_file(path):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has files without a name")
def test_a_killed_writer_leaves_nothing_behind(tmp_path):
    program = """
import os, pathlib, signal, sys
from lockgrad_cli.runs.files import atomic_file
with atomic_file(pathlib.Path(sys.argv[1])) as file:
    file.write(bytes(1 << 20))
    os.kill(os.getpid(), signal.SIGKILL)
"""
    process = subprocess.run([sys.executable, "-c", program, tmp_path / "out.csv"], check=False)
    assert (process.returncode, list(tmp_path.iterdir())) == (-signal.SIGKILL, [])


def test_a_system_without_unnamed_files_writes_whole_files_too(tmp_path, monkeypatch):
    monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    write_text(tmp_path / "file", "text")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("file", "text")]


def test_json_has_null_for_what_is_not_finite():
    assert json.loads(json_text({"a": [math.nan, 1.5], "b": -math.inf})) == {"a": [None, 1.5], "b": None}


def test_a_link_is_written_through(tmp_path):
    link(tmp_path / "link", "file")
    write_text(tmp_path / "link", "text")
    assert (tmp_path / "link").is_symlink() and (tmp_path / "file").read_text() == "text"


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no pipes in folders")
def test_a_pipe_is_written_through(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    write_text(tmp_path / "pipe", "text")
    assert os.read(reader, 10) == b"text"
    os.close(reader)
