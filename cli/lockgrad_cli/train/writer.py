"""`RunWriter`, which writes a run's log, weights, checkpoints and summary to its folder."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from lockgrad_cli.config import JobConfig
from lockgrad_cli.distributed.sharding import ShardedState
from lockgrad_cli.errors import TrainerError
from lockgrad_cli.runs.checkpoints import Checkpoint, RowSource, stored_tensors, write_tensors
from lockgrad_cli.runs.files import remove
from lockgrad_cli.runs.folder import RunFolder
from lockgrad_cli.runs.metrics import MetricsWriter
from lockgrad_cli.runs.ranking import badness
from lockgrad_cli.runs.summary import Status, Summary
from lockgrad_cli.train.observer import Chunk
from lockgrad_cli.train.state import TrainState

if TYPE_CHECKING:
    from lockgrad_cli.runs.events import EventWriter

_MODEL, _AVERAGE, _BEST = "model/", "ema/", "best/"


class DivergedError(TrainerError):
    """A loss or a weight is no longer a finite number."""

    def __init__(self, what: str, value: float, step: int, cause: str | None = None) -> None:
        self.what, self.value, self.step = what, value, step
        became = "NaN" if math.isnan(value) else "infinite"
        ending = f": {cause}" if cause else "; try a lower learning rate, or `optimizer.grad_clip`"
        super().__init__(f"{what} is {became} at step {step}{ending}")


class RunWriter:
    """Writes a run's log, weights, checkpoints and summary, and notes in the state what it has logged.

    Every rank has one and makes the same calls, and only rank 0's writes.
    """

    _log: MetricsWriter | None = None
    _events: "EventWriter | None" = None
    _resumed: Checkpoint | None = None
    _saved_step: int | None = None

    def __init__(
        self, folder: RunFolder, summary: Summary, state: TrainState, sharded: ShardedState, config: JobConfig
    ) -> None:
        """`summary` is the folder's."""
        self.folder, self.summary, self._state, self._config = folder, summary, state, config
        self._sharded, self._is_leader = sharded, sharded.group.is_leader
        # A buffer that is infinite from the start, such as an attention mask, is no sign of divergence.
        self._never_finite = {_MODEL + name for name in sharded.not_finite(state.module.named_buffers())}

    def restore(self, checkpoint: Checkpoint) -> None:
        """Put the state back to a checkpoint. The folder is left as it is until `opened`."""
        self._state.load(checkpoint, self.folder, self._sharded)
        self._resumed, self._saved_step = checkpoint, checkpoint.step

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        """Undo whatever was written after the present step, and open the log."""
        if self._state.frozen and not self._resumed:
            save = partial(write_tensors, self.folder.frozen_path)
            self._sharded.gather_to_leader(self._state.frozen_tensors(), save)
        if not self._is_leader:
            yield
            return
        state, stored = self._state, self._resumed.tensors if self._resumed else {}
        self.summarize("running")
        with self.folder.metrics_writer(state.steps, state.validated_step == state.steps) as self._log:
            last = self._last_weights(stored)
            _write_weights(last, self.folder.model_path)
            _write_weights(last if self._is_best_now else _within(_BEST, stored), self.folder.best_path)
            with self._opened_events() as self._events:
                yield

    def _opened_events(self) -> "contextlib.AbstractContextManager[EventWriter | None]":
        if not self._config.log.tensorboard:
            return contextlib.nullcontext()
        from lockgrad_cli.runs.events import EventWriter

        return contextlib.closing(EventWriter(self.folder.metrics_path))

    def _write(self, columns: Mapping[str, ArrayLike]) -> None:
        if self._log:
            self._log.write(columns)
        if self._events:
            self._events.write(columns)

    def log_steps(self, chunk: Chunk) -> None:
        """Log and count the steps up to a loss that is not finite, which raises `DivergedError`."""
        finite = np.logical_and.reduce([np.isfinite(values) for values in chunk.losses.values()])
        count = len(chunk) if finite.all() else int(finite.argmin())
        if count:
            columns = {name: values[:count] for name, values in chunk.columns().items()}
            self._write(columns)
            self._state.steps += count
            self._state.final |= {name: columns[name][-1].item() for name in (*chunk.losses, "lr")}
        if count < len(chunk):
            _require_finite({name: each[count] for name, each in chunk.losses.items()}, chunk.steps[count])

    def log_validation(self, metrics: Mapping[str, float]) -> None:
        """Log the metrics, and save the weights if their monitored one is the best so far."""
        state = self._state
        _require_finite(metrics, state.steps)
        self._write({"step": state.steps, **metrics})
        state.final |= metrics
        state.validated_step = state.steps
        state.validations_since_best += 1
        name = self._config.train.best_by
        if name in metrics and (
            not state.best or badness(name, metrics[name]) < badness(name, state.best[name])
        ):
            save = partial(write_tensors, self.folder.best_path)
            self._sharded.gather_to_leader(state.weights(), save)
            state.best, state.validations_since_best = {"step": state.steps, **metrics}, 0
            self.summarize("running")  # If the run is killed, its summary still describes these weights.

    def save_checkpoint(self) -> None:
        """Save the present step. Raises `DivergedError` rather than replace good weights with bad ones."""
        state = self._state
        if state.steps == self._saved_step:
            return
        for name, worst in self._sharded.not_finite(state.saved_tensors()).items():
            if name not in self._never_finite:
                raise DivergedError(f"`{name.removeprefix(_MODEL)}`", worst, state.steps)
        self._sharded.gather_to_leader(state.saved_tensors(), self._write_checkpoint)
        self._saved_step = state.steps

    def _write_checkpoint(self, tensors: Mapping[str, RowSource]) -> None:
        state, folder = self._state, self.folder
        assert self._log is not None
        self._log.sync()
        # A checkpoint holds the best weights too, since later steps may replace their file.
        if state.best and not self._is_best_now and folder.best_path.exists():
            best = {_BEST + name: each for name, each in stored_tensors(folder.best_path).items()}
            tensors = {**tensors, **best}
        folder.checkpoints.save(state.steps, tensors, state.metadata(), keep=self._config.checkpoint.keep)
        if self._sharded.partition:  # Reading the file back spares the ranks a second gathering.
            tensors = stored_tensors(folder.checkpoints.files()[state.steps])
        _write_weights(self._last_weights(tensors), folder.model_path)

    def _last_weights(self, stored: Mapping[str, RowSource]) -> dict[str, RowSource]:
        """The `TrainState.weights` in a checkpoint of the present step. No average precedes the first."""
        return _within(_MODEL, stored) | (_within(_AVERAGE, stored) if self._state.steps else {})

    def summarize(self, status: Status, reason: str | None = None) -> None:
        if not self._is_leader:
            return
        state = self._state
        summary = dataclasses.replace(
            self.summary,
            status=status,
            reason=reason,
            steps=state.steps,
            total_steps=state.total_steps,
            final=dict(state.final),
            best=dict(state.best),
            train_seconds=state.train_seconds,
            compile_seconds=state.compile_seconds,
        )
        (self.folder.write_failure if status == "failed" else self.folder.write_summary)(summary)

    @property
    def _is_best_now(self) -> bool:
        return self._state.best.get("step") == self._state.steps


def _within(prefix: str, stored: Mapping[str, RowSource]) -> dict[str, RowSource]:
    return {name.removeprefix(prefix): stored[name] for name in stored if name.startswith(prefix)}


def _write_weights(weights: Mapping[str, RowSource], path: Path) -> None:
    """Write the tensors to `path`, or delete that file if there are none."""
    if weights:
        write_tensors(path, weights)
    else:
        remove(path)


def _require_finite(metrics: Mapping[str, float], step: int) -> None:
    for name, value in metrics.items():
        if not math.isfinite(value):
            raise DivergedError(f"`{name}`", value, step)
