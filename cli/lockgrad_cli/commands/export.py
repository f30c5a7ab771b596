"""`trainer export`."""

from pathlib import Path
from typing import Any

import click

from lockgrad_cli.commands.options import PATH, force_option, run_argument
from lockgrad_cli.commands.results import last_option
from lockgrad_cli.display.terminal import print_line
from lockgrad_cli.inference.export import ONNX_FILE, export_onnx
from lockgrad_cli.inference.trained import TrainedModel
from lockgrad_cli.runs.outputs import check_output, write_output

EXAMPLES = """\b
Examples:
  trainer export runs/digits --onnx digits.onnx
"""


@click.command("export", epilog=EXAMPLES)
@run_argument
@click.option("--onnx", "out", type=PATH, required=True, metavar="FILE", help="The file to write.")
@force_option
@last_option
def export_command(run: Path, out: Path, force: bool, last: bool) -> None:
    """Write RUN's model for other runtimes, with an input for each field that it reads and any batch size."""
    trained = TrainedModel.open(run, last=last)
    check_output(out, ONNX_FILE, force=force, inputs=trained.data_paths)
    model = export_onnx(trained)
    write_output(out, ONNX_FILE, [model.SerializeToString()])
    print_line(f"Wrote {out} from {trained.weights_path.name}")
    for role, values in (("input", model.graph.input), ("output", model.graph.output)):
        for value in values:
            print_line(f"  {role} {value.name}: {_describe(value.type.tensor_type)}")


def _describe(tensor: Any) -> str:
    from onnx.helper import tensor_dtype_to_np_dtype

    sizes = (str(size.dim_param or size.dim_value or "?") for size in tensor.shape.dim)
    return f"{tensor_dtype_to_np_dtype(tensor.elem_type)} [{', '.join(sizes)}]"
