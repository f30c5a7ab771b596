"""The table of `trainer run --profile`."""

from collections.abc import Sequence

from lockgrad.backends.cpu.program import KernelTime
from lockgrad_cli.display.tables import Column, print_table
from lockgrad_cli.display.terminal import is_terminal, print_line

_MOST_ROWS_IN_A_TERMINAL = 25  # More would scroll the slowest kernels out of sight.
_COLUMNS = (
    Column("share", numeric=True),
    Column("µs a step", numeric=True, optional=True),
    Column("speed", numeric=True),
    Column("layer"),
    Column("kernel"),
)


def print_profile(kernels: Sequence[KernelTime], steps: int) -> None:
    total = sum(each.seconds for each in kernels)
    if not total or not steps:
        return

    def times(seconds: float) -> list[str]:
        return [f"{seconds / total:.1%}", f"{seconds / steps * 1e6:,.1f}"]

    rows = [[*times(each.seconds), _speed(each), each.layer, each.title] for each in kernels]
    if is_terminal() and len(rows) > _MOST_ROWS_IN_A_TERMINAL:
        rest = kernels[_MOST_ROWS_IN_A_TERMINAL - 1 :]
        seconds = sum(each.seconds for each in rest)
        rows[-len(rest) :] = [[*times(seconds), "", "", f"{len(rest)} more; a pipe gets them all"]]
    print_line()
    print_table(_COLUMNS, rows, title="Kernels, slowest first", footer=[*times(total), "", "", ""])
    print_line("Times are summed over the threads, so a speed is that of one core.")


def _speed(kernel: KernelTime) -> str:
    if kernel.operations:
        return f"{kernel.operations / kernel.seconds / 1e9:,.1f} GFLOP/s"
    return f"{kernel.bytes / kernel.seconds / 1e9:,.1f} GB/s   "
