"""The training loop, from top to bottom: `Trainer.train` calls `run_steps`, which runs `_train_step`.

Every rank of a job runs it, and the ranks agree on whatever a clock or a signal decides.
"""

import dataclasses
import math
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from lockgrad.core.context import default_float
from lockgrad.core.tensor import Tensor
from lockgrad.errors import ArgumentError
from lockgrad.ir.dtypes import FLOAT64, INT64, Array, Spec
from lockgrad.messages import counted
from lockgrad.optim.averaging import WeightAverage
from lockgrad.optim.schedulers import RateSchedule
from lockgrad.step import Step
from lockgrad_cli.config import JobConfig, scheduled_rate, with_filled_scheduler
from lockgrad_cli.config.dump import recorded_values
from lockgrad_cli.data import Dataset
from lockgrad_cli.distributed.devices import device_memory, step_settings
from lockgrad_cli.distributed.process_group import SINGLE_PROCESS, ProcessGroup
from lockgrad_cli.distributed.sharding import ShardedState
from lockgrad_cli.errors import missing_package
from lockgrad_cli.memory import require_memory
from lockgrad_cli.model import weights
from lockgrad_cli.model.build import layer_key
from lockgrad_cli.train.batches import DataLoader, StepInputs, wants_even_batches
from lockgrad_cli.train.interrupts import Interrupt, InterruptedRunError
from lockgrad_cli.train.monitoring import validated_scores
from lockgrad_cli.train.objectives import build_objective
from lockgrad_cli.train.observer import Chunk, Observer
from lockgrad_cli.train.state import TrainState
from lockgrad_cli.train.validation import Validator
from lockgrad_cli.train.writer import RunWriter

if TYPE_CHECKING:
    from lockgrad.shard import Partition

CHUNK_SECONDS = 0.075
"""How long steps run between log writes: enough to hide Python's overhead, yet keep Ctrl-C prompt."""

MOST_STEPS = 2**53
"""A step's number must survive a reader of JSON that has only floats."""

MOST_PASSES = 256
"""A step is traced with each of its objective's `repeats` written out."""

_FASTEST_CHUNK_GROWTH = 16


