"""From a job's `parallel` section to the engine's partition of its model."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from lockgrad.optim import Optimizer
from lockgrad_cli.config import JobConfig
from lockgrad_cli.data import Encoding
from lockgrad_cli.distributed.devices import device_memory
from lockgrad_cli.distributed.process_group import ProcessGroup
from lockgrad_cli.model import Model

if TYPE_CHECKING:
    from lockgrad.shard import Partition


def partition_of(
    config: JobConfig, encoding: Encoding, model: Model, optimizers: Iterable[Optimizer], group: ProcessGroup
) -> "Partition":
    from lockgrad.shard import Machine, Partition

    parallel, hardware = config.parallel, config.parallel.hardware
    return Partition(
        "data" if parallel.strategy == "none" or parallel.devices == 1 else parallel.strategy,
        parallel.devices,
        tensors=model.module.named_tensors(),
        optimizers=list(optimizers),
        shards={node.name: shard for node in model.nodes if (shard := getattr(node.layer, "shard", None))},
        batch_size=None if encoding.prebatched else config.data.batch_size,
        split_optimizer=parallel.split_optimizer,
        machine=Machine(
            memory=device_memory(config, group),
            flops=hardware.gflops * 1e9,
            bandwidth=hardware.link_gb_per_second * 1e9,
            latency=hardware.link_latency_us * 1e-6,
        ),
    )


@contextlib.contextmanager
def blaming_shards(config: JobConfig, model: Model) -> Iterator[None]:
    """Turn the engine's refusal of a split into that of the key which asked for it."""
    from lockgrad.shard import ShardError

    try:
        yield
    except ShardError as error:
        path = next((node.path for node in model.nodes if node.name == error.layer), None)
        raise config.error(
            ("parallel",) if path is None else ("network", *path, "shard"), str(error)
        ) from None
