"""The tables of `trainer plan`."""

from collections.abc import Sequence

from lockgrad.messages import counted
from lockgrad.shard import Collective, LayerLayout, ShardingPlan
from lockgrad_cli.check.inspection import LayerSummary, summarize_networks
from lockgrad_cli.check.sharding import ShardingReport
from lockgrad_cli.display.tables import Column, print_table
from lockgrad_cli.display.terminal import Part, Styled, print_line, print_warning
from lockgrad_cli.memory import size_in_words

_MOST_NAMES = 3


def print_plan(report: ShardingReport) -> None:
    config, plan = report.trainer.config, report.plan
    parallel = config.parallel
    print_line(Styled(config.name, "bold"), f" on {counted(parallel.devices, 'device')}, {parallel.strategy}")
    print_line()
    networks = summarize_networks(report.trainer.objective)
    _print_layers([layer for layers in networks.values() for layer in layers], report)
    print_line()
    _print_collectives(plan)
    print_line()
    _print_memory(plan, report.memory_limit)
    print_line()
    parts = f"{_time(plan.compute_seconds)} computing, {_time(plan.communication_seconds)} sending"
    print_line(Styled("Predicted step: ", "bold"), f"{_time(plan.seconds)} ({parts})")
    if not report.fits:
        print_warning(
            "The job does not fit in a device's memory. Use more devices, a smaller batch, "
            "`parallel.split_optimizer` or `strategy: auto`; or set `parallel.hardware.memory_gb`."
        )


def _print_layers(layers: Sequence[LayerSummary], report: ShardingReport) -> None:
    plan, names = report.plan, report.trainer.model.module.named_tensors()
    cuts = {tensor: plan.tensors[name] for name, tensor in names.items()}
    rows: list[list[Part]] = []
    for layer in layers:
        held = ", ".join(
            f"{name} {list(cuts[each])}"
            for name, each in layer.parameters.items()
            if max(cuts[each], default=1) > 1
        )
        has_layout = layer.name in plan.layers and layer.type != "switch"  # Its own op is its condition.
        layout = _layout(plan.layers[layer.name]) if has_layout else ["", ""]
        whole = Styled("whole" if layer.parameters else "", "dim")
        rows.append(["  " * layer.depth + layer.name, layer.type, *layout, held or whole])
    columns = [
        Column("layer"),
        Column("type", optional=True),
        *map(Column, ("shard", "output", "parameters")),
    ]
    print_table(columns, rows, title="Layouts, as the cuts along each axis")


def _layout(layout: LayerLayout) -> list[str]:
    summed = f", summed over {layout.partial:,}" if layout.partial > 1 else ""
    return [str(list(map(list, layout.operands))), f"{list(layout.output)}{summed}"]


def _print_collectives(plan: ShardingPlan) -> None:
    if not plan.collectives:
        print_line("A step sends nothing.")
        return
    numbers = (Column(heading, numeric=True) for heading in ("devices", "tensors", "bytes"))
    rows = [
        [
            each.kind + f" × {each.repeats:,}" * (each.repeats > 1),
            f"{each.devices:,}",
            f"{each.tensors:,}",
            f"{each.bytes * each.repeats:,}",
            _carried(each),
        ]
        for each in plan.collectives
    ]
    print_table(
        [Column("collective"), *numbers, Column("for")],
        rows,
        title="What the busiest device sends in a step",
        footer=[
            f"{sum(each.repeats for each in plan.collectives):,} in all",
            "",
            "",
            f"{plan.bytes_per_step:,}",
            "",
        ],
    )


def _carried(collective: Collective) -> str:
    names, more = collective.layers[:_MOST_NAMES], len(collective.layers) - _MOST_NAMES
    listed = ", ".join(names) + (f" and {more:,} more" if more > 0 else "")
    return f"{listed} (if its branch runs)".lstrip() if collective.in_branch else listed


def _print_memory(plan: ShardingPlan, limit: int) -> None:
    parts = {
        "parameters": plan.parameter_bytes,
        "optimizer's state": plan.state_bytes,
        "data, activations and gradients": plan.memory - plan.parameter_bytes - plan.state_bytes,
    }
    print_table(
        [Column("holds"), Column("size", numeric=True)],
        [[name, size_in_words(size)] for name, size in parts.items()],
        title="Memory of the busiest device",
        footer=[f"in all, of {size_in_words(limit)}", size_in_words(plan.memory)],
    )


def _time(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{seconds * scale:,.1f} {unit}"
