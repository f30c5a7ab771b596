"""The training loop. Every rank of a job runs it, and they agree on whatever a clock or a signal decides."""

import contextlib
import time

from lockgrad.optim.schedulers import RateError
from lockgrad_cli.errors import InputError, TrainerError
from lockgrad_cli.runs import Status
from lockgrad_cli.train.interrupts import Interrupt, InterruptedRunError
from lockgrad_cli.train.observer import Observer
from lockgrad_cli.train.validation import validation_period
from lockgrad_cli.train.writer import DivergedError, RunWriter

CHUNK_SECONDS = 0.075
"""Long enough that Python's share is nothing; short enough that the log is live and Ctrl-C prompt."""

_FASTEST_GROWTH = 16
_NOTICED_SECONDS = 3
"""A wait that is long enough to need explaining."""


class Loop:
    """Takes a training from where its record stands to its end."""

    def __init__(self, record: RunWriter, observer: Observer, interrupt: Interrupt) -> None:
        self.record, self.observer, self.interrupt = record, observer, interrupt
        self.training, self.standing, self.config = record.training, record.standing, record.training.config
        self.group = self.training.group
        every = validation_period(self.config, self.training.steps_per_epoch)
        self.validate_every = every if self.training.validation else None
        self.chunk_steps = 1
        self.last_saved = time.monotonic()

    def run(self) -> None:
        """Raises a `TrainerError` unless the run is done. Either way its summary says how it ended."""
        if self.record.is_complete(self.record.finished):
            key = self.record.limit_key
            self.observer.note(f"The run has nothing to add. To train on, raise `{key}` with --set.")
            return
        try:
            with self.record.opened():
                self._compile()
                self._train()
        except (InterruptedRunError, KeyboardInterrupt):
            self._end("interrupted")
            raise
        except DivergedError as error:
            self._end("failed", str(error))
            raise self._explained(error) from None
        except BaseException as error:
            self._end("failed", str(error) or None)
            if isinstance(error, RateError):
                raise TrainerError(str(error)) from error
            raise
        finally:
            self.observer.stopped()

    def _end(self, status: Status, reason: str | None = None) -> None:
        with contextlib.suppress(TrainerError):  # The error under way says more than this one would.
            self.record.summarize(status, reason)

    def _explained(self, error: DivergedError) -> DivergedError:
        """The error with the op that is to blame, if there is one."""
        from lockgrad_cli.train.divergence import cause_of

        def search() -> str | None:
            if time.monotonic() - self.last_saved > _NOTICED_SECONDS:
                self.observer.note("Replaying from the last checkpoint to find the cause. Ctrl-C skips that.")
            try:
                return cause_of(error, self.record, self.interrupt, self.chunk_steps)
            except (InputError, MemoryError) as obstacle:
                self.observer.note(f"The cause of the failure cannot be looked for: {obstacle}")
                return None

        explained = DivergedError(error.what, error.value, error.step, self.group.run_on_leader(search))
        self._end("failed", str(explained))
        return explained

    def _train(self) -> None:
        record, training = self.record, self.training
        self.observer.started(self.config.name, training.steps_done, training.total_steps)
        signal_number = None
        while not record.finished and (signal_number := self._stop_signal()) is None:
            self._run_chunk()
            if self._falls_on(self.validate_every):
                training.schedule.validated(self._validate())
            if self._falls_on(self.config.checkpoint.every_steps) or self._checkpoint_overdue():
                record.checkpoint()
                record.summarize("running")
                self.last_saved = time.monotonic()

        record.checkpoint()
        if signal_number is not None:
            raise InterruptedRunError(signal_number, training.steps_done)

        # A longer run would not validate here, so the checkpoint that it may go on from was saved first.
        reason = record.early_stop if training.steps_done < training.total_steps else None
        if training.validation and self.standing.validated_step != training.steps_done:
            self._validate()
        record.summarize("done", reason)

    def _compile(self) -> None:
        self.observer.compiling()
        with self.interrupt.at_once(self.group.size == 1):
            self.training.prepare()
        self.standing.compile_seconds += self.training.compile_seconds

    def _run_chunk(self) -> None:
        """Run and log the steps up to the next thing that is due, or for about `CHUNK_SECONDS`."""
        done = self.training.steps_done
        periods = (self.training.total_steps, self.validate_every, self.config.checkpoint.every_steps)
        count = min(self.chunk_steps, *(period - done % period for period in periods if period))
        start = time.perf_counter()
        chunk = self.training.advance(count)
        self.record.log_steps(chunk)
        self.observer.stepped(chunk)
        seconds = time.perf_counter() - start
        self.standing.train_seconds += seconds
        fitting = int(count * CHUNK_SECONDS / seconds)
        self.chunk_steps = self.group.broadcast(max(1, min(fitting, self.chunk_steps * _FASTEST_GROWTH)))

    def _validate(self) -> dict[str, float]:
        metrics = self.training.validate()
        self.record.log_validation(metrics)
        self.observer.validated(self.training.steps_done, metrics)
        return metrics

    def _falls_on(self, period: int | None) -> bool:
        return period is not None and self.training.steps_done % period == 0

    def _checkpoint_overdue(self) -> bool:
        minutes = (time.monotonic() - self.last_saved) / 60
        return self.group.broadcast(minutes >= self.config.checkpoint.every_minutes)

    def _stop_signal(self) -> int | None:
        """The signal that any of the ranks has had."""
        return next(filter(None, self.group.all_gather(self.interrupt.signal_number)), None)
