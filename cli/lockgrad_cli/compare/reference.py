"""The reference of a comparison: a float64 step, and how far from it rounding can take each element.

The step is run again with errors that are a few times the real ones, and differ at each run. That takes
no rule for any layer or optimizer: where Adam divides noise by noise, or an input sits on relu's kink,
the runs scatter as widely as two correct implementations may.
"""

import dataclasses
import math
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from lockgrad.ir.dtypes import FLOAT64, Array, Spec
from lockgrad.ir.graph import Graph, ancestors
from lockgrad.ir.node import Node, TupleItem
from lockgrad.ir.ops import elementwise, numpy_math
from lockgrad.ir.ops.elementwise import ADD, SUBTRACT, Cast, Merge, Pointwise
from lockgrad.ir.ops.reductions import Einsum, Sum
from lockgrad.ir.ops.rows import Scatter, ScatterAdd, Take
from lockgrad.ir.ops.views import Fold, View
from lockgrad.ir.scan import Scan
from lockgrad.step import Indexed
from lockgrad_cli.compare.findings import Difference, Kind, shown_name
from lockgrad_cli.compare.sides import GRADIENT, InstrumentedStep, Snapshot, Tensors, in_layer
from lockgrad_cli.config import JobConfig, Parallel
from lockgrad_cli.data import Dataset
from lockgrad_cli.train.trainer import Trainer

NodeValues = Mapping[Node, Array]
Operands = list[Any]
"""An op's input arrays. One from a branch that was skipped is `None`."""

ERROR_IN_EPSILONS = 4
"""The largest error made on purpose: of an op's result, or of the sizes of a sum's terms added up."""

LONGEST_CHAIN = 1024
"""No kernel adds more terms than this one after another; longer sums go in blocks."""

PLAIN_ROUNDING = 128
"""A distance that needs no rerun to explain it, in epsilons of what the step changed."""

MOST_RERUNS = 24
"""A rerun falls on the other side of a kink about half of the time, so that many all but never miss it."""

MARGIN = 2
"""A side may be this many times as far from the float64 step as the furthest rerun."""

_COPIES_OF_A_RUN = 10
"""In memory at once: two sides, their snapshots before and after a step, and the reference's wider arrays."""

_FLUSHED_TERMS = 1024
"""Static mode takes denormal numbers for zero, and a sum may lose many of them."""

_LOW_BITS = 12
_SUMS = Sum | Einsum | ScatterAdd | Fold
_APPROXIMATED = ("cos", "erf", "exp", "log", "power", "sin", "tanh")
_EXACT = (
    elementwise.ABSOLUTE,
    elementwise.FLOOR,
    elementwise.MAXIMUM,
    elementwise.MINIMUM,
    elementwise.NEGATE,
    elementwise.RELU,
    elementwise.WHERE,
    Merge(),
)


class RoundingSimulator:
    """Runs a traced step in other arithmetic, from given values of its inputs and states, which it keeps."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._unrounded = _last_additions(graph)

    def in_float64(self, given: NodeValues) -> NodeValues:
        return self._run(given, _in_float64)

    def misrounded(self, given: NodeValues, number: int) -> NodeValues:
        """A run with rounding errors that `number` seeds. Run 0 has only NumPy's own."""
        errors = _NoisyMath(number)

        def compute(node: Node, operands: Operands) -> Array:
            return (_in_float64 if node in self._unrounded else errors.compute)(node, operands)

        return self._run(given, compute)

    def _run(self, given: NodeValues, compute: Callable[[Node, Operands], Array]) -> NodeValues:
        def compute_within_loops(node: Node, operands: Operands) -> Any:
            if isinstance(node.op, Scan):
                return node.op.run(operands, compute_within_loops)
            return (_compute if isinstance(node.op, TupleItem) else compute)(node, operands)

        with np.errstate(all="ignore"):
            return self.graph.evaluate(given, compute_within_loops)


