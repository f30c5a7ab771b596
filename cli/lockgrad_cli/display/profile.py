"""The table of `trainer run --profile`: each layer's share of the step, and its kernels'."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from lockgrad.backends.cpu.program import KernelTime
from lockgrad.messages import counted
from lockgrad_cli.display.tables import Column, print_table
from lockgrad_cli.display.terminal import print_line

LEAST_SHARE = 0.01
_COLUMNS = (
    Column("layer and kernel"),
    Column("share", numeric=True),
    Column("µs a step", numeric=True, optional=True),
    Column("speed", numeric=True),
)


def print_profile(kernels: Sequence[KernelTime], steps: int) -> None:
    """List the layers and their kernels, slowest first. Those under `LEAST_SHARE` are summed in one line."""
    total = _seconds(kernels)
    if not total or not steps:
        return

    def row(name: str, parts: Sequence[KernelTime], speed: str = "") -> list[str]:
        return [name, f"{_seconds(parts) / total:.1%}", f"{_seconds(parts) / steps * 1e6:,.1f}", speed]

    def rows_of(layer: str, parts: list[KernelTime]) -> Iterator[list[str]]:
        yield row(layer or "(no layer)", parts)
        shown = [each for each in parts if each.seconds >= LEAST_SHARE * total]
        yield from (row(f"  {each.title}", [each], _speed(each)) for each in shown)
        if shown and (rest := parts[len(shown) :]):
            yield row(f"  {counted(len(rest), 'more kernel')}", rest)

    by_layer = defaultdict(list)
    for each in sorted(kernels, key=lambda each: -each.seconds):
        by_layer[each.layer].append(each)
    layers = sorted(by_layer.items(), key=lambda item: -_seconds(item[1]))
    large = [(layer, parts) for layer, parts in layers if _seconds(parts) >= LEAST_SHARE * total]
    rows = [each for layer, parts in large for each in rows_of(layer, parts)]
    if small := layers[len(large) :]:
        rows.append(row(counted(len(small), "more layer"), [each for _, parts in small for each in parts]))
    print_line()
    print_table(_COLUMNS, rows, title="Layers, slowest first", footer=row("", kernels))
    print_line("Times are summed over the threads, so a speed is that of one core.")
    if operations := sum(each.operations for each in kernels):
        print_line(f"A step's products take {operations / steps:,.0f} floating-point operations.")


def _seconds(kernels: Sequence[KernelTime]) -> float:
    return sum(each.seconds for each in kernels)


def _speed(kernel: KernelTime) -> str:
    if kernel.operations:
        return f"{kernel.operations / kernel.seconds / 1e9:,.1f} GFLOP/s"
    return f"{kernel.bytes / kernel.seconds / 1e9:,.1f} GB/s   "
