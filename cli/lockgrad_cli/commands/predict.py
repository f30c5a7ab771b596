"""`trainer predict`."""

from pathlib import Path

import click

from lockgrad_cli.commands.options import PATH, force_option, json_option, run_argument, set_option
from lockgrad_cli.commands.results import deliver, deliver_file, last_option, out_option, threshold_option
from lockgrad_cli.display.terminal import print_notes
from lockgrad_cli.inference.inputs import check_keepable, formula_notes, held_out_rows, kept_columns
from lockgrad_cli.inference.predictions import npy_pieces, prediction_columns, predictions_file
from lockgrad_cli.inference.trained import TrainedModel
from lockgrad_cli.inference.writing import (
    BINARY_FORMATS,
    check_csv_name,
    check_sheet_size,
    csv_pieces,
    json_pieces,
    xlsx_pieces,
)
from lockgrad_cli.runs.outputs import check_output

EXAMPLES = """\b
Examples:
  trainer predict runs/prices new.xlsx --keep id,town --out predictions.xlsx
  trainer predict runs/prices --held-out
  trainer predict runs/churn customers.csv --threshold 0.2
  trainer predict runs/pets photos/
  trainer predict runs/prices export.csv --set data.encoding=cp1251
"""


@click.command("predict", epilog=EXAMPLES)
@run_argument
@click.argument("data", type=PATH, required=False)
@click.option(
    "--keep",
    multiple=True,
    metavar="A,B|all",
    help="Copy these columns of a table, as they are spelt, ahead of the prediction.",
)
@click.option("--held-out", is_flag=True, help="In place of DATA, the rows that the run validated on.")
@threshold_option
@out_option
@force_option
@last_option
@json_option
@set_option
def predict_command(
    run: Path,
    data: Path | None,
    keep: tuple[str, ...],
    held_out: bool,
    threshold: float | None,
    out: Path | None,
    force: bool,
    last: bool,
    as_json: bool,
    overrides: tuple[str, ...],
) -> None:
    """Write RUN's prediction for each row of DATA, as CSV, or to a .parquet, .xlsx or .npy file.

    DATA is of the type that the run trained on, and needs no target.
    """
    if held_out == (data is not None):
        raise click.UsageError(f"give either DATA or --held-out{', not both' if held_out else ''}")
    write_binary = BINARY_FORMATS.get(out.suffix.lower()) if out else None
    as_array = out is not None and out.suffix.lower() == ".npy"
    if (write_binary or as_array) and as_json:
        raise click.UsageError("--json writes text; leave it out, or name a .json file")
    if not (as_json or write_binary or as_array):
        check_csv_name(out, has_json=True)
    trained = TrainedModel.open(run, last=last, overrides=overrides).at_threshold(threshold)
    if as_array and (
        keep or held_out or trained.encoding.heads or trained.encoding.target in trained.encoding.masks
    ):
        raise click.UsageError("this result needs named columns, which a .npy file lacks; name a .csv file")
    kind = predictions_file(trained.encoding, keep)
    check_output(out, kind, force=force, inputs=[data, *trained.data_paths])
    check_keepable(trained, keep)
    if data is None:
        rows, kept = held_out_rows(trained, keep)
    else:
        new = trained.new_data(data, trained.predictor.fields)
        kept = kept_columns(trained, new, keep)
        rows = trained.encoding.read(new)
    if write_binary is xlsx_pieces:
        check_sheet_size(len(next(iter(rows.fields.values()))))
    print_notes(*rows.notes, *([] if as_json or write_binary else formula_notes(kept)))
    columns = prediction_columns(trained, rows, kept)
    if out and as_array:
        deliver_file(npy_pieces(trained, rows), out, kind)
    elif out and write_binary:
        deliver_file(write_binary(columns), out, kind)
    else:
        deliver(json_pieces(columns) if as_json else csv_pieces(columns), out, kind)