def _last_additions(graph: Graph) -> set[Node]:
    """The ops that add a step to a weight, and those that then put the sum in its place.

    Every side rounds such a sum once, to the nearest number. Errors made here would hide a small step.
    """
    moves = Merge | Scatter
    reached = ancestors(
        graph.updates.values(), lambda node: node.inputs if isinstance(node.op, moves) else ()
    )
    return {node for node in reached if isinstance(node.op, moves) or node.op in (ADD, SUBTRACT)}


def _compute(node: Node, operands: Operands) -> Array:
    return (Scatter() if isinstance(node.op, Scatter) else node.op).compute(*operands)


def _in_float64(node: Node, operands: Operands) -> Array:
    if isinstance(node.op, Cast) and node.dtype.kind == "f":
        return np.asarray(operands[0], FLOAT64)
    if not isinstance(node.op, Take | View):  # Their operand may be the whole data set.
        operands = [
            each if each is None or each.dtype.kind != "f" else np.asarray(each, FLOAT64) for each in operands
        ]
    return _compute(node, operands)


class _NoisyMath:
    """Computes ops in their own types with added errors. It is also the `math` of elementwise expressions."""

    def __init__(self, number: int) -> None:
        self._errs, self._flushes_denormals = number > 0, number % 2 == 1
        self._random = random.Random(number)

    def compute(self, node: Node, operands: Operands) -> Array:
        operands = [
            each if each is None else np.asarray(each, source.dtype)
            for each, source in zip(operands, node.inputs, strict=True)
        ]
        if not self._errs or node.dtype.kind != "f" or node.op in _EXACT:
            return _compute(node, operands)
        if isinstance(node.op, _SUMS):
            return self._flushed(self._sum(node, operands))
        if isinstance(node.op, Pointwise):
            return self._flushed(self._nudged(node.op.evaluate(self, *operands)))
        return _compute(node, operands)

    def __getattr__(self, name: str) -> Any:
        function = getattr(numpy_math, name)
        return (lambda *operands: self._nudged(function(*operands))) if name in _APPROXIMATED else function

    def _nudged(self, value: Array) -> Array:
        return _moved(value, value * (ERROR_IN_EPSILONS * self._noise(np.asarray(value))))

    def _sum(self, node: Node, operands: Operands) -> Array:
        """A sum's error grows with its terms, even if they cancel. Terms of one sign can all err one way."""
        value = node.op.compute(*operands)
        size = node.op.compute(*(np.abs(each) if each.dtype.kind == "f" else each for each in operands))
        precision = np.finfo(size.dtype)
        one_sided = np.square(np.square(value / np.maximum(size, precision.tiny)))
        reach = size * (ERROR_IN_EPSILONS + min(_terms(node), LONGEST_CHAIN) / 8 * one_sided)
        if self._flushes_denormals:  # Each term may be one, and be lost whole.
            reach = reach + np.minimum(size, _terms(node) * precision.tiny) / precision.eps
        noise = self._noise(size, spare_round_numbers=not isinstance(node.op, Einsum))
        return _moved(value, reach * noise)

    def _noise(self, value: Array, *, spare_round_numbers: bool = True) -> Array:
        """Relative errors between minus and plus epsilon, as a hash of each number's last bits.

        As in real rounding, equal numbers err alike, so a tie stays a tie; and round numbers do not err,
        so `sum(y) == 1` still holds.
        """
        bits = value.view(f"u{value.itemsize}").astype(np.uint32, copy=False)
        key = bits << 32 - _LOW_BITS if spare_round_numbers else bits ^ self._random.getrandbits(32)
        hashed = np.asarray(key * (self._random.getrandbits(32) | 1)).view(np.int32)
        unit = self._random.choice((-1, 1)) * float(np.finfo(value.dtype).eps) / 2**31
        return np.asarray(hashed.astype(value.dtype) * unit)

    def _flushed(self, value: Array) -> Array:
        if not self._flushes_denormals:
            return value
        return np.asarray(value * (np.abs(value) >= np.finfo(value.dtype).tiny))


def _moved(value: Array, error: Array) -> Array:
    """`value + error`, but that an infinity, such as a causal mask holds, stays what it is."""
    finite = np.isfinite(error)
    return np.asarray(value + (error if finite.all() else np.where(finite, error, 0)))


