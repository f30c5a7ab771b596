"""`trainer cv`."""

from pathlib import Path

import click

from lockgrad_cli.commands.options import job_argument, json_option, set_option
from lockgrad_cli.commands.startup import INTERRUPTED
from lockgrad_cli.config import load_config
from lockgrad_cli.data.source import HeldOutFold
from lockgrad_cli.display.cv import fold_observer, print_folds
from lockgrad_cli.display.terminal import print_json
from lockgrad_cli.distributed.process_group import launched_ranks
from lockgrad_cli.errors import InputError
from lockgrad_cli.launcher.cv import run_fold, summarize
from lockgrad_cli.train.interrupts import InterruptedRunError, catching_interrupts

EXAMPLES = """\b
Examples:
  trainer cv config.yaml
  trainer cv config.yaml --folds 10 --json
  trainer cv config.yaml --set "data.split={time: date}"
"""


@click.command("cv", epilog=EXAMPLES)
@job_argument
@click.option(
    "--folds",
    type=click.IntRange(2, 10**6),
    default=5,
    metavar="K",
    help="How many folds to draw. Default: 5.",
)
@set_option
@json_option
def cv_command(job: Path, folds: int, overrides: tuple[str, ...], as_json: bool) -> None:
    """Cross-validate JOB: for each fold of its data, train on the other rows and score on that fold.

    `data.split` says how the folds are drawn. No run is kept.
    """
    if launched_ranks() > 1:
        raise InputError("cv starts the ranks that a job needs; run it without `mpiexec` or `srun`")
    config, results = load_config(job, overrides), []
    with catching_interrupts() as interrupt:
        try:
            for index in range(folds):
                fold = HeldOutFold(index, folds)
                results.append(run_fold(config, fold, fold_observer(fold, as_json), interrupt))
        except InterruptedRunError as interrupted:
            click.echo(INTERRUPTED, err=True)
            raise click.exceptions.Exit(interrupted.exit_code) from None
    if not as_json:
        print_folds(results)
        return
    trees = [
        {"weights": each.weights, "training_rows": each.training_rows, **each.evaluation.describe()}
        for each in results
    ]
    mean, deviation = summarize(results)
    print_json({"folds": trees, "mean": mean, "deviation": deviation})
