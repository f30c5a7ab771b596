"""Reading and writing a job's tensors, of which each rank may hold only a shard."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from lockgrad.core.tensor import Tensor
from lockgrad_cli.distributed.process_group import ProcessGroup
from lockgrad_cli.runs.checkpoints import LazyRows, RowSource

if TYPE_CHECKING:
    from lockgrad.shard import Partition


@dataclass(frozen=True)
class ShardedState:
    """Access to tensors as if they were whole, as they are with no partition. All ranks make each call."""

    group: ProcessGroup
    partition: "Partition | None"

    def rows(self, tensor: Tensor) -> RowSource:
        """The whole tensor. The ranks gather its rows on request, so all must ask for the same ones."""
        return self.partition.rows(tensor) if self.partition else tensor.array

    def load(self, tensor: Tensor, source: RowSource) -> None:
        with np.errstate(over="ignore"):  # What is too large for the tensor's type becomes infinite.
            if self.partition:
                self.partition.load(tensor, source)
            else:
                tensor.assign(source[()])

    def not_finite(self, tensors: Mapping[str, Tensor]) -> dict[str, float]:
        """NaN or infinity, for each tensor that holds one on any rank."""
        shards = (self.partition.local_array(t) if self.partition else t.array for t in tensors.values())
        # The extremes tell, with no array of flags the size of the shard.
        own = [np.abs([float(each.min(initial=0)), float(each.max(initial=0))]).max() for each in shards]
        worst = np.max(self.group.all_gather(own), axis=0).tolist()
        return {name: value for name, value in zip(tensors, worst, strict=True) if not math.isfinite(value)}

    def gather_to_leader(
        self, tensors: Mapping[str, Tensor], use: Callable[[Mapping[str, RowSource]], None]
    ) -> None:
        """Call `use` on rank 0 alone. The others meanwhile send it whichever rows it asks for."""
        whole = {name: self.rows(tensor) for name, tensor in tensors.items()}

        def ask(name: str, rows: slice | tuple[()]) -> Any:
            self.group.broadcast((name, rows))
            return whole[name][rows]

        if self.group.is_leader:
            use({name: LazyRows(each.shape, each.dtype, partial(ask, name)) for name, each in whole.items()})
            self.group.broadcast(None)
            return
        request: tuple[str, slice | tuple[()]] | None = None
        while request := self.group.broadcast(request):
            name, rows = request
            whole[name][rows]