class Trainer:
    """The objective, the optimizers, the schedule and the batches of one job, and the loop over them.

    Making one checks the config against the data and hands each part its own settings. It allocates
    nothing and only reads `dataset`, which many may share. `config` is the given one with the scheduler's
    defaults filled in. One process can measure a job for several devices; running it takes as many ranks.
    `one_host` says that all of those will be started on this machine.
    """

    def __init__(
        self,
        config: JobConfig,
        dataset: Dataset,
        group: ProcessGroup = SINGLE_PROCESS,
        *,
        one_host: bool = False,
    ) -> None:
        self.group, self.dataset, self._one_host = group, dataset, one_host
        self.objective = build_objective(config, dataset.encoding)
        self.objective.fit(dataset.training)
        self.model, prebatched = self.objective.model, dataset.encoding.prebatched
        batch_size = None if prebatched else config.data.batch_size
        self.length_key = "train.steps" if config.train.steps else "train.epochs"
        with config.blame():
            optimizers = self.objective.configure_optimizers(config.optimizer)
            self.loader = DataLoader(
                dataset.training,
                self.objective.fields,
                dtype=config.dtype,
                batch_size=batch_size,
                accumulate=config.train.accumulate,
                seed=config.seed if config.data.shuffle else None,
                even=wants_even_batches(self.model, config.train.even_batches, batch_size),
                augmentations=getattr(config.data, "augment", ()),
                masks=dataset.encoding.masks,
                buckets=getattr(config.data, "buckets", None),
                pretrained=bool(dataset.encoding.pretrained),
            )
            self.steps_per_epoch = self.loader.sampler.steps_per_epoch
            self.total_steps = config.train.steps or (config.train.epochs or 1) * self.steps_per_epoch
            if self.total_steps > MOST_STEPS:
                raise ArgumentError(self.length_key, f"a run may have at most {MOST_STEPS:,} steps")
            _check_passes(self.objective.repeats)
        self.config = config = with_filled_scheduler(config, self.total_steps, self.steps_per_epoch)
        schedule = RateSchedule(config.scheduler or scheduled_rate(config), self.steps_per_epoch)
        self.state = TrainState(
            self.model.module,
            optimizers,
            config.scheduler,
            schedule,
            self.total_steps,
            recorded_values(config),
            WeightAverage(self.model.module, config.train.ema) if config.train.ema else None,
            self.model.frozen_apart(),
        )
        # A tensor and not a constant, so that runs which differ in their seed share their compiled code.
        self._seed = Tensor(np.array(config.seed % 2**64, np.uint64).astype(INT64))

        settings = step_settings(config, group)
        self.partition = self.make_partition() if config.parallel.devices > 1 else None
        settings = dataclasses.replace(settings, partition=self.partition)
        self.sharded = ShardedState(group, self.partition)
        self.step = Step(self._train_step, settings)
        if self.partition:
            self._shard(self.partition)

        self.validator: Validator | None = None
        self.validate_every = config.train.validate_every or self.steps_per_epoch
        if dataset.validation is not None:
            batch_size = None if prebatched else config.data.validation_batch_size
            with config.blame():
                scores = validated_scores(config, self.objective, dataset)
            self.validator = Validator(
                self.objective,
                dataset.validation,
                settings,
                batch_size,
                config.seed,
                scores,
                average=self.state.average,
            )
        self.pruner: Callable[[TrainState], str | None] | None = None
        """A search's test after each validation, which gives the reason if the run is not worth finishing."""
        self.chunk_steps = 1
        """How many steps take about `CHUNK_SECONDS`, as far as `train` has found out."""
        self.last_saved = self._compile_seconds = 0.0

    def train(self, writer: RunWriter, observer: Observer, interrupt: Interrupt) -> None:
        """Run steps from the present state until the run is done, or raise a `TrainerError`."""
        state, group, checkpoint = self.state, self.group, self.config.checkpoint
        validate_every = self.validate_every if self.validator else None
        periods = [each for each in (self.total_steps, validate_every, checkpoint.every_steps) if each]
        self.last_saved = time.monotonic()
        observer.compiling()
        with interrupt.at_once(group.size == 1):
            self.prepare()
        state.compile_seconds += self._compile_seconds
        observer.started(self.config.name, state.steps, self.total_steps)

        while not self.finished and not (pruned := self._pruned()):
            if signal_number := next(filter(None, group.all_gather(interrupt.signal_number)), None):
                writer.save_checkpoint()
                raise InterruptedRunError(signal_number, state.steps)

            # Steps run in chunks, each up to the next thing that is due, or for about `CHUNK_SECONDS`.
            count = min(self.chunk_steps, *(period - state.steps % period for period in periods))
            start = time.perf_counter()
            chunk = self.run_steps(count)
            writer.log_steps(chunk)
            observer.stepped(chunk)
            seconds = time.perf_counter() - start
            state.train_seconds += seconds
            fitting = min(int(count * CHUNK_SECONDS / seconds), self.chunk_steps * _FASTEST_CHUNK_GROWTH)
            self.chunk_steps = group.broadcast(max(1, fitting))

            if validate_every and state.steps % validate_every == 0:
                state.schedule.validated(self._log_validation(writer, observer))

            due = checkpoint.every_steps and state.steps % checkpoint.every_steps == 0
            if due or group.broadcast((time.monotonic() - self.last_saved) / 60 >= checkpoint.every_minutes):
                writer.save_checkpoint()
                writer.summarize("running")
                self.last_saved = time.monotonic()

        # A longer run would not validate here, so the checkpoint that it may go on from is saved first.
        writer.save_checkpoint()
        reason = self.early_stop if state.steps < self.total_steps else None
        if self.validator and state.validated_step != state.steps:
            self._log_validation(writer, observer)
        if self.finished:
            writer.summarize("done", reason)
        else:
            writer.summarize("pruned", pruned)

    def run_steps(self, count: int) -> Chunk:
        """Run the next `count` steps, which `state.steps` counts only once they are logged.

        However steps are grouped into calls, the result is the same.
        """
        done, schedule, chunks = self.state.steps, self.state.schedule, []
        while (left := self.state.steps + count - done) > 0:
            # One call runs as many steps as have batches of one shape, and rates that are known.
            rates = schedule.rates(len(self.loader.sampler.following(done, left)))
            losses = self.step.many(self.step_inputs(done, rates))
            losses = self.group.broadcast(losses)  # They steer the schedule, and end a run that diverges.
            schedule.advance(losses[self.objective.loss_name])
            steps = np.arange(done + 1, done + 1 + len(rates))
            chunks.append(Chunk(steps, (steps - 1) // self.steps_per_epoch + 1, rates, losses))
            done += len(rates)
        return Chunk.joined(chunks)

    def step_inputs(self, done: int, rates: Array) -> StepInputs:
        """The inputs of the steps after `done`, one at each rate. Their batches must have one shape."""
        rows = self.loader.sampler.following(done, len(rates))
        return {"step": np.arange(done + 1, done + 1 + len(rates)), "rate": rates, **self.loader.inputs(rows)}

    def _train_step(self, /, step: Tensor, rate: Tensor, **inputs: Tensor) -> dict[str, Tensor]:
        """The function that `self.step` runs, traces or compiles."""
        self.model.module.train()
        with default_float(self.config.dtype):
            batches = self.loader.batches(inputs, self._seed, step)
            results = self.objective.train_step(batches, self.state.optimizers, rate)
            if self.state.average:
                self.state.average.update(step)
            return results | self._gradient_norms() if self.config.log.grad_norm else results

    def _gradient_norms(self) -> dict[str, Tensor]:
        """`grad_norm`, or one such as `generator_grad_norm` for each optimizer, as of its last update."""
        optimizers = self.state.optimizers.items()
        return {f"{key.removesuffix('optimizer')}grad_norm": each.gradient_norm() for key, each in optimizers}

    def advance(self, count: int) -> Chunk:
        """Run and count the next steps, with no log, validation or checkpoint."""
        chunk = self.run_steps(count)
        self.state.steps += count
        return chunk

    def validate(self) -> dict[str, float]:
        """The validation metrics, without a score that the rows leave undefined, as one class does `auc`."""
        assert self.validator is not None
        metrics, scorer = self.group.broadcast(self.validator.run()), self.objective.scorer()
        undefined = [name for name in scorer.names if math.isnan(metrics.get(name, 0))] if scorer else []
        return {f"val_{name}": value for name, value in metrics.items() if name not in undefined}

    def _log_validation(self, writer: RunWriter, observer: Observer) -> dict[str, float]:
        metrics = self.validate()
        writer.log_validation(metrics)
        observer.validated(self.state.steps, metrics)
        return metrics

    @property
    def finished(self) -> bool:
        return self.state.steps >= self.total_steps or self.early_stop is not None

    @property
    def early_stop(self) -> str | None:
        """The reason to stop before the last step, if there is one."""
        rule, count = self.config.train.early_stopping, self.state.validations_since_best
        if rule is None or count < rule.patience:
            return None
        return f"stopped early: no better {self.config.train.best_by} in {counted(count, 'validation')}"

    def _pruned(self) -> str | None:
        return (
            self.pruner(self.state) if self.pruner and self.state.validated_step == self.state.steps else None
        )

    def example_inputs(self) -> list[dict[str, Spec]]:
        """The inputs of each shape of train step that the run may take, the largest first."""
        counters = {"step": Spec((), INT64), "rate": Spec((), FLOAT64)}
        examples = [counters | each for each in self.loader.example_inputs()]
        sampler = self.loader.sampler
        wide = sum(width == sampler.width for width, _ in sampler.shapes())
        return examples if self.total_steps > sampler.wide_steps else examples[:wide]

    def shapes(self) -> list[tuple[Step, dict[str, Spec]]]:
        """The train step and the validation step, with example inputs for each of their shapes."""
        shapes = [(self.step, example) for example in self.example_inputs()]
        if validator := self.validator:
            shapes += [(validator.step, example) for example in validator.loader.example_inputs()]
        return shapes

    def memory(self) -> int:
        """An estimate of the bytes that a device takes, without data that is read by memory map."""
        return self.step.memory(**self.example_inputs()[0])

    def check(self) -> None:
        """Refuse a job that cannot be traced or is too large for the machine. Nothing is allocated."""
        if self.config.log.tensorboard and (missing := missing_package("tensorboard", "tensorboardX")):
            raise self.config.error("log.tensorboard", f"needs {missing}")
        ranks = self.config.parallel.devices if self._one_host else self.group.local_size
        advice = "make the network or `data.batch_size` smaller"
        if self.model.encoding:
            advice = "lower `data.batch_size`, or train fewer weights with `network.lora` or `network.freeze`"
        if self.partition:
            advice += ", or spread the ranks over more hosts; `trainer plan` shows what each holds"
        start = time.perf_counter()
        require_memory(self.memory(), "training", advice, ranks)
        for step, example in self.shapes():
            step.trace(**example)
        self._compile_seconds += time.perf_counter() - start

    def prepare(self) -> None:
        """Allocate and compile all that the first steps and the first validation would wait for."""
        if not self.partition:  # A split step allocates its own pieces.
            for tensor in self.state.tensors().values():
                tensor.writable_array()
        for step, example in self.shapes():
            start = time.perf_counter()
            step.compile(**example)
            self._compile_seconds += time.perf_counter() - start
            step.prepare(**example)

    def check_initial_weights(self) -> list[str]:
        """Refuse a `network.init_from` that does not fit, by its names and shapes alone. Returns notes."""
        with self.config.blame("network"):
            return weights.match_initial_weights(self.model, self.config.network).notes

    def load_initial_weights(self) -> list[str]:
        """Load the weights of `network.init_from` or of a pretrained model. Returns notes."""
        with self.config.blame("network"):
            return weights.load_initial_weights(self.model, self.config.network, self.sharded)

    def make_partition(self) -> "Partition":
        """The split of the model and its optimizers over the job's devices, yet to be planned."""
        from lockgrad.shard import Machine, Partition

        parallel, hardware = self.config.parallel, self.config.parallel.hardware
        shards = {built.name: getattr(built.layer, "shard", None) for built in self.model.layers}
        return Partition(
            "data" if parallel.strategy == "none" or parallel.devices == 1 else parallel.strategy,
            parallel.devices,
            tensors=self.model.module.named_tensors(),
            optimizers=[*filter(None, [self.state.average]), *self.state.optimizers.values()],
            shards={name: shard for name, shard in shards.items() if shard},
            batch_size=self.loader.batch_size,
            split_optimizer=parallel.split_optimizer,
            machine=Machine(
                memory=device_memory(self.config, self.group, one_host=self._one_host),
                flops=hardware.gflops * 1e9,
                bandwidth=hardware.link_gb_per_second * 1e9,
                latency=hardware.link_latency_us * 1e-6,
            ),
        )

    def _shard(self, partition: "Partition") -> None:
        """Plan the step for a full batch, which fixes how the state is split for the other steps too."""
        from lockgrad.shard import ShardError

        try:
            partition.plan(self.step.trace(**self.example_inputs()[0]))
        except ShardError as error:
            keys = {built.name: f"{layer_key(built.path)}.shard" for built in self.model.layers}
            raise self.config.error(keys.get(error.layer or "", "parallel"), str(error)) from None
        if self.group.communicator is not None:
            partition.join(self.group.communicator)


def _check_passes(factors: Mapping[str, int]) -> None:
    """Refuse too many passes in a step, at the config key that adds the most."""
    if (passes := math.prod(factors.values())) > MOST_PASSES:
        problem = f"makes {passes:,} passes through the network in a step; the limit is {MOST_PASSES}"
        raise ArgumentError(max(factors, key=factors.__getitem__), problem)
