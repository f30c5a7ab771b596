"""`Partition`: how one model is split over the devices, for all the steps that use it."""

import weakref
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, get_args

from lockgrad.core.dtypes import Array
from lockgrad.core.errors import ArgumentError, ShapeError
from lockgrad.core.tensor import Tensor
from lockgrad.core.tracing import Node
from lockgrad.graph.graph import Graph
from lockgrad.graph.program import Indexed, Program
from lockgrad.optim import Optimizer
from lockgrad.shard.costs import Machine
from lockgrad.shard.labels import Choice
from lockgrad.shard.layout import Mesh
from lockgrad.shard.local import LAST_TURN, localize
from lockgrad.shard.messages import Message
from lockgrad.shard.packing import Pack, packed
from lockgrad.shard.pieces import Gathered, Piece, Rows
from lockgrad.shard.placing import Placed
from lockgrad.shard.plan import Plan, make_plan
from lockgrad.shard.propagation import Storage, propagate
from lockgrad.shard.requests import Shard, ShardError, check_sizes, requested
from lockgrad.shard.schemes import Estimator, Scheme
from lockgrad.shard.search import best_scheme
from lockgrad.shard.survey import Survey

if TYPE_CHECKING:
    from mpi4py import MPI

    from lockgrad.shard.transport import Transport

Strategy = Literal["data", "semi_auto", "auto"]


@dataclass(frozen=True)
class _Split:
    traced: Graph
    placed: Placed
    packs: list[Pack]
    storage: Storage
    plan: Plan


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
        self._storage = Storage(self.mesh, splittable, slots, split_optimizer)
        self._scheme = Scheme(len(self.mesh.sizes), {})
        self._splits: dict[int, _Split] = {}
        """By the identity of the graph, which each keeps alive."""
        self._messages: dict[Tensor, Message] = {}
        self._pieces: dict[Tensor, Piece] = {}
        self._transport: Transport | None = None

    def plan(self, graph: Graph) -> Plan:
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
            if not self._splits:
                check_sizes(graph, self._shards, self.mesh, self._batch_size)
            fixed = requested(graph, self._shards, self.mesh)
            survey = Survey(graph, self._owned, fixed)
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

    def _split_by(self, scheme: Scheme, survey: Survey, fixed: dict[Node, Choice]) -> _Split:
        storage = replace(self._storage, layouts=dict(self._storage.layouts))
        placed = propagate(survey, storage, scheme.choices(survey, self.mesh) | fixed)
        packs = packed(placed)
        plan = make_plan(survey.graph, placed, packs, storage, self._tensors, self.machine)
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
