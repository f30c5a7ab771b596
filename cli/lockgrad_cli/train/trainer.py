"""`Trainer`: a job that can be stepped. It knows no files or terminals."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from lockgrad.core.context import default_float
from lockgrad.core.random import RandomStream
from lockgrad.core.tensor import Tensor
from lockgrad.ir.dtypes import FLOAT64, INT64, Array, Spec
from lockgrad.nn import BatchNorm, Module
from lockgrad.optim.schedulers import RateSchedule
from lockgrad.step import Step
from lockgrad_cli.config import JobConfig, scheduled_rate, with_filled_scheduler
from lockgrad_cli.data import Dataset
from lockgrad_cli.distributed.devices import step_settings
from lockgrad_cli.distributed.process_group import SINGLE_PROCESS, ProcessGroup
from lockgrad_cli.distributed.sharding import ShardedState
from lockgrad_cli.distributed.splitting import blaming_shards, partition_of
from lockgrad_cli.memory import require_memory
from lockgrad_cli.model import Model, build_model
from lockgrad_cli.train.batches import Series, batching
from lockgrad_cli.train.objectives.base import Part, make_update
from lockgrad_cli.train.observer import Chunk
from lockgrad_cli.train.validation import Validator, fields_read

if TYPE_CHECKING:
    from lockgrad.shard import Partition

MOST_STEPS = 2**53
"""A step's number must survive a reader of JSON that has only floats."""

MOST_PASSES = 256
"""A step is traced with each of its passes through the network written out."""


