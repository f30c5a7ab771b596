"""What `trainer eval` draws: the metrics beside their baseline, and the classes that are confused."""

import math

from lockgrad_cli.display.tables import Column, print_table
from lockgrad_cli.display.terminal import Part, Styled, print_line
from lockgrad_cli.inference.evaluation import Confusion, Evaluation
from lockgrad_cli.inference.trained import TrainedModel
from lockgrad_cli.runs.formatting import baseline_name, metric, visible
from lockgrad_cli.runs.ranking import beats

MOST_CLASSES_DRAWN = 20
MISTAKES_SHOWN = 10
_LONGEST_HEADING = 10


def print_evaluation(result: Evaluation, trained: TrainedModel) -> None:
    _print_facts(result, trained)
    if result.confusion is not None:
        print_line()
        few = len(result.confusion.classes) <= MOST_CLASSES_DRAWN
        (_print_matrix if few else _print_mistakes)(result.confusion)


def _print_facts(result: Evaluation, trained: TrainedModel) -> None:
    unscored = f", and {result.without_target:,} more with no target" if result.without_target else ""
    facts: dict[str, list[Part]] = {
        "weights": [trained.weights_path.name],
        "rows": [f"{result.rows:,}{unscored}"],
    }
    if result.positive is not None:
        rule = "" if trained.threshold is None else f"  from a probability of {trained.threshold:g}"
        facts["positive"] = [visible(result.positive), Styled(rule, "dim")]
    headline = next(iter(result.baseline), None)
    targets = [head.name for head in trained.encoding.heads]
    scored_apart = {f"{name}_{target}" for name in ("accuracy", "rmse") for target in targets}
    for name, value in result.metrics.items():
        if name != headline and sum(f"{name}_{target}" in result.metrics for target in targets) == 1:
            continue  # a mean over one target, whose own line follows
        facts[name] = [
            "undefined on these rows"
            if name in result.baseline and math.isnan(value)
            else metric(name, value)
        ]
        if name == headline:
            baseline = result.baseline[name]
            facts["baseline"] = [
                f"{metric(name, baseline)} by always predicting {baseline_name(name)}",
                _verdict(name, value, baseline),
            ]
        elif name in scored_apart:
            baseline = result.baseline[name]
            facts[name].append(Styled(f"  baseline {metric(name, baseline)}", "dim"))
            facts[name].append(_verdict(name, value, baseline))
        elif name in result.baseline and result.confusion is not None and result.positive is None:
            facts[name].append(Styled("  mean over the classes", "dim"))
    width = max(map(len, facts)) + 2
    for name, parts in facts.items():
        print_line(Styled(name.ljust(width), "dim"), *parts)


def _verdict(name: str, value: float, baseline: float) -> Styled:
    return Styled("" if beats(name, value, baseline) else "; the model does no better", "yellow")


def _print_matrix(confusion: Confusion) -> None:
    names = headings = [visible(name) for name in confusion.classes]
    if max(map(len, names)) > _LONGEST_HEADING or sum(len(name) + 2 for name in names) > 6 * _LONGEST_HEADING:
        headings = [f"#{number}" for number in range(1, len(names) + 1)]
        names = [f"{heading} {name}" for heading, name in zip(headings, names, strict=True)]
    known = len(names) - len(confusion.new_classes)
    rows: list[list[Part]] = []
    for place, (name, counts) in enumerate(zip(names, confusion.matrix(), strict=True)):
        cells = [_cell(count, right=column == place) for column, count in enumerate(counts[:known])]
        label = name if place < known else f"{name} (new)"
        rows.append([label, *cells, f"{counts[place] / sum(counts):.1%}" if any(counts) else ""])
    columns = [Column("true"), *(Column(heading, numeric=True) for heading in (*headings[:known], "recall"))]
    print_table(columns, rows, title="Confusion: a column for each predicted class")


def _cell(count: int, *, right: bool) -> Styled:
    return Styled(f"{count:,}", "dim" if count == 0 else "green" if right else "red")


def _print_mistakes(confusion: Confusion) -> None:
    mistakes = confusion.mistakes()[:MISTAKES_SHOWN]
    rows = [[visible(true), visible(predicted), f"{count:,}"] for true, predicted, count in mistakes]
    columns = [Column("true"), Column("predicted"), Column("count", numeric=True)]
    print_table(columns, rows, title="The most frequent confusions")
