"""`trainer explain`."""

from pathlib import Path

import click

from lockgrad.messages import counted
from lockgrad_cli.commands.options import PATH, json_option, run_argument, set_option
from lockgrad_cli.commands.results import last_option
from lockgrad_cli.data import Split
from lockgrad_cli.display.tables import Column, print_table
from lockgrad_cli.display.terminal import Styled, bar, print_json, print_line, print_notes
from lockgrad_cli.errors import InputError
from lockgrad_cli.inference.importance import Importance, column_importance, columns_read, sample_size
from lockgrad_cli.inference.inputs import validated_data
from lockgrad_cli.inference.trained import TrainedModel
from lockgrad_cli.runs.formatting import number

EXAMPLES = """\b
Examples:
  trainer explain runs/prices test.csv
  trainer explain runs/prices --held-out --json
"""

_BAR_WIDTH = 24


@click.command("explain", epilog=EXAMPLES)
@run_argument
@click.argument("data", type=PATH, required=False)
@click.option("--held-out", is_flag=True, help="In place of DATA, the rows that the run validated on.")
@click.option(
    "--seed",
    type=click.IntRange(0, 2**63 - 1),
    default=0,
    metavar="N",
    help="Fixes the sample and the shuffles.",
)
@last_option
@set_option
@json_option
def explain_command(
    run: Path,
    data: Path | None,
    held_out: bool,
    seed: int,
    last: bool,
    overrides: tuple[str, ...],
    as_json: bool,
) -> None:
    """Say which columns RUN's model relies on: how much its loss on DATA rises when each is shuffled.

    DATA holds the target. A large table is sampled.
    """
    if held_out == (data is not None):
        raise click.UsageError(f"give either DATA or --held-out{', not both' if held_out else ''}")
    trained = TrainedModel.open(run, last=last, overrides=overrides)
    if not columns_read(trained):
        kind = "prebatched" if trained.encoding.prebatched else f"`{trained.config.data.type_name}`"
        kind = "sequences of different lengths" if trained.encoding.masks else kind
        raise InputError(
            f"explain shuffles the columns of a table or of arrays, and this run's data is {kind}"
        )
    split = _rows_of(trained, data)
    found, (rows, repeats) = column_importance(trained, split, seed), sample_size(trained, len(split))
    if as_json:
        rises = {each.column: each.rise for each in found}
        deviations = {each.column: each.deviation for each in found}
        print_json({"rows": rows, "shuffles": repeats, "importance": rises, "deviation": deviations})
        return
    _print_importance(found)
    sampled = f"{rows:,} of the {len(split):,} rows" if rows < len(split) else counted(rows, "row")
    print_line(Styled(f"The mean and the deviation of {repeats} shuffles of {sampled}.", "dim"))


def _rows_of(trained: TrainedModel, data: Path | None) -> Split:
    if data is None:
        split = validated_data(trained).validation
        assert split is not None
        return split
    rows = trained.read(data, trained.scored_fields)
    print_notes(*rows.notes)
    if trained.trained_on(data):
        print_notes(
            f"{data.name} is the data that this run trained on, so a column that the model only learned by "
            "heart seems to matter. Use other rows, or --held-out."
        )
    return Split.whole(rows.fields)


def _print_importance(found: list[Importance]) -> None:
    greatest = found[0].rise
    widths = [round(_BAR_WIDTH * each.rise / greatest) if each.rise > 0 else 0 for each in found]
    rows = [
        [each.column, number(each.rise), Styled(f"± {number(each.deviation)}", "dim"), bar(1, width)[0]]
        for each, width in zip(found, widths, strict=True)
    ]
    columns = [Column("column"), Column("loss rises by", numeric=True), Column("", numeric=True)]
    print_table([*columns, Column("", optional=True)], rows, title="Importance: each column shuffled in turn")
