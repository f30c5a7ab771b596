import os
import signal
from pathlib import Path

import pytest

from lockgrad_cli.errors import InputError, TrainerError
from lockgrad_cli.launcher.local import LocalRanks
from lockgrad_cli.train.interrupts import Interrupt
from lockgrad_cli.train.observer import Observer
from tests.cli.launcher import tasks
from tests.ranks import state_of
from tests.systems import needs_proc, needs_ranks


@pytest.fixture(autouse=True)
def ranks_can_import_the_tasks(monkeypatch, pytestconfig):
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath), prepend=os.pathsep)


class Notes(Observer):
    def __init__(self):
        self.heard = []

    def note(self, text):
        self.heard.append(text)


@needs_proc
def test_ranks_are_processes_that_meet_hear_an_interrupt_and_end_with_the_block():
    notes, interrupt = Notes(), Interrupt()
    with LocalRanks(3, notes, interrupt) as ranks:
        process_ids = ranks.call(tasks.introduce)
        assert notes.heard == ["rank 0 of 3"]
        interrupt.signal_number = signal.SIGTERM
        assert ranks.call(tasks.wait_for_a_signal) == [signal.SIGTERM] * 3

        for each in [*process_ids, os.getpgid(process_ids[0])]:
            assert not network_sockets(each)
        assert "(deleted)" in shared_memory(process_ids[0])
    assert len({*process_ids, os.getpid()}) == 4
    assert not any(Path(f"/proc/{each}").exists() for each in process_ids)


def network_sockets(process_id):
    held = {str(link.readlink()) for link in Path(f"/proc/{process_id}/fd").iterdir()}
    tables = [path for path in Path("/proc/net").iterdir() if path.name in ("tcp", "tcp6", "udp", "udp6")]
    return held & {f"socket:[{row.split()[9]}]" for table in tables for row in table.read_text().splitlines()}


def shared_memory(process_id):
    return next(
        line for line in Path(f"/proc/{process_id}/maps").read_text().splitlines() if "mpich_shm" in line
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("failing", "error", "kind", "words"),
    [
        ({0, 1, 2}, InputError("no such file"), InputError, "^no such file$"),
        ({1, 2}, InputError("no such file"), TrainerError, "^rank 1 on .*: no such file$"),
        ({2}, ZeroDivisionError("by zero"), TrainerError, "(?s)^rank 2 on .* raised:.*tasks.py.*by zero$"),
        ({1}, None, TrainerError, "^rank 1 of 3 died"),
    ],
)
@needs_ranks
def test_a_failure_on_any_ranks_is_one_error_and_leaves_no_process(failing, error, kind, words):
    with LocalRanks(3, Observer(), Interrupt()) as ranks:
        process_ids = ranks.call(tasks.introduce)
        with pytest.raises(kind, match=words):
            ranks.call(tasks.fail, failing, error)
    assert not any(map(state_of, process_ids))
