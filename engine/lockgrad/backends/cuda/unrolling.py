"""A scan as plain launches. A CUDA graph holds fixed addresses, so it lists each iteration's launches.

The kernels are the same in every iteration, and are compiled once.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from lockgrad.compiler.plan import Buffer, Launch, ScanLaunch, kernel_launches
from lockgrad.errors import DeviceError
from lockgrad.ir.node import Node
from lockgrad.ir.ops.op import Op

MOST_LAUNCHES = 200_000


class RowOf(Op):
    """The op of a buffer that lies `offset` bytes into its input."""

    offset: int


def place_of(buffer: Buffer) -> tuple[Buffer, int]:
    """The buffer that owns this one's memory, and where this one starts in it."""
    return (buffer.inputs[0], buffer.op.offset) if isinstance(buffer.op, RowOf) else (buffer, 0)


def unrolled(launches: Sequence[Launch | ScanLaunch]) -> list[Launch]:
    for scan in launches:
        if isinstance(scan, ScanLaunch) and (count := _count([scan])) > MOST_LAUNCHES:
            raise _refusal(scan, f"of {count:,} launches, more than {MOST_LAUNCHES:,}")
    return list(_unrolled(launches, {}, None))


def _count(launches: Sequence[Launch | ScanLaunch]) -> int:
    return sum(x.iterations.length * _count(x.launches) if isinstance(x, ScanLaunch) else 1 for x in launches)


def _unrolled(
    launches: Sequence[Launch | ScanLaunch], names: Mapping[Buffer, Buffer], around: Buffer | None
) -> Iterator[Launch]:
    """`names` has this iteration's buffers, and `around` is the guard of the branch that the loop lies in."""

    def renamed(buffer: Buffer) -> Buffer:
        return names.get(buffer, buffer)

    for launch in launches:
        guard = renamed(launch.guard) if launch.guard else around
        if isinstance(launch, Launch):
            arguments, writes = tuple(map(renamed, launch.arguments)), set(map(renamed, launch.writes))
            row_wise = set(map(renamed, launch.row_wise))
            yield replace(launch, arguments=arguments, writes=writes, row_wise=row_wise, guard=guard)
            continue
        if guard and any(each.guard for each in launch.launches):
            raise _refusal(launch, "that lies in a branch and has one in its body")
        own = {x for each in kernel_launches(launch.launches) for x in each.writes} - set(launch.buffers)
        for number in launch.iterations.order:
            # Each iteration has scratch buffers of its own, so that each is live no longer than it is needed.
            fresh = {buffer: Node(Op(), (), buffer.spec) for buffer in own}
            for row, stack in launch.rows.items():
                owner, start = place_of(renamed(stack))
                fresh[row] = Node(RowOf(start + number * row.spec.nbytes), (owner,), row.spec)
            yield from _unrolled(launch.launches, {**names, **fresh}, guard)


def _refusal(scan: ScanLaunch, which: str) -> DeviceError:
    return DeviceError(
        f"{scan.scope or 'the step'} has a `scan` {which}, which static mode cannot run on CUDA; "
        "use `mode: graph`, or the CPU"
    )
