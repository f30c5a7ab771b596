"""`Partition`: how one model is split over the devices, and the pieces of its tensors that a rank holds."""

import math
import weakref
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, NoReturn, Protocol, get_args

import numpy as np

from lockgrad.core.storage import Deferred
from lockgrad.core.tensor import Tensor
from lockgrad.errors import ArgumentError, ShapeError
from lockgrad.ir.dtypes import Array, DType, Shape, Spec
from lockgrad.ir.graph import Graph
from lockgrad.ir.scan import Scan
from lockgrad.optim import Optimizer
from lockgrad.optim.averaging import WeightAverage
from lockgrad.runtime import Indexed, Program
from lockgrad.shard.analysis import GraphAnalysis
from lockgrad.shard.auto import Scheme, SchemeSearch
from lockgrad.shard.collectives import Message, Pack, packed
from lockgrad.shard.layout import Box, Layout, Mesh
from lockgrad.shard.local import LAST_TURN, localize
from lockgrad.shard.loops import with_flat_loops
from lockgrad.shard.plan import ShardingPlan, plan_sharding
from lockgrad.shard.propagation import Placed, StateLayouts, propagate
from lockgrad.shard.requests import Shard, ShardError, check_sizes, requested
from lockgrad.shard.transfers import Machine

if TYPE_CHECKING:
    from mpi4py import MPI

    from lockgrad.shard.transport import Transport


Strategy = Literal["data", "semi_auto", "auto"]

_BLOCK = 1 << 20  # elements


class RowSource(Protocol):
    """A tensor that gives a range of its rows on request, or all of itself for `()`."""

    @property
    def shape(self) -> Shape: ...

    @property
    def dtype(self) -> DType: ...

    def __getitem__(self, rows: slice | tuple[()], /) -> Any: ...


