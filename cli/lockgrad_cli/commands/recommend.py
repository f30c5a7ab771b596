"""`trainer recommend`."""

from pathlib import Path

import click

from lockgrad_cli.commands.options import PATH, force_option, json_option, run_argument, set_option
from lockgrad_cli.commands.results import deliver, last_option, out_option
from lockgrad_cli.display.terminal import print_notes
from lockgrad_cli.inference.inputs import formula_notes
from lockgrad_cli.inference.recommending import recommend
from lockgrad_cli.inference.trained import TrainedModel
from lockgrad_cli.inference.writing import check_csv_name, csv_pieces, json_pieces
from lockgrad_cli.runs.outputs import OutputKind, check_output

EXAMPLES = """\b
Examples:
  trainer recommend runs/ratings --for user=42 --keep title
  trainer recommend runs/ratings --for movie=1193 --top 100 --out audience.csv
  trainer recommend runs/orders --for customer=C17 --of product --data orders-today.csv
"""

# An id and a number could be anyone's data, so such a file is known only by its receipt.
RECOMMENDATIONS = OutputKind("a list of recommendations")


@click.command("recommend", epilog=EXAMPLES)
@run_argument
@click.option(
    "--for",
    "whom",
    required=True,
    multiple=True,
    metavar="COLUMN=VALUE",
    help="Whom to recommend to. With no VALUE, someone new.",
)
@click.option("--top", type=click.IntRange(1), default=10, metavar="N", help="How many to list. Default: 10.")
@click.option(
    "--of", "ranked", metavar="COLUMN", help="The column to rank. Default: the other column of ids."
)
@click.option(
    "--data", type=PATH, metavar="FILE", help="The table of past pairs. Default: the one that RUN trained on."
)
@click.option(
    "--keep",
    multiple=True,
    metavar="A,B",
    help="Copy these columns, such as a title, from each item's last row.",
)
@out_option
@force_option
@last_option
@json_option
@set_option
def recommend_command(
    run: Path,
    whom: tuple[str, ...],
    top: int,
    ranked: str | None,
    data: Path | None,
    keep: tuple[str, ...],
    out: Path | None,
    force: bool,
    last: bool,
    as_json: bool,
    overrides: tuple[str, ...],
) -> None:
    """Rank the items that a user has not had yet by RUN's prediction, the best first, as CSV."""
    column, equals, value = whom[0].partition("=")
    if len(whom) > 1 or not (column and equals):
        raise click.UsageError("give --for once, as COLUMN=VALUE, such as `--for user=42`")
    if not as_json:
        check_csv_name(out, has_json=True)
    trained = TrainedModel.open(run, last=last, overrides=overrides)
    check_output(out, RECOMMENDATIONS, force=force, inputs=[data, *trained.data_paths])
    result = recommend(trained, column, value, top, ranked=ranked, data=data, keep=keep)
    print_notes(*result.notes, *([] if as_json else formula_notes(result.columns)))
    deliver((json_pieces if as_json else csv_pieces)([result.columns]), out, RECOMMENDATIONS)
