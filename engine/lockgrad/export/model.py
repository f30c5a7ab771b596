"""From a function of tensors to an ONNX model."""

from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence

import onnx
from onnx import helper

from lockgrad.core.tensor import Tensor
from lockgrad.core.tracing import StepFunction
from lockgrad.export.any_batch import AnyBatch, BatchLinear, ExportError, Port, all_nodes
from lockgrad.export.operators import NodeWriter, recognize
from lockgrad.export.writer import GraphWriter, element_type
from lockgrad.ir.dtypes import INT64
from lockgrad.ir.graph import ancestors
from lockgrad.ir.node import Node, TupleItem
from lockgrad.ir.ops.elementwise import Merge
from lockgrad.ir.scan import Scan
from lockgrad.version import __version__

OPSET = 18
BATCH = "batch"
MAX_WEIGHT_BYTES = 2_000_000_000  # an ONNX file is one protobuf message, of at most 2 GiB

Written = ChainMap[Node, str]
"""The ONNX name of each node that the graph being written can see."""


def to_onnx(
    function: StepFunction,
    inputs: Mapping[str, Port],
    weights: Mapping[str, Tensor] | None = None,
    reserved: Iterable[str] = (),
) -> onnx.ModelProto:
    """What `function(**inputs) -> {name: Tensor}` computes, for any batch size.

    The tensors that it closes over are stored with their present values, under their names in `weights`.
    No value gets a name in `reserved`, which those of a larger graph around this one have.
    """
    batch = AnyBatch(function, inputs)
    graph = batch.graph
    if graph.updates:
        problem = "the model assigns to its own tensors outside training"
        raise ExportError(f"{problem}, and an ONNX model has no state")
    if (size := sum(tensor.spec.nbytes for tensor in graph.states)) > MAX_WEIGHT_BYTES:
        raise ExportError(f"the weights take {size / 1e9:.1f} GB, and one ONNX file holds at most 2 GB")
    axes = [(name, port.shape.index(None)) for name, port in inputs.items() if None in port.shape]
    writer = GraphWriter([*inputs, *graph.outputs, *reserved], axes[0] if axes else None)
    names = {tensor: name for name, tensor in (weights or {}).items()}
    written: Written = ChainMap({node: name for name, node in graph.inputs.items()})
    for tensor, node in graph.states.items():
        written[node] = writer.weight(names.get(tensor, "tensor"), tensor.array)
    translator = _Translator(writer, batch)
    for name, node in graph.outputs.items():
        writer.op("Identity", translator.write(node, written), output=name)
    body = helper.make_graph(
        writer.nodes,
        "model",
        [_describe_input(name, port) for name, port in inputs.items()],
        [translator.describe(name, node) for name, node in graph.outputs.items()],
        writer.initializers,
    )
    return helper.make_model_gen_version(
        body,
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="lockgrad",
        producer_version=__version__,
    )


def _describe_input(name: str, port: Port) -> onnx.ValueInfoProto:
    shape = [BATCH if size is None else size for size in port.shape]
    return helper.make_tensor_value_info(name, element_type(port.dtype), shape)


class _Translator:
    """Writes nodes on demand. The flat graph's guarded nodes end up inside the branches of an `If`."""

    def __init__(self, writer: GraphWriter, batch: AnyBatch) -> None:
        self._writer, self._batch = writer, batch
        self._places = {node: place for place, node in enumerate(all_nodes(batch.graph))}
        self._operators = {node: found for node in self._places if (found := recognize(node))}

    def write(self, result: Node, written: Written) -> str:
        needed = ancestors([result], lambda node: () if node in written else self._sources(node))
        for node in sorted((each for each in needed if each not in written), key=self._places.__getitem__):
            written[node] = self._write_node(node, written)
        return written[result]

    def describe(self, name: str, node: Node) -> onnx.ValueInfoProto:
        shape = [
            (BATCH if size == BatchLinear(1, 0) else None) if isinstance(size, BatchLinear) else int(size)
            for size in self._batch.numbers(node, lambda twin: twin.shape)
        ]
        return helper.make_tensor_value_info(name, element_type(node.dtype), shape)

    def _inputs(self, node: Node) -> tuple[Node, ...]:
        return self._operators[node].inputs if node in self._operators else node.inputs

    def _sources(self, node: Node) -> Iterable[Node]:
        """What must be written before a node. For a merge, that is what its branches read from outside."""
        if not isinstance(node.op, Merge):
            return self._inputs(node)
        outside = (None, node.guard)
        reached = ancestors(node.inputs, lambda each: () if each.guard in outside else self._inputs(each))
        return [each for each in reached if each.guard in outside]

    def _write_node(self, node: Node, written: Written) -> str:
        if isinstance(node.op, Merge):
            return self._write_choice(node.inputs, written)
        inputs = [written[each] for each in self._inputs(node)]
        if isinstance(node.op, Scan):
            return self._write_scan(node, node.op, inputs, written)
        if isinstance(node.op, TupleItem):
            return f"{inputs[0]}:{node.op.index}"
        if operator := self._operators.get(node):
            return self._writer.op(operator.kind, *inputs, **operator.attributes)
        return NodeWriter(self._writer, self._batch, node).write(*inputs)

    def _write_scan(self, node: Node, op: Scan, inputs: list[str], written: Written) -> str:
        """Returns the name that the results have, before a colon and their number."""
        writer, ports = self._writer, [*op.body.inputs.values()]
        name = writer.fresh_name("scan")
        # ONNX takes the length from the rows, and a scan may have none: so it also gets their numbers.
        (length,) = self._batch.numbers(node, lambda twin: (twin.op.iterations.length,))
        numbers = writer.op("Range", writer.constant(0), writer.scalar(length), writer.constant(1))
        given = {port: writer.fresh_name("given") for port in ports[: op.first_shared]}
        inner = written.new_child(dict(zip(ports, inputs, strict=True)) | given)
        with writer.inner_graph() as nodes:
            results = [(writer.op("Identity", self.write(x, inner)), x) for x in op.body.outputs.values()]
        number = helper.make_tensor_value_info(writer.fresh_name("row"), element_type(INT64), [])
        described = [*(self.describe(each, port) for port, each in given.items()), number]
        backward = int(op.iterations.reverse)
        scan = helper.make_node(
            "Scan",
            [*inputs[: op.first_shared], numbers],
            [f"{name}:{index}" for index in range(len(results))],
            name=name,
            body=helper.make_graph(
                nodes, f"{name}_body", described, [self.describe(*each) for each in results]
            ),
            num_scan_inputs=op.sliced + 1,
            scan_input_directions=[backward] * (op.sliced + 1),
            scan_output_directions=[backward] * (len(results) - op.carried) or None,
        )
        writer.nodes.append(scan)
        return name

    def _write_choice(self, operands: Sequence[Node], written: Written) -> str:
        """Write a merge's `(guard, value, guard, value, ..., otherwise)` as nested `If`s."""
        if len(operands) == 1:
            return self.write(operands[0], written)
        guard, value, *others = operands
        condition = self.write(guard, written)
        taken, passed = self._branch([value], written), self._branch(others, written)
        return self._writer.op("If", condition, then_branch=taken, else_branch=passed)

    def _branch(self, operands: Sequence[Node], written: Written) -> onnx.GraphProto:
        with self._writer.inner_graph() as nodes:
            # A branch must make its own output, even where that is a value from outside it.
            result = self._writer.op("Identity", self._write_choice(operands, written.new_child()))
        return helper.make_graph(nodes, f"{result}_branch", [], [self.describe(result, operands[-1])])