def _terms(node: Node) -> int:
    """The most numbers that one element of a sum is made of."""
    first = node.inputs[0]
    if isinstance(node.op, Einsum):
        sizes = node.op.sizes(first.shape, node.inputs[1].shape)
        return math.prod(sizes[label] for label in node.op.summed)
    return first.shape[0] if isinstance(node.op, ScatterAdd) else first.spec.size // max(node.spec.size, 1)


class Reference:
    """Tells rounding from faults in a job's steps, by running them on NumPy whatever the job's mode."""

    def __init__(self, config: JobConfig, dataset: Dataset, *, instrumented: bool = False) -> None:
        plain = dataclasses.replace(config, mode="graph", device="cpu", parallel=Parallel())
        self.trainer = Trainer(plain, dataset)
        self._step = InstrumentedStep(self.trainer) if instrumented else self.trainer.step
        self._state = self.trainer.state.tensors()
        self._simulators: dict[tuple[Spec, ...], RoundingSimulator] = {}

    @property
    def comparison_bytes(self) -> int:
        """About the memory that a comparison of this job takes."""
        return _COPIES_OF_A_RUN * sum(tensor.spec.nbytes for tensor in self._state.values())

    def differences(self, before: Snapshot, rate: float, sides: Sequence[Tensors]) -> dict[str, Difference]:
        """Where two sides' results of the step after `before` exceed rounding, in order of computation."""
        places = {name: np.flatnonzero(unequal(*(side[name] for side in sides))) for name in sides[0]}
        if not any(map(len, places.values())):
            return {}
        simulator, given = self._step_after(before, rate)
        nodes, exact = self._results(simulator), simulator.in_float64(given)
        mismatches = {}
        for name in filter(lambda name: name in places and len(places[name]), nodes):
            start, expected = before.tensors.get(name), exact[nodes[name]]
            mismatches[name] = _Mismatch(places[name], [side[name] for side in sides], expected, start)
        for number in range(MOST_RERUNS):
            if not (mismatches := {name: each for name, each in mismatches.items() if len(each.places)}):
                break
            rerun = simulator.misrounded(given, number)
            for name, mismatch in mismatches.items():
                mismatch.admit(rerun[nodes[name]])
        return {
            name: self._judged(before.steps_done + 1, name, [side[name] for side in sides], each)
            for name, each in mismatches.items()
            if len(each.places)
        }

    def describe(self, kind: Kind, step: int, name: str, pair: Sequence[Array], places: Array) -> Difference:
        """The difference of two arrays of one shape at these flat indices, of which the first is shown."""
        return Difference(
            kind=kind,
            step=step,
            tensor=shown_name(name),
            layer=self._layer_of(name),
            shapes=tuple(array.shape for array in pair),
            elements=len(places),
            index=tuple(map(int, np.unravel_index(places[0], pair[0].shape))),
            values=tuple(float(array.flat[places[0]]) for array in pair),
        )

    def _judged(self, step: int, name: str, pair: Sequence[Array], mismatch: "_Mismatch") -> Difference:
        """A mismatch as a difference, with the element that is furthest out and the sides at fault."""
        worst = int(np.argmax(mismatch.distances.max(axis=0) - mismatch.allowed))
        expected, allowed = float(mismatch.expected[worst]), float(mismatch.allowed[worst])
        wrong = tuple(np.flatnonzero(mismatch.distances[:, worst] > allowed).tolist())
        found = self.describe("step", step, name, pair, np.roll(mismatch.places, -worst))
        return dataclasses.replace(found, expected=expected, allowed=allowed, wrong=wrong)

    def _layer_of(self, name: str) -> str | None:
        """The layer that a tensor of the state, or an output of a step already judged, belongs to."""
        owner = name.removesuffix(GRADIENT).partition("/")[2] or name.removesuffix(GRADIENT)
        for candidate in (owner, owner.rpartition(".")[0]):  # An optimizer's tensor adds a part to the name.
            if f"model/{candidate}" in self._state:
                return candidate.rpartition(".")[0] or None
        nodes = (simulator.graph.outputs.get(name) for simulator in self._simulators.values())
        return next((node.scope for node in nodes if node and in_layer(node)), None)

    def _step_after(self, before: Snapshot, rate: float) -> tuple[RoundingSimulator, NodeValues]:
        series = self.trainer.step_inputs(before.steps_done, np.array([rate]))
        inputs = {
            name: np.asarray(each.array[each.order[0]] if isinstance(each, Indexed) else each[0])
            for name, each in series.items()
        }
        specs = {name: Spec(array.shape, array.dtype) for name, array in inputs.items()}
        if (key := tuple(specs.values())) not in self._simulators:
            self._simulators[key] = RoundingSimulator(self._step.trace(**specs))
        graph = self._simulators[key].graph
        loaded = {tensor: before.tensors[name] for name, tensor in self._state.items()}
        given = {node: inputs[name] for name, node in graph.inputs.items()}
        given |= {node: each.array for each, node in graph.states.items() if each not in loaded}
        given |= {node: loaded[each] for each, node in graph.states.items() if each in loaded}
        return self._simulators[key], given

    def _results(self, simulator: RoundingSimulator) -> dict[str, Node]:
        graph = simulator.graph
        named = graph.outputs | {
            name: graph.updates[tensor] for name, tensor in self._state.items() if tensor in graph.updates
        }
        positions = {node: position for position, node in enumerate(graph.nodes)}
        return dict(sorted(named.items(), key=lambda item: positions[item[1]]))


