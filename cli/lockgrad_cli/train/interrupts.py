"""Ctrl-C, SIGTERM and a closed terminal become a request to stop, which a run obeys between two steps."""

import contextlib
import signal
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass

from lockgrad_cli.errors import TrainerError
from lockgrad_cli.system import HANGUP, KEY_SIGNALS, STOP_SIGNALS

# Tools such as `timeout` deliver one signal twice: to the process, and then to its group.
_ECHO_SECONDS = 1.0


class InterruptedRunError(TrainerError):
    """A signal ended the run: after `step`, which has a checkpoint, or with no `step` before training."""

    def __init__(self, signal_number: int, step: int | None = None) -> None:
        when = "before training began" if step is None else f"after step {step:,}; a checkpoint is saved"
        super().__init__(f"interrupted {when}")
        self.has_trained = step is not None
        self.exit_code = 128 + signal_number


@dataclass
class Interrupt:
    signal_number: int | None = None
    """The first signal that came. Setting it asks the run to stop."""
    raises: bool = False
    """Whether a signal also ends what the process is doing, as it does within `at_once`."""

    @contextlib.contextmanager
    def at_once(self, applies: bool = True) -> Iterator[None]:
        """For work that leaves nothing to save, such as compiling: a signal raises `InterruptedRunError`.

        Ranks must agree on when they stop, so they pass `applies=False`.
        """
        try:
            self.raises = applies
            if applies and self.signal_number:
                raise KeyboardInterrupt
            yield
        except KeyboardInterrupt:
            if not self.raises:
                raise
            raise InterruptedRunError(self.signal_number or signal.SIGINT) from None
        finally:
            self.raises = False


@contextlib.contextmanager
def catching_interrupts() -> Iterator[Interrupt]:
    """Record a signal in place of its usual effect. Ctrl-C pressed again stops the process at once."""
    interrupt, first_time = Interrupt(), 0.0

    def record(number: int, frame: object) -> None:
        nonlocal first_time
        if interrupt.signal_number is None:
            interrupt.signal_number, first_time = number, time.monotonic()
            if interrupt.raises:
                raise KeyboardInterrupt  # No `except Exception` on its way can swallow this.
        elif number in KEY_SIGNALS and time.monotonic() - first_time > _ECHO_SECONDS:
            raise KeyboardInterrupt

    before = {number: signal.signal(number, record) for number in _signals_to_catch()}
    try:
        yield interrupt
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _signals_to_catch() -> list[signal.Signals]:
    if threading.current_thread() is not threading.main_thread():
        return []
    under_nohup = signal.getsignal(HANGUP) == signal.SIG_IGN
    return [number for number in STOP_SIGNALS if not (under_nohup and number == HANGUP)]
