"""A part of a step that updates tables on the host or calls MPI, compiled by the CPU back end."""

from collections.abc import Mapping

from lockgrad.backends.cpu import CpuBackend
from lockgrad.backends.cuda.driver import Driver
from lockgrad.backends.cuda.schedule import HostPart
from lockgrad.compiler.plan import Buffer, Plan
from lockgrad.core.storage import Deferred
from lockgrad.core.tensor import Tensor
from lockgrad.graph.graph import Graph


class HostProgram:
    """It works on the tables where they lie, and on copies of what it shares with the GPU."""

    def __init__(self, part: HostPart, graph: Graph, threads: int | None) -> None:
        tables = {buffer: tensor for tensor, buffer in graph.states.items() if tensor.on_host}
        self._copies = {
            each: Tensor(Deferred.filled(each.spec, 0)) for each in part.shared if each not in tables
        }
        self._written = {buffer for launch in part.launches for buffer in launch.writes}
        states = {(self._copies | tables)[buffer]: buffer for buffer in part.shared}
        updates = {tensor: buffer for tensor, buffer in states.items() if buffer in self._written}
        plan = Plan(Graph([], {}, states, updates, {}), part.launches)
        self._program = CpuBackend(plan, "native", threads).build()
        self._program.claim_memory()

    def run(self, driver: Driver, addresses: Mapping[Buffer, int]) -> None:
        driver.wait()
        for buffer, copy in self._copies.items():  # Also those to be written: a branch may leave them alone.
            driver.download(copy.array, addresses[buffer])
        self._program.run({}, 1)
        for buffer, copy in self._copies.items():
            if buffer in self._written:
                driver.upload(addresses[buffer], copy.array)