class Trainer:
    """The model, the optimizers, the schedule and the batches of one job.

    Making one allocates nothing and only reads `dataset`, which many may share. `config` is the given one
    with the scheduler's defaults filled in. A job for several devices can be measured by one process, and
    stepped only by a `group` of as many.
    """

    def __init__(self, config: JobConfig, dataset: Dataset, group: ProcessGroup = SINGLE_PROCESS) -> None:
        self.group, self.dataset = group, dataset
        encoding = dataset.encoding
        self.model = build_model(config, encoding)
        self.order, self.feed = batching(
            dataset.training,
            fields_read(config, self.model, encoding),
            dtype=config.dtype,
            batch_size=None if encoding.prebatched else config.data.batch_size,
            accumulate=config.train.accumulate,
            seed=config.seed if config.data.shuffles else None,
            even=_has_even_batches(config, self.model, encoding.prebatched),
        )
        self.steps_per_epoch = self.order.steps_per_epoch
        self.total_steps = config.train.steps or (config.train.epochs or 1) * self.steps_per_epoch
        self.steps_done = 0
        self.compile_seconds = 0.0
        self.length_key = "train.steps" if config.train.steps else "train.epochs"
        if self.total_steps > MOST_STEPS:
            raise config.error(self.length_key, f"a run may have at most {MOST_STEPS:,} steps")
        _check_passes(config)
        self.config = with_filled_scheduler(config, self.total_steps, self.steps_per_epoch)
        self.schedule = RateSchedule(self.config.scheduler or scheduled_rate(config), self.steps_per_epoch)
        self.update = make_update(config, self.model, encoding.target)
        # A tensor and not a constant, so that runs which differ in their seed share their compiled code.
        self._seed = Tensor(np.array(config.seed % 2**64, np.uint64).astype(INT64))
        self.partition: Partition | None = None
        settings = step_settings(config, group)
        if config.parallel.devices > 1:
            self.partition = partition_of(
                config, encoding, self.model, self.update.optimizers.values(), group
            )
            settings = dataclasses.replace(settings, partition=self.partition)
        self.sharded = ShardedState(group, self.partition)
        self.step = Step(self._train_step, settings)
        if self.partition:
            self._split(self.partition)
        self.validation: Validator | None = None
        if dataset.validation is not None:
            self.validation = Validator(config, self.model, encoding, dataset.validation, settings)
            _check_watched_metrics(config, self.validation)

    def advance(self, count: int) -> Chunk:
        """Run the next `count` steps. However they are grouped into calls, the result is the same."""
        end, chunks = self.steps_done + count, []
        while self.steps_done < end:
            chunks.append(self._advance_at_once(end - self.steps_done))
        return Chunk.joined(chunks)

    def validate(self) -> dict[str, float]:
        assert self.validation is not None
        return {f"val_{name}": value for name, value in self.group.broadcast(self.validation.run()).items()}

    def state(self) -> dict[str, Tensor]:
        """Every tensor that a step changes, as `model/NAME` and `optimizer/NAME`. They are not copies."""
        groups = {prefix: optimizer.named_tensors() for prefix, optimizer in self.update.optimizers.items()}
        groups["model"] = self.model.module.named_tensors()
        return {f"{prefix}/{name}": each for prefix, group in groups.items() for name, each in group.items()}

    def examples(self) -> list[dict[str, Spec]]:
        """The inputs of each shape of step that the run takes: the one with more rows first."""
        widths = [self.order.width, self.order.last_width][: 1 + (self.total_steps > self.order.wide_steps)]
        counters = {"step": Spec((), INT64), "rate": Spec((), FLOAT64)}
        return [counters | self.feed.example(width) for width in dict.fromkeys(widths)]

    def shapes(self) -> list[tuple[Step, dict[str, Spec]]]:
        """Each step that the run takes, with the inputs of each of its shapes."""
        shapes = [(self.step, example) for example in self.examples()]
        if self.validation is not None:
            shapes += [(self.validation.step, example) for example in self.validation.examples()]
        return shapes

    def step_inputs(self, done: int, rates: Array) -> Series:
        """For the steps after `done`, one at each rate. Their batches must have one shape."""
        steps = np.arange(done + 1, done + 1 + len(rates))
        return {"step": steps, "rate": rates, **self.feed.series(self.order.following(done, len(rates)))}

    def memory(self) -> int:
        """An estimate of the bytes that a device takes, without data that is read by memory map."""
        return self.step.memory(**self.examples()[0])

    def check(self, ranks: int | None = None) -> None:
        """Refuse a job that cannot be traced or is too large for the machine. Nothing is allocated.

        `ranks` are to share the machine: by default, those of the team that do.
        """
        advice = "make the network or `data.batch_size` smaller"
        if self.partition:
            advice += ", or spread the ranks over more hosts; `trainer plan` shows what each holds"
        with self._compiling():
            require_memory(self.memory(), "training", advice, ranks or self.group.local_size)
            for step, example in self.shapes():
                step.trace(**example)

    def prepare(self) -> None:
        """Do all that the first steps and the first validation would otherwise wait for."""
        if not self.partition:  # A split step allocates its own pieces.
            for tensor in self.state().values():
                tensor.writable_array()
        for step, example in self.shapes():
            with self._compiling():
                step.compile(**example)
            step.prepare(**example)

    @contextlib.contextmanager
    def _compiling(self) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.compile_seconds += time.perf_counter() - start

    def _split(self, partition: "Partition") -> None:
        """The step for a full batch fixes how the state is split, for the other steps too."""
        with blaming_shards(self.config, self.model):
            partition.plan(self.step.trace(**self.examples()[0]))
        if self.group.communicator is not None:
            partition.join(self.group.communicator)

    def _advance_at_once(self, limit: int) -> Chunk:
        """One call of the step, for as long as the batches keep their shape and the rates are known."""
        rates = self.schedule.rates(len(self.order.following(self.steps_done, limit)))
        steps = np.arange(self.steps_done + 1, self.steps_done + 1 + len(rates))
        losses = self.step.many(self.step_inputs(self.steps_done, rates))
        losses = self.group.broadcast(losses)  # They steer the schedule, and end a run that diverges.
        self.schedule.advance(losses[self.update.watched])
        self.steps_done += len(steps)
        return Chunk(steps, (steps - 1) // self.steps_per_epoch + 1, rates, losses)

    def _train_step(self, /, step: Tensor, rate: Tensor, **inputs: Tensor) -> dict[str, Tensor]:
        self.model.module.train()
        with default_float(self.config.dtype):
            batches = self.feed.batches(inputs)
            return self.update(
                [Part(each, RandomStream(self._seed, step, first_row=each.first_row)) for each in batches],
                rate,
            )


def _has_even_batches(config: JobConfig, model: Model, prebatched: bool) -> bool:
    """Batch norm learns noise from a batch of very few rows, so it asks for even batches by default."""
    given = config.train.even_batches
    if given and prebatched:
        raise config.error("train.even_batches", "cannot regroup prebatched data; remove this key")
    if given is False or prebatched:
        return False
    for node in model.nodes:
        if _measures_batch(node.module) and config.data.batch_size * math.prod(node.shape[2:]) == 1:
            problem = f"is 1, and batch norm (`{node.name}`) cannot measure the spread of one row"
            raise config.error("data.batch_size", f"{problem}; raise it, or use `layer_norm`")
    return given or any(map(_measures_batch, [model.module, *model.module.named_modules().values()]))


def _measures_batch(module: Module | None) -> bool:
    return isinstance(module, BatchNorm) and not module.frozen


def _check_passes(config: JobConfig) -> None:
    rounds = getattr(config.network, "discriminator_steps", 1)
    if config.train.accumulate * rounds > MOST_PASSES:
        key = "train.accumulate" if config.train.accumulate > rounds else "network.discriminator_steps"
        passes = f"{config.train.accumulate * rounds:,} passes through the network"
        raise config.error(key, f"makes {passes} in a step; the limit is {MOST_PASSES}")


def _check_watched_metrics(config: JobConfig, validation: Validator) -> None:
    given = [f"val_{name}" for name in validation.metric_names]
    watched = {
        "train.early_stopping": config.train.early_stopping and "val_loss",
        "scheduler.monitor": config.scheduler and config.scheduler.watches,
    }
    for key, name in watched.items():
        if name not in (None, "loss", *given):
            raise config.error(
                key, f"watches `{name}`, and this job's validation gives {' and '.join(given)}"
            )