class _Mismatch:
    """The elements of one tensor on which the sides differ, for as long as nothing explains them."""

    def __init__(self, places: Array, sides: list[Array], expected: Array, start: Array | None) -> None:
        self.places, self.expected = places, _at(expected, places)
        self.distances = np.array([distance(_at(side, places), self.expected) for side in sides])
        self._least = np.zeros(len(places))
        if sides[0].dtype.kind == "f":
            change = np.abs(self.expected - (0 if start is None else _at(start, places)))
            coarsest = min((side.dtype for side in sides), key=lambda dtype: dtype.itemsize)
            self._least = _plain_rounding(self.expected, change, np.finfo(coarsest))
        self.allowed = self._least
        self._drop_explained()

    def admit(self, rerun: Array) -> None:
        """Allow what this rerun shows that rounding can do. If it overflows, that excuses only the same."""
        scatter = distance(_at(rerun, self.places), self.expected)
        overflowed = np.isinf(scatter)
        self.distances[np.isinf(self.distances) & overflowed] = 0
        self.allowed = np.maximum(self.allowed, self._least + MARGIN * np.where(overflowed, 0, scatter))
        self._drop_explained()

    def _drop_explained(self) -> None:
        kept = np.flatnonzero(self.distances.max(axis=0) > self.allowed)
        self.places, self.expected = self.places[kept], self.expected[kept]
        self._least, self.allowed = self._least[kept], self.allowed[kept]
        self.distances = self.distances[:, kept]


@np.errstate(all="ignore")
def _plain_rounding(expected: Array, change: Array, precision: "np.finfo[np.floating]") -> Array:
    """The least allowance: the result's own rounding, float64's, and a little of what the step added."""
    size = np.abs(expected)
    last_place = np.spacing(size.astype(precision.dtype)).astype(FLOAT64) / 2 + 2 * np.spacing(size)
    allowed = last_place + PLAIN_ROUNDING * float(precision.eps) * change
    return np.asarray(np.nan_to_num(allowed, posinf=0) + _FLUSHED_TERMS * float(precision.tiny))


def _at(array: Array, places: Array) -> Array:
    return np.asarray(np.ravel(array)[places], FLOAT64)


def unequal(first: Array, second: Array) -> Array:
    """Where two arrays differ. NaN and the infinities all count as one value: no number."""
    return np.asarray((first != second) & (np.isfinite(first) | np.isfinite(second)))


@np.errstate(all="ignore")
def distance(first: Array, second: Array) -> Array:
    apart = np.abs(np.subtract(first, second, dtype=FLOAT64))
    if np.isfinite(apart).all():
        return np.asarray(apart)
    return np.where(unequal(first, second), np.where(np.isnan(apart), np.inf, apart), 0)