class Piece:
    """One rank's piece of a split tensor. The tensor itself then has a shape but no numbers."""

    def __init__(self, whole: Tensor, box: Box) -> None:
        self.whole, self.box = whole, box
        self.tensor = Tensor(Deferred.filled(Spec(box.shape, whole.dtype), 0), name=whole.name)
        self.tensor.on_host = whole.on_host
        self._emptied = Deferred(whole.spec, _refuse)

    def refresh(self) -> None:
        """Take this rank's share of the initial value, or of one that was assigned since."""
        if self.whole.value is not self._emptied:
            self.load(lambda rows: _rows_of(self.whole, rows))

    def load(self, read_rows: Callable[[slice], Any]) -> None:
        array, (rows, *others) = self.tensor.writable_array(), self.box.slices
        step = max(_BLOCK // math.prod(self.whole.shape[1:]), 1)
        for start in range(rows.start, rows.stop if array.size else 0, step):
            stop = min(start + step, rows.stop)
            array[start - rows.start : stop - rows.start] = read_rows(slice(start, stop))[:, *others]
        self.whole.value = self._emptied


def _rows_of(tensor: Tensor, rows: slice) -> Array:
    """Some rows of a tensor. Of an initial value, no others are computed."""
    if not isinstance(value := tensor.value, Deferred):
        return tensor.array[rows]
    row_shape = value.spec.shape[1:]
    first = rows.start * math.prod(row_shape)
    block = Spec((rows.stop - rows.start, *row_shape), value.spec.dtype)
    return Deferred(block, lambda start, stop: value.elements(first + start, first + stop)).materialize()


@dataclass(frozen=True)
class _Gathered:
    """The whole of a split tensor. All the ranks must ask for the same rows together."""

    shape: Shape
    dtype: DType
    piece: Piece
    layout: Layout
    mesh: Mesh
    communicator: "MPI.Intracomm"

    def __getitem__(self, rows: slice | tuple[()], /) -> Array:
        wanted = range(self.shape[0])[rows or slice(None)]
        block = Box((wanted.start, *(0 for _ in self.shape[1:])), (len(wanted), *self.shape[1:]))
        boxes = [self.mesh.box(self.shape, self.layout, rank) for rank in range(self.mesh.devices)]
        senders = {box: rank for rank, box in enumerate(boxes)}  # One of those that hold the same piece.
        self.piece.refresh()
        mine, sends = self.piece.box.overlap(block), senders[self.piece.box] == self.communicator.rank
        blocks = self.communicator.allgather(self.piece.tensor.array[mine.slices] if sends else None)
        result = np.empty(block.shape, self.dtype)
        for box, rank in senders.items():
            if (overlap := block.overlap(box)).size:
                result[overlap.slices] = blocks[rank]
        return result


def _refuse(start: int, stop: int) -> NoReturn:
    raise ShardError("this tensor is split over the devices; read it through its partition's `rows`")


class _SplitStep(NamedTuple):
    placed: Placed
    packs: list[Pack]
    plan: ShardingPlan


class Partition:
    """One model's split, for each `Step` that uses it. All ranks must make the same calls, in order.

    `tensors` are the model's, and `shards` are by layer. A `shard` must divide `batch_size`, if that is
    given, in place of the first axis of its layer's input. `split_optimizer` divides the optimizers'
    state among the devices that hold the same piece of a parameter.
    """

    def __init__(
        self,
        strategy: Strategy,
        devices: int,
        *,
        tensors: Mapping[str, Tensor],
        optimizers: Iterable[Optimizer | WeightAverage] = (),
        shards: Mapping[str, Shard] | None = None,
        batch_size: int | None = None,
        split_optimizer: bool = False,
        machine: Machine | None = None,
    ) -> None:
        if strategy not in get_args(Strategy):
            choices = ", ".join(get_args(Strategy))
            raise ArgumentError("strategy", f"must be one of {choices}, not `{strategy}`")
        if devices < 1:
            raise ArgumentError("devices", f"must be at least 1, not {devices}")
        self.strategy, self.mesh, self.machine = strategy, Mesh.of(devices), machine or Machine()
        self._tensors, self._batch_size = dict(tensors), batch_size
        self._shards = {} if strategy == "data" else dict(shards or {})
        slots = {slot: parameter for each in optimizers for slot, parameter in each.slots().items()}
        self._owned = {*tensors.values(), *slots}
        splittable = set() if strategy == "data" else set(tensors.values())
        self._storage = StateLayouts(self.mesh, splittable, slots, split_optimizer)
        self._scheme = Scheme(len(self.mesh.sizes), {})
        self._splits: dict[Graph, _SplitStep] = {}
        self._messages: dict[Tensor, Message] = {}
        self._pieces: dict[Tensor, Piece] = {}
        self._transport: Transport | None = None

    def plan(self, graph: Graph) -> ShardingPlan:
        """What a step will send and hold. It needs no MPI. The first graph fixes how tensors are stored."""
        return self._split(graph).plan

    def join(self, communicator: "MPI.Intracomm") -> None:
        """Make this process the device with its rank. Until then it can only plan, as device 0."""
        from lockgrad.shard.transport import Transport

        if communicator.size != self.mesh.devices:
            raise ShardError(f"the plan is for {self.mesh.devices} devices, not {communicator.size} ranks")
        if self._pieces or self._messages:
            raise ShardError("a partition must `join` its ranks before a step is measured or prepared")
        self._transport = Transport(communicator, self.mesh)
        weakref.finalize(self, self._transport.close).atexit = False

    def rows(self, tensor: Tensor) -> RowSource:
        """The whole tensor. Each range of rows that is asked for is gathered on every rank."""
        if (piece := self._piece(tensor)) is None:
            return tensor.array
        layout = self._storage.layouts[tensor]
        return _Gathered(*tensor.spec, piece, layout, self.mesh, self._joined().communicator)

    def local_array(self, tensor: Tensor) -> Array:
        """This rank's piece of a tensor, or the whole of one that is not split. Nothing is gathered."""
        if (piece := self._piece(tensor)) is None:
            return tensor.array
        piece.refresh()
        return piece.tensor.array

    def load(self, tensor: Tensor, source: RowSource) -> None:
        """Assign a tensor, reading only the rows that this rank has a share in."""
        if tuple(source.shape) != tensor.shape:
            raise ShapeError(f"cannot assign {list(source.shape)} to a tensor of {list(tensor.shape)}")
        if (piece := self._piece(tensor)) is None:
            tensor.assign(source[()])
        else:
            self._joined()
            piece.load(source.__getitem__)

    def local(self, graph: Graph) -> Graph:
        """This rank's share of a step."""

        def held(tensor: Tensor) -> Tensor:
            return piece.tensor if (piece := self._piece(tensor)) else tensor

        split = self._split(graph)
        share, messages = localize(split.placed, split.packs, self._rank, held)
        self._messages |= messages
        return share

    def connect(self, share: Graph, program: Program) -> Program:
        """Let the program that was built from this rank's share of a step talk to the other ranks."""
        transport = self._joined()
        for table in share.states:
            if table in self._messages:
                table.assign(transport.table_address(self._messages[table]))
        return _SplitProgram(program, list(self._pieces.values()), self)

    @property
    def _rank(self) -> int:
        return self._transport.communicator.rank if self._transport else 0

    def _joined(self) -> "Transport":
        if self._transport is None:
            raise ShardError("a partition must `join` its ranks before it can hold or compute anything")
        return self._transport

    def _piece(self, tensor: Tensor) -> Piece | None:
        layout = self._storage.layouts.get(tensor, self.mesh.whole)
        if not layout.is_whole and tensor not in self._pieces:
            self._pieces[tensor] = Piece(tensor, self.mesh.box(tensor.shape, layout, self._rank))
        return self._pieces.get(tensor)

    def _split(self, graph: Graph) -> _SplitStep:
        if graph in self._splits:
            return self._splits[graph]
        graph.refuse_tuples("sharding", but=Scan)
        flat = with_flat_loops(graph)
        if not self._splits:
            check_sizes(flat, self._shards, self.mesh, self._batch_size)
        fixed = requested(flat, self._shards, self.mesh)
        analysis = GraphAnalysis(flat, self._owned, fixed)

        def split_by(scheme: Scheme) -> _SplitStep:
            placed = propagate(analysis, self._storage, scheme.choices(analysis, self.mesh) | fixed)
            packs = packed(placed)
            return _SplitStep(placed, packs, plan_sharding(placed, packs, self._tensors, self.machine))

        if self.strategy == "auto" and not self._splits:
            search = SchemeSearch(analysis, fixed, self.mesh, self.machine)
            self._scheme = search.best(lambda scheme: split_by(scheme).plan)
        self._splits[graph] = split = split_by(self._scheme)
        # What the first step does not read stays whole: it may be in use before a later one is traced.
        self._storage = replace(split.placed.storage, splittable=set(), split_optimizer=False)
        return split


@dataclass(frozen=True)
class _SplitProgram(Program):
    program: Program
    pieces: list[Piece]
    partition: Partition
    """Kept alive, since it owns what the calls point to."""

    def run(self, inputs: Mapping[str, Indexed], count: int) -> dict[str, Array]:
        for piece in self.pieces:
            piece.refresh()
        outputs = self.program.run(inputs, count)
        outputs.pop(LAST_TURN, None)
        return outputs
