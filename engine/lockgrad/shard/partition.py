"""The pieces of split tensors that one rank holds. No whole tensor is ever in memory.

`Partition`: how one model is split over the devices, for all the steps that use it.
"""

import math
import weakref
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, NoReturn, Protocol, get_args

import numpy as np

from lockgrad.core.storage import Deferred
from lockgrad.core.tensor import Tensor
from lockgrad.errors import ArgumentError, ShapeError
from lockgrad.ir.dtypes import Array, DType, Shape, Spec
from lockgrad.ir.graph import Graph
from lockgrad.ir.node import Node
from lockgrad.optim import Optimizer
from lockgrad.runtime import Indexed, Program
from lockgrad.shard.analysis import GraphAnalysis
from lockgrad.shard.auto import Estimator, Scheme, best_scheme
from lockgrad.shard.collectives import Message, Pack, packed
from lockgrad.shard.labels import Choice
from lockgrad.shard.layout import Box, Layout, Mesh
from lockgrad.shard.local import LAST_TURN, localize
from lockgrad.shard.plan import ShardingPlan, plan_sharding
from lockgrad.shard.propagation import Placed, StateLayouts, propagate
from lockgrad.shard.requests import Shard, ShardError, check_sizes, requested
from lockgrad.shard.transfers import Machine

if TYPE_CHECKING:
    from mpi4py import MPI

    from lockgrad.shard.transport import Transport


_BLOCK = 1 << 20  # elements


class Rows(Protocol):
    """A tensor that gives a range of its rows on request, or all of itself for `()`."""

    @property
    def shape(self) -> Shape: ...

    @property
    def dtype(self) -> DType: ...

    def __getitem__(self, rows: slice | tuple[()], /) -> Any: ...


