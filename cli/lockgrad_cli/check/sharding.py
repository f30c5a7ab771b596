"""What `trainer plan` finds out about a job's split. It starts no rank and allocates no tensor."""

import dataclasses
from typing import Any

from lockgrad_cli.config import JobConfig
from lockgrad_cli.data import Dataset
from lockgrad_cli.distributed.devices import device_memory
from lockgrad_cli.train.trainer import Trainer


class ShardingReport:
    """A job's sharding plan for a full batch, and whether it fits in a device's memory."""

    def __init__(self, config: JobConfig, dataset: Dataset) -> None:
        self.trainer = trainer = Trainer(config, dataset)
        partition = trainer.partition or trainer.make_partition()
        self.plan = partition.plan(trainer.step.trace(**trainer.example_inputs()[0]))
        self.memory_limit = device_memory(config, trainer.group)
        self.fits = self.plan.memory <= self.memory_limit

    def as_tree(self) -> dict[str, Any]:
        config, plan = self.trainer.config, self.plan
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
