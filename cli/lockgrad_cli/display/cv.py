"""What cross-validation draws: each fold's progress, and the table of scores."""

import math
from collections.abc import Sequence

from lockgrad_cli.data.source import HeldOutFold
from lockgrad_cli.display.progress import LiveProgress
from lockgrad_cli.display.tables import Column, print_table
from lockgrad_cli.display.terminal import Part, Styled, is_terminal, print_line, print_notes, print_warning
from lockgrad_cli.launcher.cv import FoldResult, summarize
from lockgrad_cli.runs.formatting import baseline_name, metric
from lockgrad_cli.runs.ranking import beats
from lockgrad_cli.train.observer import Observer


def fold_observer(fold: HeldOutFold, as_json: bool) -> Observer:
    """A live bar in a terminal, and elsewhere only the notes. Later folds would repeat the first's."""
    return (_LiveFold if is_terminal() and not as_json else _Remarks)(is_first=fold.index == 0)


class _Remarks(Observer):
    def __init__(self, is_first: bool) -> None:
        super().__init__()
        self._is_first = is_first

    def note(self, text: str) -> None:
        if self._is_first:
            print_notes(text)

    def warning(self, text: str) -> None:
        if self._is_first:
            print_warning(text)


class _LiveFold(_Remarks, LiveProgress):
    pass


def print_folds(results: Sequence[FoldResult]) -> None:
    first, (means, deviations) = results[0].evaluation, summarize(results)
    names = [*first.metrics, *(["baseline"] if first.baseline else [])]
    headline = next(iter(first.baseline), None)

    def cell(name: str, value: float | None) -> str:
        if value is None or math.isnan(value):
            return ""
        return metric(headline if headline and name == "baseline" else name, value)

    figures = [result.evaluation.figures() for result in results]
    rows: list[list[Part]] = [
        [
            name,
            Styled(cell(name, means[name]), "bold"),
            cell(name, deviations[name]),
            *(cell(name, each[name]) for each in figures),
        ]
        for name in names
    ]
    rows.append(["rows trained on", "", "", *(f"{result.training_rows:,}" for result in results)])
    rows.append(["rows scored", "", "", *(f"{result.evaluation.rows:,}" for result in results)])
    columns = [Column(""), Column("mean", numeric=True), Column("deviation", numeric=True)]
    columns += [Column(f"fold {place + 1}", numeric=True, optional=True) for place in range(len(results))]
    print_table(columns, rows, title=f"Cross-validation in {len(results)} folds")
    if headline:
        is_better = means[headline] is not None and beats(headline, means[headline], means["baseline"])
        verdict = Styled("" if is_better else " The model does no better.", "yellow")
        print_line(f"The baseline is the {headline} of always predicting {baseline_name(headline)}.", verdict)
