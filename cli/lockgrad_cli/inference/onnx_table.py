"""A table's model as ONNX that takes the raw columns, and gives what `predict` gives."""

import json
from collections.abc import Collection

import numpy as np
import onnx
from onnx import helper

from lockgrad.core.tensor import Tensor
from lockgrad.export import BATCH, GraphWriter, Port, to_onnx
from lockgrad.ir.dtypes import FLOAT64
from lockgrad_cli.data import Encoding, Task
from lockgrad_cli.data.table.encoding import TableEncoding
from lockgrad_cli.errors import InputError
from lockgrad_cli.inference.onnx_columns import OPSETS, ColumnEncoder, describe_input, raw_columns
from lockgrad_cli.inference.trained import TrainedModel


def export_table(run: TrainedModel) -> onnx.ModelProto:
    """The columns' encoding, the network, and for each target its `prediction` and its `probabilities`."""
    encoding, model = run.encoding, run.predictor
    if not isinstance(encoding, TableEncoding):
        raise InputError(f"--columns goes with a table, and this run's data is `{run.config.data.type_name}`")
    columns = raw_columns(encoding, model.fields)
    inputs = [column.name for column in columns]
    targets = {f"_{head.name}": (head.encoding, head.outputs) for head in encoding.heads}
    targets = targets or {"": (encoding, slice(None))}
    wishes = ["output", *(kind + suffix for suffix in targets for kind in ("prediction", "probabilities"))]
    names = {wish: _output_name(wish, inputs) for wish in wishes}

    writer = GraphWriter([*inputs, *names.values()], None)
    fields = {field: ColumnEncoder(writer, encoding).field(field) for field in model.fields}
    encoding_nodes, writer.nodes = writer.nodes, []
    spelt = {}  # The name of each output of classes, by that of their numbers.
    for suffix, (target, _) in targets.items():
        if target.classes:
            numbers, result = writer.fresh_name("class_number"), names[f"prediction{suffix}"]
            writer.op(
                "Gather", writer.weight("classes", np.array(target.classes, object)), numbers, output=result
            )
            names[f"prediction{suffix}"], spelt[numbers] = numbers, result

    def forward(**values: Tensor) -> dict[str, Tensor]:
        output = run.apply({field: values[name] for field, name in fields.items()})
        factor, offset = (each.astype(encoding.dtype) for each in encoding.output_scale)
        results = {"output": output * factor + offset}
        for suffix, (target, part) in targets.items():
            found = _interpreted(output.flatten(1)[:, part], target)
            results |= {kind + suffix: value for kind, value in found.items()}
        return {names[wish]: value for wish, value in results.items()}

    ports = {
        name: Port((None, *encoding.fields[field].shape), encoding.fields[field].dtype)
        for field, name in fields.items()
    }
    taken = [name for node in (*encoding_nodes, *writer.nodes) for name in (*node.input, *node.output)]
    exported = to_onnx(forward, ports, model.module.named_tensors(), reserved=taken)
    network = exported.graph
    outputs = [
        helper.make_tensor_value_info(spelt[each.name], onnx.TensorProto.STRING, [BATCH])
        if each.name in spelt
        else each
        for each in network.output
    ]
    whole = helper.make_graph(
        [*encoding_nodes, *network.node, *writer.nodes],
        run.config.name,
        [describe_input(column) for column in columns],
        outputs,
        [*writer.initializers, *network.initializer],
    )
    table = helper.make_model_gen_version(
        whole,
        opset_imports=[helper.make_opsetid(*each) for each in OPSETS.items()],
        producer_name=exported.producer_name,
        producer_version=exported.producer_version,
    )
    classes = {f"classes{suffix}": target.classes for suffix, (target, _) in targets.items()}
    helper.set_model_props(table, {key: json.dumps(each) for key, each in classes.items() if each})
    return table


def _interpreted(output: Tensor, target: Encoding) -> dict[str, Tensor]:
    """One target's number in its own units, or its class's number and all their probabilities."""
    output = output.astype(FLOAT64)
    if not target.classes:
        values = output * target.target_deviation + target.target_mean
        return {"prediction": values.squeeze(1)}
    logits = output * np.array([0.0, 1.0]) if target.task is Task.BINARY else output[:, : len(target.classes)]
    return {"prediction": logits.argmax(), "probabilities": logits.softmax().astype(target.dtype)}


def _output_name(wish: str, inputs: Collection[str]) -> str:
    """An output's name, after `model_` if a column has it."""
    return _output_name(f"model_{wish}", inputs) if wish in inputs else wish
