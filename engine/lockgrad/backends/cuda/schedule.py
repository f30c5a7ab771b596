"""Which launches run on the GPU and which on the host, and each buffer's place in the arena."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from lockgrad.backends.cuda.blas import BlasCall, through_blas
from lockgrad.backends.cuda.codegen import Source, source_of
from lockgrad.backends.cuda.codegen.code import parts
from lockgrad.compiler.describe import title
from lockgrad.compiler.kernel import Routine
from lockgrad.compiler.memory import pack
from lockgrad.compiler.plan import Buffer, Launch, Plan
from lockgrad.core.devices import HOST_UPDATE
from lockgrad.core.ops.foreign import ForeignCalls

ALIGNMENT = 256
"""That of the driver's own allocations. cuBLAS may choose other kernels for operands with less."""

Call = Launch | BlasCall


@dataclass(frozen=True, eq=False)
class HostPart:
    """Launches that the CPU runs, between two graphs."""

    launches: list[Launch]
    shared: list[Buffer]
    """The buffers that are also known outside it."""


class Schedule:
    """`stages` run in order, with a host part between each two. Most steps have only one.

    The arena holds the inputs, the outputs and all scratch memory.
    """

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.stages: list[list[Call]] = [[]]
        self.host_parts: list[HostPart] = []
        for on_host, launches in itertools.groupby(plan.launches, _runs_on_host):
            if on_host:
                self.host_parts.append(_host_part(plan, list(launches)))
                self.stages.append([])
            else:
                self.stages[-1] += [call for launch in launches for call in through_blas(launch)]
        moments = list(self._moments())
        buffers = set(itertools.chain.from_iterable(moments)) - set(plan.graph.states.values())
        sizes = {each: max(parts(each.spec.nbytes, ALIGNMENT), 1) * ALIGNMENT for each in buffers}
        self.arena = pack(moments, sizes)

    @property
    def calls(self) -> list[Call]:
        return list(itertools.chain.from_iterable(self.stages))

    @property
    def sources(self) -> list[Source]:
        sources = (source_of(call.kernel) for call in self.calls if isinstance(call, Launch))
        return list({source.name: source for source in sources}.values())

    def _moments(self) -> Iterator[list[Buffer]]:
        yield list(self.plan.graph.inputs.values())
        for stage, part in itertools.zip_longest(self.stages, self.host_parts):
            yield from (call.buffers for call in stage)
            yield part.shared if part else []
        yield list(self.plan.graph.outputs.values())

    def __str__(self) -> str:
        lines = [f"{len(self.calls)} launches, {self.arena.size} bytes of arena"]
        for number, (stage, part) in enumerate(itertools.zip_longest(self.stages, self.host_parts), 1):
            lines += [f"\ngraph {number}", *map(_line, stage)]
            if part:
                lines += ["\non the host", *(_line(launch, on_host=True) for launch in part.launches)]
        return "\n".join(lines) + "\n"


def _runs_on_host(launch: Launch) -> bool:
    """MPI is given the host's memory, since not every build of it can read a GPU's."""
    calls_mpi = isinstance(launch.kernel, Routine) and isinstance(launch.kernel.op, ForeignCalls)
    return calls_mpi or launch.scope.endswith(HOST_UPDATE)


def _host_part(plan: Plan, launches: list[Launch]) -> HostPart:
    others = (launch for launch in plan.launches if launch not in launches)
    known = plan.external.union(*(launch.buffers for launch in others))
    used = dict.fromkeys(buffer for launch in launches for buffer in launch.buffers)
    return HostPart(launches, [buffer for buffer in used if buffer in known])


def _line(call: Call, on_host: bool = False) -> str:
    if isinstance(call, BlasCall):
        _, count, m, n, k, *_ = call.shape
        what, notes = f"matmul {f'{count}×' * (count > 1)}{n}×{m}×{k}", [call.scope, "cuBLAS"]
    else:
        name = "" if on_host else source_of(call.kernel).name
        what, notes = title(call.kernel), [call.scope, "in a branch" * bool(call.guard), name]
    return f"  {what:<64} {', '.join(filter(None, notes))}".rstrip()
