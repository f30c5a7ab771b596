"""`trainer eval`."""

from pathlib import Path

import click

from lockgrad_cli.commands.options import PATH, json_option, run_argument, set_option
from lockgrad_cli.commands.results import last_option, threshold_option
from lockgrad_cli.display.evaluation import print_evaluation
from lockgrad_cli.display.terminal import print_json, print_notes
from lockgrad_cli.inference.evaluation import evaluate
from lockgrad_cli.inference.trained import TrainedModel

EXAMPLES = """\b
Examples:
  trainer eval runs/prices test.csv
  trainer eval runs/churn test.csv --threshold 0.2
  trainer eval runs/fashion t10k-images-idx3-ubyte --labels t10k-labels-idx1-ubyte --json
"""


@click.command("eval", epilog=EXAMPLES)
@run_argument
@click.argument("data", type=PATH)
@click.option("--labels", type=PATH, metavar="FILE", help="The labels of IDX pictures.")
@threshold_option
@last_option
@set_option
@json_option
def eval_command(
    run: Path,
    data: Path,
    labels: Path | None,
    threshold: float | None,
    last: bool,
    overrides: tuple[str, ...],
    as_json: bool,
) -> None:
    """Measure RUN's model on DATA, which holds the target: its scores, their baseline, confused classes."""
    trained = TrainedModel.open(run, last=last, overrides=overrides).at_threshold(threshold)
    result = evaluate(trained, data, labels)
    print_notes(*result.notes)
    if as_json:
        print_json({"weights": trained.weights_path.name, **result.describe()})
        return
    print_evaluation(result, trained)
