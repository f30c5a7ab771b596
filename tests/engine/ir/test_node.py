import numpy as np
import pytest

from lockgrad import Tensor, nn, optim
from lockgrad.core.context import context
from lockgrad.errors import LockgradError
from lockgrad.ir.dtypes import INT64, Spec
from lockgrad.ir.node import TupleItem, TupleOp, add_tuple
from lockgrad.ir.rewrite import Rewriter
from lockgrad.runtime.non_finite import find_non_finite
from lockgrad.shard import Partition
from tests.modes import as_step, named, run

X = np.float32([4, 1, 9])


class RootsAndArgmax(TupleOp):
    def specs(self, x):
        return x, Spec((), INT64)

    def compute(self, x):
        return np.sqrt(x), np.asarray(x.argmax())


def roots_and_argmax(x):
    return [Tensor(node) for node in add_tuple(context.trace.record, RootsAndArgmax(), x.node)]


def both(x):
    roots, place = roots_and_argmax(x)
    return [roots + 1, place]


def traced(function):
    return as_step(function).trace(**named([X]))


def test_the_interpreter_gives_each_result_of_a_node():
    assert [each.tolist() for each in run(both, X, mode="graph")] == [[3, 2, 4], 2]


def test_a_result_that_nothing_reads_is_pruned():
    graph = traced(lambda x: roots_and_argmax(x)[1])
    assert [node.op.index for node in graph.nodes if isinstance(node.op, TupleItem)] == [1]
    assert "%1: tuple = roots_and_argmax(%0)" in str(graph)


def test_rewriting_keeps_one_node_for_all_results():
    graph = traced(both)
    assert str(Rewriter().run(graph)) == str(graph)
    assert sum(isinstance(node.op, TupleOp) for node in graph.nodes) == 1


def test_a_nan_among_the_results_is_traced_to_their_op():
    assert "roots_and_argmax" in str(find_non_finite(lambda x: {"y": both(x)[0]}, {"x": -X}))


def test_the_compiler_and_sharding_refuse_an_op_with_several_results():
    with pytest.raises(LockgradError, match="`roots_and_argmax`, which has several results; the compiler"):
        run(both, X, mode="static")
    with pytest.raises(LockgradError, match="several results; sharding has no rule"):
        Partition("data", 2, tensors={}).plan(traced(both))


def test_export_refuses_an_op_with_several_results():
    export = pytest.importorskip("lockgrad.export")
    with pytest.raises(export.ExportError, match="`roots_and_argmax`, which has no ONNX form"):
        export.to_onnx(lambda x: {"y": both(x)[0]}, {"x": export.Port((None,), np.float32)})


def test_role_and_placement_come_from_the_pass_and_not_from_the_label():
    layer = nn.Linear(3, 2)
    layer.scope_name = "my host update"
    optimizer = optim.SGD(layer.parameters(), learning_rate=0.1)

    def step(x):
        loss = layer(x[None]).tanh().sum()
        loss.backward()
        optimizer.step()
        return loss

    graph = Rewriter().run(traced(step))
    assert {node.role for node in graph.nodes if node.scope == layer.scope_name} == {"forward", "backward"}
    assert {node.role for node in graph.updates.values()} == {"optimizer"}
    assert {node.placement for node in graph.nodes} == {"device"}
