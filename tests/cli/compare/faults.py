"""Faults to plant in the code that `trainer run` executes, and a comparison to catch them."""

import dataclasses

import numpy as np

from lockgrad.compiler import plan
from lockgrad.ir.ops.elementwise import EQUAL, MULTIPLY, WHERE
from lockgrad.ir.ops.op import Arange, Constant, Input
from lockgrad.ir.ops.reductions import Einsum
from lockgrad.ir.ops.rows import FirstOccurrence, ScatterAdd
from lockgrad.ir.rewrite import Rewriter
from lockgrad_cli.compare.comparison import CompareObserver, StepLimit, compare, job_case
from lockgrad_cli.launcher.compare import side_launcher


def compared(job, *overrides, sides=("eager", "static"), steps=200):
    with side_launcher() as open_side:
        return compare([job_case(job, sides, overrides)], StepLimit(steps), CompareObserver(), open_side)[0]


def plant(monkeypatch, fault, *arguments):
    """From here on, static mode compiles each graph as the fault rewrites it."""
    make_plan = plan.make_plan
    monkeypatch.setattr(
        plan, "make_plan", lambda graph, *rest, **keys: make_plan(fault(*arguments).run(graph), *rest, **keys)
    )


class FrozenInput(Rewriter):
    """An input is compiled in as a constant."""

    def __init__(self, name, value):
        super().__init__()
        self.name, self.value = name, value

    def emit(self, op, *inputs):
        frozen = isinstance(op, Input) and op.name == self.name
        return self.add(Constant(self.value, op.given.dtype) if frozen else op, *inputs)

    def finish(self, graph):
        inputs = {name: node for name, node in graph.inputs.items() if name != self.name}
        return dataclasses.replace(graph, inputs=inputs)


class RepeatedIdDropped(Rewriter):
    """Only an id's first row is added to its gradient."""

    def emit(self, op, *inputs):
        if isinstance(op, ScatterAdd) and isinstance(inputs[1].op, FirstOccurrence):
            rows, first = inputs
            is_first = self.add(EQUAL, first, self.add(Arange(first.spec.size)))
            inputs = rows, self.add(WHERE, is_first, first, self.add(Constant(-1, first.dtype)))
        return self.add(op, *inputs)


class CaseNeverTaken(Rewriter):
    """A condition `… == number` never holds, so the next case runs in its place."""

    def __init__(self, number):
        super().__init__()
        self.number = number

    def emit(self, op, *inputs):
        if op == EQUAL and getattr(inputs[1].op, "value", None) == self.number:
            inputs = inputs[0], self.add(Constant(-1, inputs[1].dtype))
        return self.add(op, *inputs)


class ScaledProduct(Rewriter):
    """A layer's matrix product of one shape, such as its weight's gradient, is off by a factor."""

    def __init__(self, layer, shape, factor=1.01):
        super().__init__()
        self.layer, self.shape, self.factor = layer, shape, factor

    def emit(self, op, *inputs):
        node = self.add(op, *inputs)
        if isinstance(op, Einsum) and (self.current.scope, node.shape) == (self.layer, self.shape):
            return self.add(MULTIPLY, node, self.add(Constant(self.factor, np.dtype(node.dtype))))
        return node
