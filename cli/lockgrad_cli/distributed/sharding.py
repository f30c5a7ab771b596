"""Reading and writing tensors of which each rank may hold only a piece, a block of rows at a time."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from lockgrad.core.tensor import Tensor
from lockgrad.ir.dtypes import Array, DType, Shape
from lockgrad_cli.distributed.process_group import ProcessGroup
from lockgrad_cli.runs.checkpoints import RowSource, row_blocks

if TYPE_CHECKING:
    from lockgrad.shard import Partition


@dataclass(frozen=True)
class ShardedState:
    """Every rank makes the same calls. Without a partition, the tensors are whole in this process."""

    group: ProcessGroup
    partition: "Partition | None"

    def rows(self, tensor: Tensor) -> RowSource:
        """The whole tensor, of which all the ranks must ask for the same rows together."""
        return self.partition.rows(tensor) if self.partition else tensor.array

    def load(self, tensor: Tensor, source: RowSource) -> None:
        with np.errstate(over="ignore"):  # What is too large for the tensor's type becomes infinite.
            if self.partition:
                self.partition.load(tensor, source)
            else:
                tensor.assign(source[()])

    def not_finite(self, tensors: Mapping[str, Tensor]) -> dict[str, float]:
        """NaN or infinity, for each tensor that holds one. It is the same on every rank."""
        faults = {}
        for name, tensor in tensors.items():
            rows = self.rows(tensor)
            worst = np.max([0.0, *(_extreme(rows[block]) for block in row_blocks(rows))])
            if not math.isfinite(worst):
                faults[name] = float(worst)
        return self.group.broadcast(faults)

    def gather_to_leader(
        self, tensors: Mapping[str, Tensor], use: Callable[[Mapping[str, RowSource]], None]
    ) -> None:
        """Call `use` on rank 0 alone. The others meanwhile send it whichever rows it asks for."""
        whole = {name: self.rows(tensor) for name, tensor in tensors.items()}
        if self.group.is_leader:
            use({name: _Requested(self.group, name, rows) for name, rows in whole.items()})
            self.group.broadcast(None)
            return
        request: tuple[str, slice | tuple[()]] | None = None
        while request := self.group.broadcast(request):
            name, block = request
            whole[name][block]


@dataclass(frozen=True)
class _Requested:
    """Rank 0's side of a tensor: it tells the others which rows it is about to gather."""

    group: ProcessGroup
    name: str
    whole: RowSource

    @property
    def shape(self) -> Shape:
        return self.whole.shape

    @property
    def dtype(self) -> DType:
        return self.whole.dtype

    def __getitem__(self, block: slice | tuple[()], /) -> Any:
        self.group.broadcast((self.name, block))
        return self.whole[block]


def _extreme(block: Array) -> float:
    # The extremes tell, with no array of flags the size of the block.
    return float(np.maximum(abs(float(block.min())), abs(float(block.max())))) if block.size else 0.0
