"""`JobConfig`, and those of its sections that have no `type`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from annotated_types import MinLen

from lockgrad.component import Count, Fraction, Natural, Positive
from lockgrad.errors import ArgumentError
from lockgrad.nn.losses import Loss
from lockgrad.optim import Adam, Optimizer
from lockgrad.optim.schedulers import Scheduler
from lockgrad.specs.network import KeyPath
from lockgrad.step import CpuTarget
from lockgrad_cli.config.document import ConfigError, Entry
from lockgrad_cli.config.hints import Pattern
from lockgrad_cli.config.networks import NetworkConfig, PythonNetwork
from lockgrad_cli.data import Source
from lockgrad_cli.runs.metrics import VALIDATION_PREFIX

DeviceName = Annotated[str, Pattern("^(cpu|auto|cuda(:[0-9]{1,4})?)$", "`cpu`, `cuda`, `cuda:N` or `auto`")]


@dataclass(frozen=True, kw_only=True)
class EarlyStopping:
    """Ends the run once validation stops improving."""

    patience: Count = 3
    """The run is done at this many validations in a row with no better `train.monitor`."""


@dataclass(frozen=True, kw_only=True)
class Train:
    """How long to train, and how often to validate."""

    epochs: Count | None = None
    """How many times to pass over the data. Default: 1, unless `steps` is given."""
    steps: Count | None = None
    """How many updates to make, in place of `epochs`, passing over the data as often as that takes."""
    accumulate: Count = 1
    """How many batches each update is averaged over."""
    even_batches: bool | None = None
    """Whether an epoch's rows are shared evenly among its batches. Default: if batch norm trains."""
    ema: Fraction | None = None
    """The decay, such as 0.99, of an average of the weights, which is validated and saved in their place."""
    validate_every: Count | None = None
    """The steps between validations. Default: after each epoch. The last step is always validated."""
    early_stopping: EarlyStopping | None = None
    """Ends the run once validation stops improving. Needs `data.validation`."""
    monitor: str | None = None
    """The metric that picks the best weights, stops early and ranks a sweep. Default: `val_loss`."""
    metrics: list[str] | None = None
    """More metrics for each validation to log, such as `val_f1`. Default: `val_auc`, for two classes."""

    @property
    def best_by(self) -> str:
        return self.monitor or "val_loss"

    def __post_init__(self) -> None:
        object.__setattr__(self, "monitor", None if self.monitor is None else _validated(self.monitor))
        object.__setattr__(self, "metrics", self.metrics and [*map(_validated, self.metrics)])
        if self.epochs is not None and self.steps is not None:
            raise ArgumentError("steps", "give either `epochs` or `steps`, not both")
        if self.epochs is None and self.steps is None:
            object.__setattr__(self, "epochs", 1)


def _validated(metric: str) -> str:
    """A validation metric's name in the log. A config may spell it as `eval` does, without the prefix."""
    return VALIDATION_PREFIX + metric.removeprefix(VALIDATION_PREFIX)


@dataclass(frozen=True, kw_only=True)
class Log:
    """What a run logs besides its losses, and where."""

    grad_norm: bool = False
    """Whether each step logs the joint norm of its gradients, before any clipping."""
    tensorboard: bool = False
    """Whether the run folder gets an event file for TensorBoard. Needs the extra `tensorboard`."""


@dataclass(frozen=True, kw_only=True)
class CheckpointConfig:
    """When to save what `trainer resume` needs. The last step is always saved."""

    every_steps: Count | None = None
    """The steps between checkpoints. Default: by time alone."""
    every_minutes: Positive = 5.0
    """The longest time between checkpoints."""
    keep: Count = 3
    """How many of the latest checkpoints to keep."""


@dataclass(frozen=True, kw_only=True)
class Cuda:
    """What counts only on a GPU."""

    check_first_step: bool = True
    """Whether a run first checks one step against the CPU, and stops if they differ."""
    tf32: bool = False
    """Whether large float32 products may round their factors to 10 bits of fraction, for speed."""


@dataclass(frozen=True, kw_only=True)
class Hardware:
    """What `auto` and `trainer plan` assume of each device, and of the links between them."""

    memory_gb: Positive | None = None
    """A device's memory. Default: its GPU's, or an even share of its machine's."""
    gflops: Positive = 100.0
    """A device's speed in a matrix product."""
    link_gb_per_second: Positive = 5.0
    """How fast a device sends."""
    link_latency_us: Positive = 10.0
    """The microseconds that the smallest message takes."""


