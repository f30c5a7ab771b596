"""A trained model as an ONNX file."""

import json
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from lockgrad.core.tensor import Tensor
from lockgrad_cli.data import Encoding, TableEncoding, Task
from lockgrad_cli.errors import InputError, missing_package
from lockgrad_cli.inference.trained import TrainedModel
from lockgrad_cli.runs.outputs import OutputKind

if TYPE_CHECKING:
    import onnx

# The file's first two fields are the version of its format and the name of its producer.
ONNX_FILE = OutputKind("an ONNX file that lockgrad exported", rb"\x08.\x12\x08lockgrad")


def export_onnx(run: TrainedModel, *, columns: bool = False) -> "onnx.ModelProto":
    """A model from the encoded fields to the logits, the target in its own units, or generated samples.

    With `columns`, it starts from a table's raw columns.
    """
    if missing := missing_package("onnx", "onnx"):
        raise InputError(f"exporting needs {missing}")
    if columns:
        from lockgrad_cli.inference.onnx_table import export_table

        return export_table(run)
    from lockgrad.export import Port, to_onnx

    encoding, model, noise = run.encoding, run.objective.predictor, run.objective.noise
    ports = {name: Port(shape, dtype) for name, shape, dtype in _inputs(model.fields, encoding)}
    if noise and noise.width:
        ports[noise.field] = Port((None, noise.width), encoding.dtype)
    names = {field: "noise" if noise and field == noise.field else field for field in model.fields}
    output_name = "output" if "output" not in names.values() else "model_output"

    def forward(**inputs: Tensor) -> dict[str, Tensor]:
        output = run.apply({field: inputs[name] for field, name in names.items()})
        factor, offset = (each.astype(encoding.dtype) for each in encoding.output_scale)
        if not noise and ((factor != 1).any() or offset.any()):
            output = output * factor + offset
        return {output_name: output}

    weights = model.module.named_tensors()
    if isinstance(encoding, TableEncoding) and encoding.tokens:
        from lockgrad_cli.inference.onnx_tokens import with_tokenizer_inputs

        exported = with_tokenizer_inputs(forward, ports, weights, encoding.tokens.most)
    else:
        exported = to_onnx(forward, {name: ports[field] for field, name in names.items()}, weights)
    exported.graph.name = run.config.name
    if encoding.classes and encoding.task is not Task.VALUES:
        exported.metadata_props.add(key="classes", value=json.dumps(encoding.classes))
    return exported


def _inputs(names: Sequence[str], encoding: Encoding) -> Iterator[tuple[str, tuple[int | None, ...], str]]:
    """Each field's name, shape and type. Prebatched, only those as long as the first have a batch axis."""
    fields = {name: encoding.fields[name] for name in names if name in encoding.fields}
    rows = next((field.shape[:1] for field in fields.values() if field.shape), None)
    for name, field in fields.items():
        has_rows = not encoding.prebatched or field.shape[:1] == rows
        shape = (None, *field.shape[encoding.prebatched :]) if has_rows else field.shape
        yield name, shape, encoding.dtype if field.dtype.startswith("float") else field.dtype
