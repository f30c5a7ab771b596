"""`trainer compare`."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from lockgrad_cli.commands.options import PATH, json_option, set_option
from lockgrad_cli.compare.comparison import CompareObserver, StepLimit, built_in_cases, compare, job_case
from lockgrad_cli.compare.findings import Comparison
from lockgrad_cli.display.compare import compare_observer, print_comparison, print_examples
from lockgrad_cli.display.terminal import print_json
from lockgrad_cli.errors import TrainerError
from lockgrad_cli.launcher.compare import side_launcher

JOB_LENGTH = StepLimit(steps=200, seconds=5)
EXAMPLE_LENGTH = StepLimit(steps=50)

EXAMPLES = """\b
Examples:
  trainer compare eager static
  trainer compare eager static config.yaml --steps 1000
  trainer compare threads=1 threads=4 config.yaml
  trainer compare optimizer=adam optimizer=adamw config.yaml
"""


@click.command("compare", epilog=EXAMPLES)
@click.argument("a")
@click.argument("b")
@click.argument("job", type=PATH, required=False)
@click.option(
    "--steps",
    type=click.IntRange(min=1),
    metavar="N",
    help=f"Check at most N steps. Default: {JOB_LENGTH.steps}, or as many as fit in {JOB_LENGTH.seconds} s; "
    f"{EXAMPLE_LENGTH.steps} of each built-in example.",
)
@set_option
@json_option
def compare_command(
    a: str, b: str, job: Path | None, steps: int | None, overrides: tuple[str, ...], as_json: bool
) -> None:
    """Check, step by step, that A and B train JOB alike; if not, name the first tensor that differs.

    A and B are each eager, graph, static, or one override such as threads=1. Without JOB, the built-in
    examples are checked. The exit code is 0 if the sides agree, and 1 if they do not.
    """
    length = StepLimit(steps) if steps else JOB_LENGTH if job else EXAMPLE_LENGTH
    cases = [job_case(job, (a, b), overrides)] if job else built_in_cases((a, b), overrides, length.steps)
    observer = CompareObserver() if as_json else compare_observer([case.name for case in cases])
    try:
        with side_launcher() as open_side:
            comparisons = compare(cases, length, observer, open_side)
    finally:
        observer.stopped()
    if as_json:
        print_json(_report(comparisons[0]) if job else _examples_report(comparisons))
    elif job:
        print_comparison(comparisons[0])
    else:
        print_examples(comparisons)
    if not all(comparison.agree for comparison in comparisons):
        raise click.exceptions.Exit(TrainerError.exit_code)


def _report(comparison: Comparison) -> dict[str, Any]:
    report: dict[str, Any] = {"agree": comparison.agree, "name": comparison.name}
    if difference := comparison.difference:
        wrong = [comparison.sides[number] for number in difference.wrong]
        report["first_difference"] = dataclasses.asdict(difference) | {"wrong": wrong}
    return report | {
        "steps": comparison.steps,
        "same_bits": comparison.same_bits,
        "diverged": comparison.diverged,
        "tensors": [dataclasses.asdict(gap) for gap in comparison.gaps],
        "sides": [
            {
                "side": side,
                "steps_per_second": run.steps_per_second,
                "curves": {name: values.tolist() for name, values in run.chunk.columns().items()},
            }
            for side, run in zip(comparison.sides, comparison.runs, strict=True)
        ],
    }


def _examples_report(comparisons: Sequence[Comparison]) -> dict[str, Any]:
    reports = list(map(_report, comparisons))
    differences = [
        {"example": each["name"], **each["first_difference"]} for each in reports if not each["agree"]
    ]
    first = {"first_difference": differences[0]} if differences else {}
    return {"agree": not differences, **first, "examples": reports}
