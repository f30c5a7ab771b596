import errno
import subprocess
import sys

import pytest

from lockgrad.errors import ShapeError
from lockgrad.version import __version__
from lockgrad_cli.commands import COMMANDS
from lockgrad_cli.errors import InputError, TrainerError
from tests.jobs import trainer, write_job


def test_the_version():
    assert trainer("--version") == f"lockgrad {__version__}\n"


def test_the_help_lists_every_command_and_gives_examples():
    words = trainer("--help").split()
    assert {*COMMANDS, "Examples:"} <= set(words)


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help(name):
    assert trainer(name, "--help").startswith(f"Usage: trainer {name} ")


def test_a_misspelt_command_gets_a_suggestion():
    assert "'resume'" in trainer("resum", exit_code=2)


@pytest.mark.parametrize(
    ("error", "exit_code", "words"),
    [
        (InputError("bad \x1b[2J [red]key"), 2, r"bad \x1b[2J [red]key"),
        (TrainerError("it broke"), 1, "it broke"),
        (ShapeError("they do not fit"), 2, "they do not fit"),
        (OSError(errno.EACCES, "Permission denied", "some/file"), 1, "some/file: Permission denied"),
        (MemoryError(), 1, "out of memory"),
        (KeyboardInterrupt(), 130, "Interrupted"),
    ],
)
def test_a_failure_is_a_message_and_an_exit_code(monkeypatch, error, exit_code, words):
    def fail(*arguments):
        raise error

    monkeypatch.setattr("lockgrad_cli.commands.run.load_config", fail)
    assert words in trainer("run", "job.yaml", exit_code=exit_code)


def test_a_run_imports_no_library_that_it_does_not_need(tmp_path):
    script = (
        "import sys; from lockgrad_cli.commands import main; main(standalone_mode=False); print(*sys.modules)"
    )
    command = [sys.executable, "-c", script, "run", write_job(tmp_path), "--out", tmp_path / "run"]
    modules = set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())
    assert "lockgrad_cli.train.trainer" in modules
    assert not modules & {"rich", "plotext", "pyarrow", "PIL", "onnx", "matplotlib", "llvmlite"}
