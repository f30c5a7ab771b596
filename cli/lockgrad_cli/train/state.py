"""`TrainState`: all that a checkpoint holds of a run."""

import dataclasses
from collections.abc import Collection
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from lockgrad.core.tensor import Tensor
from lockgrad.nn import Module
from lockgrad.optim import Optimizer
from lockgrad.optim.averaging import WeightAverage
from lockgrad.optim.schedulers import RateSchedule, Scheduler
from lockgrad_cli.distributed.sharding import ShardedState
from lockgrad_cli.errors import InputError
from lockgrad_cli.runs.checkpoints import Checkpoint, stored_tensors, verify
from lockgrad_cli.runs.folder import RunFolder


@dataclass
class TrainState:
    """A run's weights, optimizers and progress. A checkpoint stores the keyword-only fields by name."""

    module: Module
    optimizers: dict[str, Optimizer]
    scheduler: Scheduler | None
    schedule: RateSchedule
    total_steps: int
    fixed: dict[str, Any]
    """The settings that a resumed run must not change."""
    average: WeightAverage | None = None
    frozen: Collection[str] = ()
    """The model's tensors that no checkpoint holds, since the run has one copy of them."""
    _: KW_ONLY
    steps: int = 0
    """How many steps are done."""
    final: dict[str, float] = field(default_factory=dict)
    """The latest value of each metric."""
    best: dict[str, float] = field(default_factory=dict)
    """The step and the metrics of the best validation, by `train.monitor`."""
    validated_step: int = 0
    validations_since_best: int = 0
    train_seconds: float = 0.0
    compile_seconds: float = 0.0

    def tensors(self) -> dict[str, Tensor]:
        """Every tensor that a step changes, as `model/NAME`, `optimizer/NAME` and `ema/NAME`; no copies."""
        owners: dict[str, Optimizer | Module | WeightAverage] = {**self.optimizers, "model": self.module}
        owners |= {"ema": self.average} if self.average else {}
        return {
            f"{prefix}/{name}": tensor
            for prefix, owner in owners.items()
            for name, tensor in owner.named_tensors().items()
        }

    def saved_tensors(self) -> dict[str, Tensor]:
        """Those of `tensors` that a checkpoint holds."""
        frozen = {f"model/{name}" for name in self.frozen}
        return {name: tensor for name, tensor in self.tensors().items() if name not in frozen}

    def frozen_tensors(self) -> dict[str, Tensor]:
        return {name: tensor for name, tensor in self.module.named_tensors().items() if name in self.frozen}

    def weights(self) -> dict[str, Tensor]:
        """The model's tensors as they are validated and used: their averages, where they have one."""
        own = {name: each for name, each in self.module.named_tensors().items() if name not in self.frozen}
        return own | (self.average.named_tensors() if self.average else {})

    def metadata(self) -> dict[str, Any]:
        """All but the tensors, as JSON data. The keys are part of the checkpoint format."""
        progress = {each.name: getattr(self, each.name) for each in dataclasses.fields(self) if each.kw_only}
        schedule, watching = self.schedule.state(), _watched(self.scheduler)
        return {"standing": progress, "schedule": schedule, "watching": watching, "fixed": self.fixed}

    def load(self, checkpoint: Checkpoint, folder: RunFolder, sharded: ShardedState) -> None:
        tensors = dict(checkpoint.tensors)
        if self.frozen:
            sharded.group.run_on_leader(lambda: verify(folder.frozen_path))
            tensors |= {f"model/{name}": each for name, each in stored_tensors(folder.frozen_path).items()}
        for name, tensor in self.tensors().items():
            stored = tensors.get(name)
            if stored is None or stored.shape != tensor.shape:
                problem = f"the job now needs `{name}`, which its checkpoint does not hold"
                raise InputError(f"cannot resume: {problem}")
            sharded.load(tensor, stored)
        schedule = checkpoint.state["schedule"]
        if checkpoint.state["watching"] != _watched(self.scheduler):
            schedule = self.schedule.state() | {"steps": checkpoint.step}
        self.schedule.load_state(schedule)
        vars(self).update(checkpoint.state["standing"])


def _watched(scheduler: Scheduler | None) -> list[Any] | None:
    """The metric and the first rate of a scheduler that watches one. If either changes, it starts afresh."""
    if scheduler is None or scheduler.watches is None:
        return None
    rate = getattr(scheduler, "learning_rate", None)
    return _watched(rate) if isinstance(rate, Scheduler) else [scheduler.watches, rate]
