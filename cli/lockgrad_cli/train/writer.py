"""All that a run writes into its folder, and how it is taken up again from a checkpoint."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from lockgrad.optim.schedulers import Scheduler
from lockgrad_cli.config.dump import recorded_values
from lockgrad_cli.errors import InputError, TrainerError
from lockgrad_cli.runs import (
    FORMAT,
    Checkpoint,
    MetricsWriter,
    RowSource,
    RunFolder,
    Status,
    Summary,
    stored_tensors,
    write_tensors,
)
from lockgrad_cli.train.observer import Chunk
from lockgrad_cli.train.trainer import Trainer
from lockgrad_cli.train.validation import baseline_guess, baseline_metrics

_MODEL, _BEST = "model/", "best/"


class DivergedError(TrainerError):
    """A loss or a weight is no longer a finite number."""

    def __init__(self, what: str, value: float, step: int, cause: str | None = None) -> None:
        self.what, self.value, self.step = what, value, step
        became = "NaN" if math.isnan(value) else "infinite"
        ending = f": {cause}" if cause else "; try a lower learning rate, or `optimizer.grad_clip`"
        super().__init__(f"{what} is {became} at step {step}{ending}")


@dataclass
class TrainState:
    """How a run stands, apart from its tensors and its schedule. A checkpoint stores these fields."""

    steps: int = 0
    final: dict[str, float] = field(default_factory=dict)
    best: dict[str, float] = field(default_factory=dict)
    """The step and the metrics of the lowest `val_loss`."""
    validated_step: int = 0
    validations_since_best: int = 0
    train_seconds: float = 0.0
    compile_seconds: float = 0.0


class RunWriter:
    """The log, the weights, the checkpoints and the summary of a training.

    Every rank keeps one, and rank 0's alone writes.
    """

    _log: MetricsWriter | None = None

    def __init__(self, training: Trainer, folder: RunFolder) -> None:
        self.training, self.folder, self._group = training, folder, training.group
        self.standing = TrainState()
        self._summary = self._group.run_on_leader(lambda: _with_baseline(folder.read_summary(), training))
        self._resumed: Checkpoint | None = None
        self._saved_step: int | None = None
        # Such a buffer is meant to be so: an attention mask, say.
        buffers = training.model.module.named_buffers()
        self._never_finite = {_MODEL + name for name in training.sharded.not_finite(buffers)}

    def restore(self, checkpoint: Checkpoint) -> None:
        """Put the training back where it was. The folder is left as it is until `opened`."""
        for name, tensor in self.training.state().items():
            stored = checkpoint.tensors.get(name)
            if stored is None or stored.shape != tensor.shape:
                raise InputError(
                    f"cannot resume: the job now needs `{name}`, which its checkpoint does not hold"
                )
            self.training.sharded.load(tensor, stored)
        schedule = checkpoint.state["schedule"]
        if checkpoint.state["watching"] != _watching(self.training.config.scheduler):
            schedule = self.training.schedule.state() | {"steps": checkpoint.step}
        self.training.schedule.load_state(schedule)
        self.training.steps_done = self._saved_step = checkpoint.step
        self.standing, self._resumed = TrainState(**checkpoint.state["standing"]), checkpoint

    @property
    def finished(self) -> bool:
        return self.training.steps_done >= self.training.total_steps or self.early_stop is not None

    @property
    def early_stop(self) -> str | None:
        """The reason to stop before the last step, if there is one."""
        rule, count = self.training.config.train.early_stopping, self.standing.validations_since_best
        if rule is None or count < rule.patience:
            return None
        return f"stopped early: no better val_loss in {count} validation{'s' * (count > 1)}"

    @property
    def limit_key(self) -> str:
        """The key to raise for a finished run to go on."""
        return "train.early_stopping.patience" if self.early_stop else self.training.length_key

    def is_complete(self, finished: bool) -> bool:
        """Whether the folder holds the whole run already, given whether the training has steps left."""
        return self._group.run_on_leader(lambda: self._is_complete(finished))

    def _is_complete(self, finished: bool) -> bool:
        summary, folder = self._summary, self.folder
        if summary.status != "done" or not folder.model_path.exists():
            return False
        if not folder.checkpoints.files():  # They were deleted, which is no reason to train again.
            return summary.total_steps == self.training.total_steps
        return finished and summary.steps == self.standing.steps

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        """Take back whatever was written after the present step, and open the log."""
        if not self._group.is_leader:
            yield
            return
        standing = self.standing
        self.summarize("running")
        with self.folder.metrics_writer(
            standing.steps, standing.validated_step == standing.steps
        ) as self._log:
            self._restore_weight_files()
            yield

    def log_steps(self, chunk: Chunk) -> None:
        """Raises `DivergedError` at a loss that is not finite, once the steps before it are logged."""
        finite = np.logical_and.reduce([np.isfinite(values) for values in chunk.losses.values()])
        count = len(chunk) if finite.all() else int(finite.argmin())
        if count:
            columns = {name: values[:count] for name, values in chunk.columns().items()}
            if self._log:
                self._log.write(columns)
            self.standing.steps += count
            self.standing.final |= {name: columns[name][-1].item() for name in (*chunk.losses, "lr")}
        if count < len(chunk):
            _require_finite(
                {name: values[count] for name, values in chunk.losses.items()}, chunk.steps[count]
            )

    def log_validation(self, metrics: Mapping[str, float]) -> None:
        standing = self.standing
        _require_finite(metrics, standing.steps)
        if self._log:
            self._log.write({"step": standing.steps, **metrics})
        standing.final |= metrics
        standing.validated_step = standing.steps
        standing.validations_since_best += 1
        if metrics.get("val_loss", math.inf) < standing.best.get("val_loss", math.inf):
            self._save_weights(self.folder.best_path)
            standing.best, standing.validations_since_best = {"step": standing.steps, **metrics}, 0
            self.summarize("running")  # If the run is killed, its summary still describes these weights.

    def checkpoint(self) -> None:
        """Save the present step. Raises `DivergedError` rather than replace good weights with bad ones."""
        training, standing = self.training, self.standing
        if standing.steps == self._saved_step:
            return
        for name, worst in training.sharded.not_finite(training.state()).items():
            if name not in self._never_finite:
                raise DivergedError(f"`{name.removeprefix(_MODEL)}`", worst, standing.steps)
        training.sharded.gather_to_leader(training.state(), self._save_checkpoint)
        self._save_weights(self.folder.model_path)
        self._saved_step = standing.steps

    def _save_checkpoint(self, tensors: Mapping[str, RowSource]) -> None:
        training, standing = self.training, self.standing
        assert self._log is not None
        state = {
            "standing": dataclasses.asdict(standing),
            "schedule": training.schedule.state(),
            "watching": _watching(training.config.scheduler),
            "fixed": recorded_values(training.config),
        }
        self._log.sync()
        keep = training.config.checkpoint.keep
        self.folder.checkpoints.save(standing.steps, {**tensors, **self._earlier_best()}, state, keep=keep)

    def summarize(self, status: Status, reason: str | None = None) -> None:
        if not self._group.is_leader:
            return
        standing = self.standing
        write = self.folder.write_failure if status == "failed" else self.folder.write_summary
        write(
            dataclasses.replace(
                self._summary,
                status=status,
                reason=reason,
                steps=standing.steps,
                total_steps=self.training.total_steps,
                final=dict(standing.final),
                best=dict(standing.best),
                train_seconds=standing.train_seconds,
                compile_seconds=standing.compile_seconds,
            )
        )

    def replace_config(self, text: str) -> None:
        """Write config.yaml in the present format, which the summary then names too."""
        self.folder.write_config(text)
        self._summary = dataclasses.replace(self._summary, format=FORMAT, name=self.training.config.name)
        self.folder.write_summary(self._summary)

    def _save_weights(self, path: Path) -> None:
        weights = self.training.model.module.named_tensors()
        self.training.sharded.gather_to_leader(weights, partial(write_tensors, path))

    def _earlier_best(self) -> dict[str, RowSource]:
        """A checkpoint holds the best weights too, since later steps may replace their file."""
        if (
            self.standing.best.get("step") in (None, self.standing.steps)
            or not self.folder.best_path.exists()
        ):
            return {}
        return {_BEST + name: tensor for name, tensor in stored_tensors(self.folder.best_path).items()}

    def _restore_weight_files(self) -> None:
        stored = self._resumed.tensors if self._resumed else {}
        best_prefix = _MODEL if self.standing.best.get("step") == self.standing.steps else _BEST
        for path, prefix in ((self.folder.model_path, _MODEL), (self.folder.best_path, best_prefix)):
            if weights := {
                name.removeprefix(prefix): stored[name] for name in stored if name.startswith(prefix)
            }:
                write_tensors(path, weights)
            else:
                path.unlink(missing_ok=True)


def _with_baseline(summary: Summary, training: Trainer) -> Summary:
    loss, dataset = training.config.loss, training.dataset
    if loss is None or not loss.needs_target:
        return summary
    guess = baseline_guess(dataset.encoding, dataset.training)
    metrics = baseline_metrics(dataset.encoding, guess, dataset.validation) if dataset.validation else {}
    baseline = {f"val_{name}": value for name, value in metrics.items()}
    return dataclasses.replace(summary, baseline=dict(baseline), baseline_guess=guess)


def _watching(scheduler: Scheduler | None) -> list[Any] | None:
    """The metric and the first rate of a scheduler that has a memory, which is void once either changes."""
    if scheduler is None or scheduler.watches is None:
        return None
    rate = getattr(scheduler, "learning_rate", None)
    return _watching(rate) if isinstance(rate, Scheduler) else [scheduler.watches, rate]


def _require_finite(metrics: Mapping[str, float], step: int) -> None:
    for name, value in metrics.items():
        if not math.isfinite(value):
            raise DivergedError(f"`{name}`", value, step)
