"""All that the command line does differently on Windows: signals, locks, open files, limits and shells.

Every command imports this first, so it imports little itself.
"""

import contextlib
import errno
import os
import re
import signal
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, TypeVar

Value = TypeVar("Value")

WINDOWS = sys.platform == "win32"

START_METHOD = "fork" if sys.platform == "linux" else "spawn"
"""How `multiprocessing` starts a process. Windows cannot fork, and macOS's libraries may crash after it."""

MOST_CHILDREN = 60 if WINDOWS else sys.maxsize
"""How many processes' pipes can be waited for at once."""

IN_USE_SECONDS = 5.0
"""How long to wait for a file that another program has open."""

if sys.platform == "win32":
    import ctypes
    import msvcrt
    from ctypes import wintypes

    KEY_SIGNALS = (signal.SIGINT, signal.SIGBREAK)
    STOP_SIGNALS = (*KEY_SIGNALS, signal.SIGTERM)
    HANGUP = signal.SIGTERM

    # Few users may make links here. The cache of downloaded models would try them, and warn at length.
    os.environ.setdefault("HF_HUB_DISABLE_SYMLINKS", "1")

    _kernel = ctypes.WinDLL("kernel32", use_last_error=True)
    _CTRL_CLOSE_EVENT, _ENABLE_VIRTUAL_TERMINAL_PROCESSING, _LOCKFILE_FAIL_IMMEDIATELY = 2, 4, 1
    _ERROR_LOCK_VIOLATION = 33

    @ctypes.WINFUNCTYPE(wintypes.BOOL, wintypes.DWORD)  # type: ignore[untyped-decorator]
    def _on_console_event(event: int) -> bool:
        if event == _CTRL_CLOSE_EVENT:
            signal.raise_signal(HANGUP)
            time.sleep(60)  # Windows ends the process once this returns, or else after five seconds.
        return False

    def prepare_console() -> None:
        """Makes Ctrl-Break act as Ctrl-C and a closed window send `HANGUP`, and turns on escape codes."""
        with contextlib.suppress(ValueError):  # Only the main thread may set a handler.
            signal.signal(signal.SIGBREAK, signal.default_int_handler)
        _kernel.SetConsoleCtrlHandler(_on_console_event, True)
        for descriptor in (1, 2):
            with contextlib.suppress(OSError):  # The stream is closed.
                handle, mode = wintypes.HANDLE(msvcrt.get_osfhandle(descriptor)), wintypes.DWORD()
                if _kernel.GetConsoleMode(handle, ctypes.byref(mode)):
                    _kernel.SetConsoleMode(handle, mode.value | _ENABLE_VIRTUAL_TERMINAL_PROCESSING)

    @contextlib.contextmanager
    def children_ignoring_ctrl_c() -> Iterator[None]:
        """For spawning a process, which Ctrl-C would end in a traceback until it has set a handler."""
        _kernel.SetConsoleCtrlHandler(None, True)
        try:
            yield
        finally:
            _kernel.SetConsoleCtrlHandler(None, False)

    def is_held(file: IO[bytes]) -> bool | None:
        """Whether a process holds filelock's lock on the file, which is on its first byte."""
        handle, offset = wintypes.HANDLE(msvcrt.get_osfhandle(file.fileno())), (ctypes.c_uint64 * 4)()
        if not _kernel.LockFileEx(handle, _LOCKFILE_FAIL_IMMEDIATELY, 0, 1, 0, offset):
            # It also fails on a file system without locks, such as that of WSL.
            return ctypes.get_last_error() == _ERROR_LOCK_VIOLATION
        _kernel.UnlockFileEx(handle, 0, 1, 0, offset)
        return False

    def physical_memory() -> int:
        import psutil

        return psutil.virtual_memory().total

    def ulimits() -> dict[str, int]:
        return {}

    def longest_path() -> int:
        """The most characters that a file's absolute path may have."""
        import winreg

        name = r"SYSTEM\CurrentControlSet\Control\FileSystem"
        with contextlib.suppress(OSError), winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, name) as key:
            if winreg.QueryValueEx(key, "LongPathsEnabled")[0]:
                return 32_000
        return 259

