"""Which launches go to cuBLAS, to generated kernels or to the host, and each buffer's place in the arena."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from lockgrad.backends.cuda.codegen import KernelSource, source_of
from lockgrad.backends.cuda.codegen.matmul import product_axes
from lockgrad.backends.cuda.driver import Matrices, Multiplication
from lockgrad.backends.cuda.unrolling import place_of, unrolled
from lockgrad.compiler.kernel import (
    Address,
    Load,
    Loop,
    Routine,
    Store,
    matmul_operations,
    merge_axes,
    without_stride,
)
from lockgrad.compiler.layout import row_major
from lockgrad.compiler.memory import pack
from lockgrad.compiler.ops import ceil_div
from lockgrad.compiler.plan import Buffer, Launch, LaunchPlan, listing
from lockgrad.ir.dtypes import Spec
from lockgrad.ir.node import Node
from lockgrad.ir.ops.foreign import ForeignCalls
from lockgrad.ir.ops.op import Op

FEWEST_OPERATIONS = 1 << 24
"""A smaller product is thought to gain more from being fused with what follows it."""

ALIGNMENT = 256
"""In bytes, as in the driver's own allocations. cuBLAS may choose other kernels for operands with less."""

_LARGEST_INT = 2**31 - 1


@dataclass(frozen=True, eq=False)
class BlasCall:
    """A product for cuBLAS. That is column-major, so it is given the transposed one: `right` by `left`."""

    shape: Multiplication
    right: tuple[Buffer, int]
    """An operand's buffer, and the offset of its first element in bytes."""
    left: tuple[Buffer, int]
    result: Buffer
    scope: str

    @property
    def buffers(self) -> list[Buffer]:
        return [self.right[0], self.left[0], self.result]


def through_blas(launch: Launch) -> list[Launch | BlasCall]:
    """The calls for a launch: itself, or cuBLAS for a large product, and then any rest of its loop.

    cuBLAS heeds neither a guard nor a fault, so it gets nothing in a branch, and writes no state.
    """
    loop = launch.kernel
    if launch.guard or not isinstance(loop, Loop) or matmul_operations(loop) < FEWEST_OPERATIONS:
        return [launch]
    product, shape = loop.product, _multiplication(loop)
    if product is None or shape is None:
        return [launch]
    left, right = (
        (launch.arguments[each.argument], each.offset * each.dtype.itemsize)
        for each in (product.left, product.right)
    )
    kept = loop.shape[: len(loop.kept)]
    sums = Address(loop.stores[0].address.argument, shape.dtype, (*row_major(kept), 0))
    if loop.stores == (Store(0, sums),) and not launch.writes_state:
        return [BlasCall(shape, right, left, launch.arguments[sums.argument], launch.scope)]
    scratch = Node(Op(), (), Spec(kept, shape.dtype))
    rest = replace(loop, terms=(Load(replace(sums, argument=len(launch.arguments))), *loop.terms[1:]))
    rest = replace(without_stride(rest, len(kept)), shape=kept, reduced=(), split=None, rows=1)
    return [
        BlasCall(shape, right, left, scratch, launch.scope),
        replace(launch, kernel=merge_axes(rest), arguments=(*launch.arguments, scratch)),
    ]


def _multiplication(loop: Loop) -> Multiplication | None:
    """The loop's product in cuBLAS's terms, if it is a plain product of matrices, or one batch of them."""
    product = loop.product
    if product is None or product.left.dtype.kind != "f" or len(loop.reduced) != 1:
        return None
    batch, rows, columns = product_axes(loop, product)
    if len(batch) > 1 or (rows, columns) != ([len(batch)], [len(batch) + 1]):
        return None
    height, width, summed = loop.shape[-3:]
    depth, left, right = loop.block_length, product.left.strides, product.right.strides
    if loop.block and (batch or summed % depth or len(loop.terms) > 1):
        return None
    steps = [strides[0] if batch else strides[-1] * depth for strides in (right, left)]
    first = _matrices((width, right[-2]), (depth, right[-1]), steps[0])
    second = _matrices((depth, left[-1]), (height, left[-3]), steps[1])
    count = math.prod(loop.shape[:-3]) * summed // depth
    if first is None or second is None or max(*loop.shape, first[1], second[1]) > _LARGEST_INT:
        return None
    return Multiplication(product.left.dtype, count, width, height, depth, first, second)


