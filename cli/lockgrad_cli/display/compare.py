"""What `trainer compare` draws: its progress, then curves, speeds, differences and the verdict."""

import math
import time
from collections.abc import Sequence

from lockgrad.messages import counted, shortened
from lockgrad_cli.compare.comparison import CompareObserver
from lockgrad_cli.compare.findings import Comparison, Difference, TensorGap
from lockgrad_cli.display.plots import PlotSeries, draw_plot, plot_width
from lockgrad_cli.display.tables import Column, print_table
from lockgrad_cli.display.terminal import (
    LiveArea,
    Part,
    Styled,
    bar,
    is_terminal,
    print_line,
    print_remark,
    render,
    write,
)
from lockgrad_cli.runs import formatting
from lockgrad_cli.system import shell_word

_PAUSE_SECONDS = 0.1
_MOST_TENSORS = 8
_LONGEST_HEADING = 9
"""With longer headings, the table of the examples would not fit in 80 columns."""
_PLOT_HEIGHT = 11
_SURPRISING = 1e-3
"""A relative difference that a reader would not take for rounding without a word on why."""

_AGREE, _DIFFER = Styled("✓ Agree.", "bold green"), Styled("✗ Differ.", "bold red")


def compare_observer(names: Sequence[str]) -> CompareObserver:
    """A bar in a terminal, and nothing elsewhere. `names` are those of the cases, in their order."""
    return LiveComparison(names) if is_terminal() else CompareObserver()


