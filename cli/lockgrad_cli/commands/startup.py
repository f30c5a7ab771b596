"""What the `trainer` command sets up before it imports any library: BLAS, Ctrl-C, the collector."""

import contextlib
import gc
import os
import signal
import sys
import threading
from collections.abc import Iterator

# BLAS orders its sums by its thread count, so an eager run would depend on the cores that it had. Its
# threads also spin while they wait, which makes runs side by side ten times slower. A user's own count
# is kept, and so are the settings of a program that imports `load_run`.
for variable in ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"):
    os.environ.setdefault(variable, "1")

INTERRUPTED = "Interrupted."


@contextlib.contextmanager
def exiting_on_interrupt() -> Iterator[None]:
    """Ctrl-C ends the process with one line.

    Nothing is to be saved yet, and a library that is being imported may swallow a KeyboardInterrupt or
    turn it into another error.
    """

    def leave(number: int, frame: object) -> None:
        os.write(2, f"{INTERRUPTED}\n".encode())
        os._exit(128 + number)

    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, leave)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Keep the garbage collector from what is imported in this block, now and later.

    Modules last as long as the process, and searching them for garbage takes a tenth of a short run.
    """
    was_enabled, modules = gc.isenabled(), len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        # A process that runs many commands must not keep the garbage of each.
        if len(sys.modules) > modules:
            gc.freeze()
        if was_enabled:
            gc.enable()