def _matrices(down: tuple[int, int], across: tuple[int, int], step: int) -> Matrices | None:
    """An operand for cuBLAS, from each axis's length and stride, if one is contiguous and none overlap."""
    for transposed, ((length, stride), (_, column_stride)) in enumerate([(down, across), (across, down)]):
        if stride == 1 and column_stride >= length:
            return Matrices(bool(transposed), column_stride, step)
    return None


Call = Launch | BlasCall


@dataclass(frozen=True, eq=False)
class HostStage:
    """Launches that the CPU runs, between two graphs."""

    launches: list[Launch]
    shared: list[Buffer]
    """The buffers that are also known outside it."""


class CudaSchedule:
    """`stages` run in order, with a host stage between each two. Most steps have only one.

    The arena holds the inputs, the outputs and all scratch memory.
    """

    def __init__(self, plan: LaunchPlan) -> None:
        self.plan = plan
        self.launches = unrolled(plan.launches)
        self._users = Counter(buffer for launch in self.launches for buffer in _memory_of(launch))
        self.stages: list[list[Call]] = [[]]
        self.host_stages: list[HostStage] = []
        for on_host, launches in itertools.groupby(self.launches, _runs_on_host):
            if on_host:
                self.host_stages.append(self._host_stage(list(launches)))
                self.stages.append([])
            else:
                self.stages[-1] += [call for launch in launches for call in through_blas(launch)]
        moments = [[place_of(buffer)[0] for buffer in moment] for moment in self._moments()]
        buffers = set(itertools.chain.from_iterable(moments)) - set(plan.graph.states.values())
        sizes = {each: max(ceil_div(each.spec.nbytes, ALIGNMENT), 1) * ALIGNMENT for each in buffers}
        self.arena = pack(moments, sizes)

    @property
    def calls(self) -> list[Call]:
        return list(itertools.chain.from_iterable(self.stages))

    @property
    def sources(self) -> list[KernelSource]:
        sources = (source_of(call.kernel) for call in self.calls if isinstance(call, Launch))
        return list({source.name: source for source in sources}.values())

    def with_rows(self, addresses: Mapping[Buffer, int]) -> dict[Buffer, int]:
        """From the addresses of the buffers that own memory, also those of a scan's rows."""
        places = {buffer: place_of(buffer) for launch in self.launches for buffer in launch.buffers}
        rows = {row: addresses[owner] + offset for row, (owner, offset) in places.items() if owner is not row}
        return {**addresses, **rows}

    def _host_stage(self, launches: list[Launch]) -> HostStage:
        here, external = Counter(x for launch in launches for x in _memory_of(launch)), self.plan.external
        used = dict.fromkeys(buffer for launch in launches for buffer in launch.buffers)
        return HostStage(
            launches, [x for x in used if x in external or x not in here or self._users[x] > here[x]]
        )

    def _moments(self) -> Iterator[list[Buffer]]:
        yield list(self.plan.graph.inputs.values())
        for stage, host in itertools.zip_longest(self.stages, self.host_stages):
            yield from (call.buffers for call in stage)
            yield host.shared if host else []
        yield list(self.plan.graph.outputs.values())

    def __str__(self) -> str:
        lines = [f"{len(self.calls)} launches, {self.arena.size} bytes of arena"]
        for number, (stage, host) in enumerate(itertools.zip_longest(self.stages, self.host_stages), 1):
            lines += [f"\ngraph {number}", *map(_line, stage)]
            if host:
                lines += ["\non the host", *(launch.listing() for launch in host.launches)]
        return "\n".join(lines) + "\n"


def _runs_on_host(launch: Launch) -> bool:
    """Whether the CPU runs a launch. MPI gets host memory, since not every build can read a GPU's."""
    calls_mpi = isinstance(launch.kernel, Routine) and isinstance(launch.kernel.op, ForeignCalls)
    return calls_mpi or launch.placement == "host"


def _memory_of(launch: Launch) -> list[Buffer]:
    return [place_of(buffer)[0] for buffer in launch.buffers]


def _line(call: Call) -> str:
    if isinstance(call, Launch):
        return call.listing(source_of(call.kernel).name)
    _, count, m, n, k, *_ = call.shape
    return listing(f"matmul {f'{count}×' * (count > 1)}{n}×{m}×{k}", call.scope, "cuBLAS")
