"""A text classifier as ONNX that takes what a tokenizer gives: int64 rows of any length up to the run's."""

from collections.abc import Callable, Mapping

import numpy as np
import onnx
from onnx import helper, numpy_helper

from lockgrad.core.tensor import Tensor
from lockgrad.export import BATCH, GraphWriter, Port, to_onnx


def with_tokenizer_inputs(
    forward: Callable[..., dict[str, Tensor]],
    ports: Mapping[str, Port],
    weights: Mapping[str, Tensor],
    most: int,
) -> onnx.ModelProto:
    """The model of `forward`, whose inputs have `most` tokens, behind nodes that pad and cast to those."""
    writer = GraphWriter(ports.keys(), None)
    padded = {name: writer.cast(_padded(writer, name, most), port.dtype) for name, port in ports.items()}
    exported = to_onnx(
        lambda **values: forward(**{name: values[padded[name]] for name in ports}),
        {padded[name]: port for name, port in ports.items()},
        weights,
        reserved=[name for node in writer.nodes for name in (*node.input, *node.output)],
    )
    graph, note = exported.graph, f"at most {most:,} tokens"
    for place, node in enumerate(writer.nodes):
        graph.node.insert(place, node)
    graph.initializer.extend(writer.initializers)
    for value, name in zip(graph.input, ports, strict=True):
        value.CopyFrom(helper.make_tensor_value_info(name, onnx.TensorProto.INT64, [BATCH, "tokens"], note))
    return exported


def _padded(writer: GraphWriter, name: str, most: int) -> str:
    """An input with zeros up to `most` tokens. A longer one fails, where `Pad` would cut off its end mark."""
    shape = writer.op("Shape", name)
    lacking = writer.op("Add", writer.op("Mul", shape, writer.constant([1, -1])), writer.constant([0, most]))
    # The runtime's error quotes the name of the node.
    limit = writer.fresh_name(f"{name}_takes_at_most_{most}_tokens")
    zeros = writer.op(
        "ConstantOfShape", lacking, output=limit, value=numpy_helper.from_array(np.zeros(1, np.int64))
    )
    return writer.op("Concat", name, zeros, axis=1)
