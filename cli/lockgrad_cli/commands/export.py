"""`trainer export`."""

from pathlib import Path
from typing import Any

import click

from lockgrad_cli.commands.options import PATH, force_option, json_option, run_argument
from lockgrad_cli.commands.results import last_option
from lockgrad_cli.display.terminal import print_json, print_line
from lockgrad_cli.inference.export import ONNX_FILE, export_onnx
from lockgrad_cli.inference.trained import TrainedModel
from lockgrad_cli.runs.outputs import check_output, write_output

EXAMPLES = """\b
Examples:
  trainer export runs/digits --onnx digits.onnx
  trainer export runs/prices --onnx prices.onnx --columns
  trainer export runs/reviews --hf reviews-model
"""


@click.command("export", epilog=EXAMPLES)
@run_argument
@click.option("--onnx", "out", type=PATH, metavar="FILE", help="The ONNX file to write.")
@click.option(
    "--hf",
    "folder",
    type=PATH,
    metavar="DIR",
    help="For a pretrained model: a folder for transformers to load.",
)
@click.option(
    "--columns", is_flag=True, help="For a table: take its raw columns, and give what `predict` gives."
)
@force_option
@last_option
@json_option
def export_command(
    run: Path, out: Path | None, folder: Path | None, columns: bool, force: bool, last: bool, as_json: bool
) -> None:
    """Write RUN's model for other runtimes, with an input for each field that it reads and any batch size.

    With --columns there is an input of shape [N] for each column: float64 with NaN for a blank, or strings.
    """
    if bool(out) == bool(folder) or (folder and columns):
        raise click.UsageError("give either --onnx FILE, with or without --columns, or --hf DIR")
    trained = TrainedModel.open(run, last=last)
    if folder:
        _write_folder(trained, folder, force, as_json)
    elif out:
        _write_onnx(trained, out, columns, force, as_json)


def _write_folder(trained: TrainedModel, folder: Path, force: bool, as_json: bool) -> None:
    from lockgrad_cli.inference.export_hf import export_hf

    names = [path.name for path in export_hf(trained, folder, force=force)]
    if as_json:
        print_json({"folder": str(folder), "weights": str(trained.weights_path), "files": names})
    else:
        print_line(f"Wrote {folder} from {trained.weights_path.name}: {', '.join(names)}")


def _write_onnx(trained: TrainedModel, out: Path, columns: bool, force: bool, as_json: bool) -> None:
    check_output(out, ONNX_FILE, force=force, inputs=trained.data_paths)
    model = export_onnx(trained, columns=columns)
    write_output(out, ONNX_FILE, [model.SerializeToString()])
    inputs, outputs = list(map(_describe, model.graph.input)), list(map(_describe, model.graph.output))
    if as_json:
        print_json(
            {"file": str(out), "weights": str(trained.weights_path), "inputs": inputs, "outputs": outputs}
        )
        return
    print_line(f"Wrote {out} from {trained.weights_path.name}")
    for role, values in (("input", inputs), ("output", outputs)):
        for value in values:
            shape, note = ", ".join(map(str, value["shape"])), f", {value['note']}" if "note" in value else ""
            print_line(f"  {role} {value['name']}: {value['type']} [{shape}]{note}")


def _describe(value: Any) -> dict[str, Any]:
    from onnx.helper import tensor_dtype_to_np_dtype

    tensor = value.type.tensor_type
    dtype = tensor_dtype_to_np_dtype(tensor.elem_type)
    return {
        "name": value.name,
        "type": "string" if dtype.kind == "O" else str(dtype),
        "shape": [size.dim_param or size.dim_value or "?" for size in tensor.shape.dim],
        **({"note": value.doc_string} if value.doc_string else {}),
    }