@dataclass(frozen=True, kw_only=True)
class Parallel:
    """How the job is split over devices."""

    strategy: Literal["none", "data", "semi_auto", "auto"] = "none"
    """`data` splits the batch, `semi_auto` follows the layers' `shard` keys, and `auto` chooses."""
    devices: Count = 1
    """How many devices share the job. Each is a process: an MPI rank."""
    split_optimizer: bool = False
    """Whether the devices divide the optimizer's state for the parameters that each holds whole."""
    hardware: Hardware = field(default_factory=Hardware)
    """What `auto` and `trainer plan` assume of each device, and of the links between them."""

    def __post_init__(self) -> None:
        if self.strategy == "none" and self.devices > 1:
            problem = f"must be 1 under `strategy: none`; for {self.devices} devices, choose a strategy"
            raise ArgumentError("devices", problem)


@dataclass(frozen=True, kw_only=True)
class JobConfig:
    """One training job."""

    name: Annotated[str, MinLen(1)] = "job"
    """What the run is called. A config file's default is its own name, without the suffix."""
    seed: Natural = 0
    """Fixes the first weights, the shuffling, the validation share, dropout and noise."""
    mode: Literal["eager", "graph", "static"] = "static"
    """`eager` runs op by op, `graph` runs the traced step on the same kernels, and `static` compiles it."""
    device: DeviceName = "cpu"
    """Where the step runs. `auto` takes a GPU if one works, and otherwise the CPU."""
    dtype: Literal["float32", "float64"] = "float32"
    """The precision of the weights and of the arithmetic."""
    threads: Count | Literal["auto"] = "auto"
    """How many threads a compiled step uses, which changes no bit of it. A machine's ranks divide them."""
    cpu_target: CpuTarget = "native"
    """The instruction set that a step is compiled for. `native` uses all that this CPU has."""
    cuda: Cuda = field(default_factory=Cuda)
    """What counts only on a GPU."""
    data: Source
    """Where the rows come from, and how they are batched."""
    network: NetworkConfig
    """The model to train."""
    loss: Loss | None = None
    """What training minimizes. A GAN takes none, nor does a Python model with its own `loss` method."""
    optimizer: Optimizer = field(default_factory=Adam)
    """How gradients move the weights."""
    scheduler: Scheduler | None = None
    """How the learning rate changes. Default: it stays at the optimizer's."""
    scheduler_defaults: Literal["standard", "proposed"] = "standard"
    """With `proposed`, the scheduler's arguments that are left out suit the run's rate and length."""
    parallel: Parallel = field(default_factory=Parallel)
    """How the job is split over devices."""
    train: Train = field(default_factory=Train)
    """How long to train, and how often to validate."""
    checkpoint: CheckpointConfig = field(default_factory=CheckpointConfig)
    """When to save what `trainer resume` needs."""
    log: Log = field(default_factory=Log)
    """What a run logs besides its losses, and where."""

    _document: Entry = field(default=Entry({}), compare=False, repr=False)
    _derived: frozenset[str] = field(default=frozenset(), compare=False, repr=False)

    @property
    def optimizers(self) -> dict[str, Optimizer]:
        """The optimizers that the job uses, by their dotted keys. The scheduler sets the first's rate."""
        places = self.network.own_optimizers or {"optimizer": None}
        return {key if own else "optimizer": own or self.optimizer for key, own in places.items()}

    @property
    def draws_folds(self) -> bool:
        """Whether the job validates out of fold: its network holds out folds, and it has no other way."""
        return bool(self.network.folds) and getattr(self.data, "validation", None) is None

    @property
    def has_own_loss(self) -> bool:
        """Whether the loss is left to a method of the model."""
        return self.loss is None and isinstance(self.network, PythonNetwork)

    def derives(self, key: str) -> bool:
        """Whether the value of a key such as `scheduler.T_max` follows from other settings."""
        return key in self._derived

    def error(self, key: str | KeyPath, problem: str) -> ConfigError:
        """The error for a key such as `network.layers.2.out`, with the file and line that set it."""
        dotted = key if isinstance(key, str) else ".".join(map(str, key))
        return ConfigError([self._document.problem_at(dotted, problem)])

    @contextmanager
    def blame(self, section: str = "") -> Iterator[None]:
        """Turn an `ArgumentError` about a key within `section` into a `ConfigError` that cites its line."""
        try:
            yield
        except ArgumentError as error:
            raise self.error(f"{section}.{error.key}", error.problem) from None


def conflicts(sections: Mapping[str, Any], network_type: Any) -> Iterator[ArgumentError]:
    """The ways in which sections contradict each other. Invalid sections and types are absent or None."""
    if network_type is not None and "loss" in sections:
        yield from network_type.check_loss(sections["loss"])
    draws_folds = "network" in sections and sections["network"].folds
    if "data" in sections and sections["data"].validation is None and not draws_folds:
        advice = "needs validation data; add `data.validation`, such as `validation: 0.1`"
        for key in ("early_stopping", "monitor", "metrics"):
            if "train" in sections and getattr(sections["train"], key):
                yield ArgumentError(f"train.{key}", advice)
        watched = sections["scheduler"].watches if sections.get("scheduler") else None
        if watched not in (None, "loss"):
            yield ArgumentError("scheduler.monitor", f"`{watched}` {advice}")