class Piece:
    """Takes over from a split tensor, which then has a shape but no numbers."""

    def __init__(self, whole: Tensor, box: Box) -> None:
        self.whole, self.box = whole, box
        self.tensor = Tensor(Deferred.filled(Spec(box.shape, whole.dtype), 0), name=whole.name)
        self.tensor.on_host = whole.on_host
        self._emptied = Deferred(whole.spec, _refuse)

    def refresh(self) -> None:
        """Take this rank's share of the initial value, or of one that was assigned since."""
        value = self.whole.value
        if value is not self._emptied:
            self.load(_Computed(value) if isinstance(value, Deferred) else self.whole.array)

    def load(self, source: Rows) -> None:
        array, (rows, *others) = self.tensor.writable_array(), self.box.slices
        step = max(_BLOCK // math.prod(source.shape[1:]), 1)
        for start in range(rows.start, rows.stop if array.size else 0, step):
            stop = min(start + step, rows.stop)
            array[start - rows.start : stop - rows.start] = source[start:stop][:, *others]
        self.whole.value = self._emptied


@dataclass(frozen=True)
class _Computed:
    value: Deferred

    @property
    def shape(self) -> Shape:
        return self.value.spec.shape

    @property
    def dtype(self) -> DType:
        return self.value.spec.dtype

    def __getitem__(self, rows: slice | tuple[()], /) -> Array:
        wanted = _range(rows, self.shape[0])
        first, elements = wanted.start * math.prod(self.shape[1:]), self.value.elements
        block = Spec((len(wanted), *self.shape[1:]), self.dtype)
        return Deferred(block, lambda start, stop: elements(first + start, first + stop)).materialize()


@dataclass(frozen=True)
class Gathered:
    """The whole of a split tensor. All the ranks must ask for the same rows together."""

    piece: Piece
    layout: Layout
    mesh: Mesh
    communicator: "MPI.Intracomm"

    @property
    def shape(self) -> Shape:
        return self.piece.whole.shape

    @property
    def dtype(self) -> DType:
        return self.piece.whole.dtype

    def __getitem__(self, rows: slice | tuple[()], /) -> Array:
        wanted = _range(rows, self.shape[0])
        block = Box((wanted.start, *(0 for _ in self.shape[1:])), (len(wanted), *self.shape[1:]))
        boxes = [self.mesh.box(self.shape, self.layout, rank) for rank in range(self.mesh.devices)]
        senders = {box: rank for rank, box in enumerate(boxes)}  # One of those that hold the same piece.
        self.piece.refresh()
        mine, sends = self.piece.box.part(block), senders[self.piece.box] == self.communicator.rank
        parts = self.communicator.allgather(self.piece.tensor.array[mine.slices] if sends else None)
        result = np.empty(block.shape, self.dtype)
        for box, rank in senders.items():
            if (part := block.part(box)).size:
                result[part.slices] = parts[rank]
        return result


def _range(rows: slice | tuple[()], count: int) -> range:
    return range(count)[rows] if isinstance(rows, slice) else range(count)


def _refuse(start: int, stop: int) -> NoReturn:
    raise ShardError("this tensor is split over the devices; read it through its partition's `rows`")


Strategy = Literal["data", "semi_auto", "auto"]


@dataclass(frozen=True)
class _Split:
    traced: Graph
    placed: Placed
    packs: list[Pack]
    storage: StateLayouts
    plan: ShardingPlan


class Partition:
    """Give it to each `Step` that uses the model. All the ranks make the same calls, in the same order.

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
        optimizers: Iterable[Optimizer] = (),
        shards: Mapping[str, Shard] | None = None,
        batch_size: int | None = None,
        split_optimizer: bool = False,
        machine: Machine | None = None,
    ) -> None:
        if strategy not in get_args(Strategy):
            raise ArgumentError(
                "strategy", f"must be one of {', '.join(get_args(Strategy))}, not `{strategy}`"
            )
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
        self._splits: dict[int, _Split] = {}
        """By the identity of the graph, which each keeps alive."""
        self._messages: dict[Tensor, Message] = {}
        self._pieces: dict[Tensor, Piece] = {}
        self._transport: Transport | None = None

    def plan(self, graph: Graph) -> ShardingPlan:
        """It needs no MPI and allocates nothing. The first graph fixes how the tensors are stored."""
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

    def rows(self, tensor: Tensor) -> Rows:
        """The whole tensor. Each range of rows that is asked for is gathered on every rank."""
        if (piece := self._piece(tensor)) is None:
            return tensor.array
        return Gathered(piece, self._storage.layouts[tensor], self.mesh, self._joined().communicator)

    def local_array(self, tensor: Tensor) -> Array:
        """This rank's piece of a tensor, or the whole of one that is not split. Nothing is gathered."""
        if (piece := self._piece(tensor)) is None:
            return tensor.array
        piece.refresh()
        return piece.tensor.array

    def load(self, tensor: Tensor, source: Rows) -> None:
        """Assign a tensor, reading only the rows that this rank has a share in."""
        if tuple(source.shape) != tensor.shape:
            raise ShapeError(f"cannot assign {list(source.shape)} to a tensor of {list(tensor.shape)}")
        if (piece := self._piece(tensor)) is None:
            tensor.assign(source[()])
        else:
            self._joined()
            piece.load(source)

    def local(self, graph: Graph) -> Graph:
        """This rank's share of a step."""

        def held(tensor: Tensor) -> Tensor:
            return piece.tensor if (piece := self._piece(tensor)) else tensor

        split = self._split(graph)
        share = localize(split.placed, split.packs, self._rank, held)
        self._messages |= share.messages
        return share.graph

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

    def _split(self, graph: Graph) -> _Split:
        if (key := id(graph)) not in self._splits:
            graph.refuse_tuples("sharding")
            if not self._splits:
                check_sizes(graph, self._shards, self.mesh, self._batch_size)
            fixed = requested(graph, self._shards, self.mesh)
            survey = GraphAnalysis(graph, self._owned, fixed)
            if self.strategy == "auto" and not self._splits:
                self._scheme = best_scheme(
                    Estimator(survey, fixed, self.mesh, self.machine),
                    lambda scheme: self._split_by(scheme, survey, fixed).plan,
                    self.mesh,
                    self.machine,
                )
            self._splits[key] = split = self._split_by(self._scheme, survey, fixed)
            # What the first step does not read stays whole: it may be in use before a later one is traced.
            self._storage = replace(split.storage, splittable=set(), split_optimizer=False)
        return self._splits[key]

    def _split_by(self, scheme: Scheme, survey: GraphAnalysis, fixed: dict[Node, Choice]) -> _Split:
        storage = replace(self._storage, layouts=dict(self._storage.layouts))
        placed = propagate(survey, storage, scheme.choices(survey, self.mesh) | fixed)
        packs = packed(placed)
        plan = plan_sharding(survey.graph, placed, packs, storage, self._tensors, self.machine)
        return _Split(survey.graph, placed, packs, storage, plan)


@dataclass(frozen=True)
class _SplitProgram(Program):
    program: Program
    pieces: list[Piece]
    partition: Partition
    """It owns what the calls point to."""

    def run(self, inputs: Mapping[str, Indexed], count: int) -> dict[str, Array]:
        for piece in self.pieces:
            piece.refresh()
        outputs = self.program.run(inputs, count)
        outputs.pop(LAST_TURN, None)
        return outputs