class LiveComparison(CompareObserver):
    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._area = LiveArea()
        self._due = 0.0

    def working(self, name: str, task: str, share: float) -> None:
        # The tasks before and after the steps are told once each, and may take long.
        if (now := time.monotonic()) < self._due and 0 < share < 1:
            return
        self._due = now + _PAUSE_SECONDS
        done = (self._names.index(name) + share) / len(self._names)
        label = [Styled(shortened(name, 40), "bold"), Styled(f" {task}", "dim")]
        self._area.show(render([*bar(done, plot_width() // 3), " ", *label]))

    def stopped(self) -> None:
        self._area.close()


def print_comparison(comparison: Comparison) -> None:
    _print_heading(comparison.sides, Styled(comparison.name, "bold"))
    _print_curves(comparison)
    print_line()
    _print_speeds(comparison)
    if not comparison.same_bits:
        print_line()
        _print_gaps(comparison.gaps)
    print_line()
    if comparison.difference:
        _print_difference(comparison.difference, comparison.sides)
    else:
        print_remark(_AGREE, _agreement(comparison))


def print_examples(comparisons: Sequence[Comparison]) -> None:
    sides, steps = comparisons[0].sides, max(each.steps for each in comparisons)
    differing = [each for each in comparisons if each.difference]
    _print_heading(sides, "the built-in examples")
    if not differing:
        _print_curves(comparisons[0], prefix=f"{comparisons[0].name}: ")
    headings = sides if max(map(len, sides)) <= _LONGEST_HEADING else ("first", "second")
    speeds = [Column(heading, numeric=True, optional=True) for heading in headings]
    columns = [Column("example"), Column("verdict"), Column("relative", numeric=True), *speeds]
    title = "The largest relative difference in any tensor, and each side's steps a second"
    print_line()
    print_table(columns, list(map(_example_row, comparisons)), title=title)
    print_line()
    if differing:
        print_line(f"{len(differing)} of {len(comparisons)} examples differ. The first is:\n")
        print_comparison(differing[0])
    else:
        checked = f"on all {len(comparisons)} examples, over {counted(steps, 'step')} of each"
        print_remark(_AGREE, f"The rate, the losses, the weights and the optimizer's state match {checked}.")
    command = " ".join(["trainer compare", *map(shell_word, sides), "config.yaml"])
    print_line("\nTo check a job of your own: ", Styled(command, "bold"))


def _print_heading(sides: Sequence[str], subject: Part) -> None:
    first, second = (Styled(side, "bold") for side in sides)
    print_line("Comparing ", first, " with ", second, " on ", subject)


def _example_row(comparison: Comparison) -> list[Part]:
    widest = max((gap.relative for gap in comparison.gaps), default=0)
    verdict = _verdict(not comparison.agree, widest)
    if first := comparison.difference:
        verdict = verdict._replace(text=f"✗ step {first.step:,}: {first.tensor}")
    speeds = (formatting.round_number(float(f"{run.steps_per_second:.3g}")) for run in comparison.runs)
    return [comparison.name, verdict, _rough(widest), *speeds]


def _print_curves(comparison: Comparison, prefix: str = "") -> None:
    chunks = [run.chunk for run in comparison.runs]
    columns = [chunk.columns() for chunk in chunks]
    names = list(dict.fromkeys(name for chunk in chunks for name in chunk.losses))
    for name in names + ["lr"] * bool((chunks[0].rates != chunks[1].rates).any()):
        series = [
            PlotSeries.of(side, each["step"], each[name])
            for side, each in zip(comparison.sides, columns, strict=True)
            if name in each
        ]
        write("\n" + draw_plot(prefix + name, series, height=_PLOT_HEIGHT))


def _print_speeds(comparison: Comparison) -> None:
    slowest = max(run.seconds for run in comparison.runs)
    rows = []
    for side, run in zip(comparison.sides, comparison.runs, strict=True):
        losses = "  ".join(f"{name} {values[-1]:.6g}" for name, values in run.chunk.losses.items())
        speed = formatting.speed(len(run.chunk), run.seconds)
        rows.append([side, losses, speed, f"{slowest / run.seconds:,.1f}×"])
    last = Column(f"at step {len(comparison.runs[0].chunk):,}, by itself", optional=True)
    print_table([Column("side"), last, Column("speed", numeric=True), Column("", numeric=True)], rows)


def _print_gaps(gaps: Sequence[TensorGap]) -> None:
    shown = [gap for gap in gaps if gap.largest][:_MOST_TENSORS]
    numbers = [Column(heading, numeric=True) for heading in ("step", "difference", "relative")]
    rows: list[list[Part]] = [
        [
            gap.tensor,
            f"{gap.step:,}",
            _rough(gap.largest),
            _rough(gap.relative),
            _verdict(gap.differs, gap.largest),
        ]
        for gap in shown
    ]
    some = f" ({len(rows)} of {len(gaps)} tensors)" if len(rows) < len(gaps) else ""
    print_table([Column("tensor"), *numbers, Column("verdict")], rows, title=f"Largest differences{some}")
    if any(gap.relative > _SURPRISING and not gap.differs for gap in shown):
        print_remark(
            Styled("Why rounding:", "dim"),
            "the same step, rounded otherwise, moves those tensors as far. "
            "A gradient that is all noise does that, and so does a value on relu's kink.",
        )


def _agreement(comparison: Comparison) -> str:
    how = "bit for bit" if comparison.same_bits else "to within rounding"
    steps = counted(comparison.steps, "step")
    text = f"The rate, the losses, the weights and the optimizer's state match {how} over {steps}"
    if comparison.diverged:
        return f"{text}. There the loss is no longer finite on either side, so the check ends."
    if comparison.steps < comparison.total_steps:
        return f"{text} of the job's {comparison.total_steps:,}; --steps checks more."
    return f"{text}, the whole job."


def _print_difference(difference: Difference, sides: Sequence[str]) -> None:
    layer = f", in layer {difference.layer}" if difference.layer else ""
    print_remark(_DIFFER, f"First at step {difference.step:,}: {difference.tensor}{layer}.")
    evidence = _evidence(difference, sides)
    width = max(len(label) for label, _ in evidence)
    for label, text in evidence:
        print_remark(Styled(f"  {label:<{width}} ", "dim"), text)
    print_remark(Styled("  So", ""), _conclusion(difference, [sides[number] for number in difference.wrong]))


def _evidence(difference: Difference, sides: Sequence[str]) -> list[tuple[str, str]]:
    if not difference.values:
        shapes = [
            "no such tensor" if shape is None else f"shape {list(shape)}" for shape in difference.shapes
        ]
        return list(zip(sides, shapes, strict=True))
    labels = ("one call", "single calls") if difference.kind == "grouping" else sides
    lines = [(label, f"{value:.9g}") for label, value in zip(labels, difference.values, strict=True)]
    if difference.expected is not None and difference.allowed is not None:
        lines.append(
            ("float64", f"{difference.expected:.9g}, and rounding explains ±{_rough(difference.allowed)}")
        )
    if shape := difference.shapes[0]:
        share = f"{difference.elements:,} of {math.prod(shape):,} differ"
        lines.insert(0, ("element", f"{list(difference.index)} ({share})"))
    if difference.seen_in:
        lines.append(("shows in", difference.seen_in))
    return lines


def _conclusion(difference: Difference, wrong: Sequence[str]) -> str:
    if difference.kind == "grouping":
        return f"under {wrong[0]}, a call of many steps does not equal as many single calls."
    if difference.kind == "start":
        return "the sides do not start from the same state."
    if not wrong:
        return "the two sides do not ask for the same training."
    if wrong == ["eager"]:
        return (
            "eager departs from the traced step. Does the model read something that changes, outside tensors?"
        )
    return f"{' and '.join(wrong)} {'is' if len(wrong) == 1 else 'are'} wrong."


def _verdict(differs: bool, apart: float) -> Styled:
    return (
        Styled("✗ differs", "red") if differs else Styled("✓ rounding" if apart else "✓ same bits", "green")
    )


def _rough(value: float) -> str:
    return formatting.round_number(float(f"{value:.2g}")) if math.isfinite(value) else "inf"
