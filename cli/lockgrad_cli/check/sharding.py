"""What `trainer plan` finds out about a job's split. It starts no rank and allocates no tensor."""

import dataclasses
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from lockgrad_cli.config import JobConfig
from lockgrad_cli.data import Dataset
from lockgrad_cli.distributed.devices import device_memory
from lockgrad_cli.train.trainer import Trainer

if TYPE_CHECKING:
    from lockgrad.shard import ShardingPlan


@dataclass(frozen=True)
class ShardingReport:
    training: Trainer
    plan: "ShardingPlan"
    """Of the train step for a full batch."""

    @classmethod
    def of(cls, config: JobConfig, dataset: Dataset) -> "ShardingReport":
        training = Trainer(config, dataset)
        partition = training.partition or training.make_partition()
        return cls(training, partition.plan(training.step.trace(**training.example_inputs()[0])))

    @property
    def memory_limit(self) -> int:
        return device_memory(self.training.config, self.training.group)

    @property
    def fits(self) -> bool:
        return self.plan.memory <= self.memory_limit

    def as_tree(self) -> dict[str, Any]:
        config, plan = self.training.config, self.plan
        return {
            "name": config.name,
            "strategy": config.parallel.strategy,
            "devices": config.parallel.devices,
            "bytes_per_step": plan.bytes_per_step,
            "parameter_bytes": plan.parameter_bytes,
            "state_bytes": plan.state_bytes,
            "memory_bytes": plan.memory,
            "fits": self.fits,
            "predicted_seconds": {
                "compute": plan.compute_seconds,
                "communication": plan.communication_seconds,
                "step": plan.seconds,
            },
            "layers": [
                {"name": name, "shard": layout.operands, "output": layout.output, "partial": layout.partial}
                for name, layout in plan.layers.items()
            ],
            "tensors": plan.tensors,
            "collectives": [dataclasses.asdict(each) for each in plan.collectives],
        }