else:
    import fcntl
    import resource

    KEY_SIGNALS = (signal.SIGINT,)
    """The signals that a key sends."""
    STOP_SIGNALS = (*KEY_SIGNALS, signal.SIGTERM, signal.SIGHUP)
    HANGUP = signal.SIGHUP
    """The signal of a closed terminal."""

    def prepare_console() -> None:
        """A terminal needs nothing."""

    @contextlib.contextmanager
    def children_ignoring_ctrl_c() -> Iterator[None]:
        before = signal.pthread_sigmask(signal.SIG_BLOCK, KEY_SIGNALS)
        try:
            yield
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)

    def is_held(file: IO[bytes]) -> bool | None:
        """Whether a process holds an `flock` on the file; None if its file system has no such locks."""
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return None if error.errno == errno.ENOSYS else isinstance(error, BlockingIOError)
        return False

    def physical_memory() -> int:
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")

    def ulimits() -> dict[str, int]:
        """The bounds on this process's memory that are set, by their flag of `ulimit`."""
        kinds = {"-v": resource.RLIMIT_AS, "-d": resource.RLIMIT_DATA}
        bounds = {flag: resource.getrlimit(kind)[0] for flag, kind in kinds.items()}
        return {flag: bound for flag, bound in bounds.items() if bound != resource.RLIM_INFINITY}

    def longest_path() -> int:
        """The most characters that a file's absolute path may have."""
        return os.pathconf("/", "PC_PATH_MAX") - 1


def may_be_in_use(error: OSError) -> bool:
    """Windows has one error for a file that is open elsewhere and for one that is forbidden."""
    return WINDOWS and isinstance(error, PermissionError)


@contextlib.contextmanager
def piping() -> Iterator[None]:
    """For writing to a pipe. Where its reader has gone, Windows speaks of an invalid argument."""
    try:
        yield
    except OSError as error:
        if WINDOWS and error.errno == errno.EINVAL:
            raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE)) from error
        raise


def patiently(action: Callable[[], Value]) -> Value:
    """Repeats an action on a file while another command, a virus scanner or an indexer may have it open."""
    deadline = time.monotonic() + IN_USE_SECONDS
    while True:
        try:
            return action()
        except OSError as error:
            if not may_be_in_use(error) or time.monotonic() >= deadline:
                raise
        time.sleep(0.02)


def is_absolute(text: str) -> bool:
    """Whether the text is an absolute path on Unix or on Windows: a run folder may come from either."""
    return bool(re.match(r"([A-Za-z]:)?[/\\]", text))


def with_home(text: str) -> str:
    """A path with its leading `~` spelt out. A file's name such as `~$sales.xlsx` stays as it is."""
    if WINDOWS and not re.match(r"~([/\\]|$)", text):
        return text  # Python would take the name for a user's, whether or not there is one.
    return os.path.expanduser(text)  # noqa: PTH111 (pathlib's raises if there is no such user)


def expanded(path: Path) -> Path:
    """A path from the command line with `~` as the home folder, which no shell of Windows sees to."""
    return Path(with_home(str(path))) if WINDOWS else path


def matching(path: Path) -> list[Path]:
    """The paths that an argument stands for. The shells of Windows leave its wildcards to the program."""
    import glob

    pattern = str(path).replace("[", "[[]")  # Only `*` and `?` are wildcards there.
    found = glob.glob(pattern) if WINDOWS and not path.exists() else []  # noqa: PTH207 (it may be absolute)
    return list(map(Path, sorted(found))) or [path]


def shell_word(value: str | Path) -> str:
    """An argument to paste into a command. Where it can, it is spelt alike for sh, cmd and PowerShell."""
    text = value.as_posix() if isinstance(value, Path) else value
    if re.fullmatch(r"[\w+=:./-]+", text):
        return text
    if not re.search(r'["$`!\\“”„]', text):
        return f'"{text}"'
    if WINDOWS:  # Only PowerShell has quotes within which nothing is special.
        return "'" + re.sub("['‘’‚‛]", r"\g<0>\g<0>", text) + "'"
    import shlex

    return shlex.quote(text)


def date_format(pattern: str) -> str:
    """A `strftime` pattern for this system: what drops a leading zero is `%-d` on Unix, and else `%#d`."""
    return re.sub("%[-%]", lambda found: found[0].replace("-", "#"), pattern) if WINDOWS else pattern
