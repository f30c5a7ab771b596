"""What tests need in order to run on Linux, macOS and Windows alike."""

import contextlib
import os
import signal
import subprocess
import sys

import pytest

from lockgrad_cli.system import START_METHOD, WINDOWS

needs_ranks = pytest.mark.skipif(WINDOWS, reason="Windows runs no ranks")
needs_fork = pytest.mark.skipif(
    START_METHOD != "fork", reason="it patches what only a forked process inherits"
)
needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="it looks at processes through /proc")
only_windows = pytest.mark.skipif(not WINDOWS, reason="only Windows has this")

# A key signals every process of a terminal, so a command that is to get one has a terminal of its own.
OWN_TERMINAL = {"creationflags": subprocess.CREATE_NO_WINDOW} if WINDOWS else {"start_new_session": True}
KEYS = ["Ctrl-C", "Ctrl-Break"] if WINDOWS else ["Ctrl-C"]

_PRESS = """
import ctypes, os, sys, threading
kernel = ctypes.windll.kernel32
kernel.FreeConsole()
assert kernel.AttachConsole(int(sys.argv[1]))
heard = threading.Event()  # The key reaches this process too, which must not end before that.
handler = ctypes.WINFUNCTYPE(ctypes.c_int, ctypes.c_uint)(lambda _: heard.set() or 1)
kernel.SetConsoleCtrlHandler(handler, True)
print(kernel.GenerateConsoleCtrlEvent(int(sys.argv[2]), 0) and int(heard.wait(60)), flush=True)
os._exit(0)
"""


def press(key, process):
    """Presses one of `KEYS` in the terminal of a process that was started with `OWN_TERMINAL`."""
    if WINDOWS:
        sent = subprocess.check_output([sys.executable, "-c", _PRESS, str(process.pid), str(KEYS.index(key))])
        if key == "Ctrl-Break" and not int(sent):
            pytest.skip("Wine's console has no Ctrl-Break")
    else:
        os.killpg(process.pid, signal.SIGINT)


def link(path, target):
    """Makes a symbolic link, or skips the test where this user may not."""
    with contextlib.suppress(OSError):
        path.symlink_to(target, (path.parent / target).is_dir())
    if not path.is_symlink():
        pytest.skip("this user may not make symbolic links")
