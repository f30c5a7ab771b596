"""`trainer predict`."""

from pathlib import Path

import click

from lockgrad_cli.commands.display import print_note
from lockgrad_cli.commands.force import force_option
from lockgrad_cli.commands.options import json_option, run_argument, set_option
from lockgrad_cli.commands.results import data_argument, deliver, last_option, out_option
from lockgrad_cli.job.inference.predictions import PREDICTIONS, prediction_columns
from lockgrad_cli.job.inference.trained import Trained
from lockgrad_cli.job.inference.writing import check_csv_name, csv_pieces, json_pieces
from lockgrad_cli.runs.outputs import check_output

EXAMPLES = """\b
Examples:
  trainer predict runs/prices new.csv --out predictions.csv
  trainer predict runs/pets photos/
  trainer predict runs/prices export.csv --set data.encoding=cp1251
"""


@click.command("predict", epilog=EXAMPLES)
@run_argument
@data_argument
@out_option
@force_option
@last_option
@json_option
@set_option
def command(
    run: Path,
    data: Path,
    out: Path | None,
    force: bool,
    last: bool,
    as_json: bool,
    overrides: tuple[str, ...],
) -> None:
    """Write RUN's prediction for each row of DATA, as CSV.

    DATA is of the type that the run trained on, and needs no target.
    """
    if not as_json:
        check_csv_name(out)
    trained = Trained.open(run, last=last, overrides=overrides)
    check_output(out, PREDICTIONS, force=force, inputs=[data, *trained.data_paths])
    rows = trained.read(data, trained.predictor.fields)
    for note in rows.notes:
        print_note(note)
    columns = prediction_columns(trained, rows)
    deliver(json_pieces(columns) if as_json else csv_pieces(columns), out, PREDICTIONS)
