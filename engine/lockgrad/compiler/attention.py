"""Finding attention in a graph, and putting ops that work in blocks in its place.

This follows the ops that `nn.functional.attend` records, and those of its backward pass. They are replaced
only if nothing else reads a matrix of scores or weights, as a second-order gradient or a learned bias does.
So autograd, sharding, export and the other modes see only plain ops, and `compare` checks the kernels.
"""

import contextlib
import math
from dataclasses import dataclass, field

import numpy as np

from lockgrad.compiler.kernel import Address, Apply, Index, Load, Number, Routine, Term
from lockgrad.compiler.layout import base_of, layout_of
from lockgrad.compiler.ops import ENOUGH_ROWS, Attention, AttentionGradient, Copy, ScoreRule
from lockgrad.ir.dtypes import INT64, Shape
from lockgrad.ir.graph import Graph
from lockgrad.ir.node import Node, add_tuple
from lockgrad.ir.ops.elementwise import (
    ADD,
    DIVIDE,
    EXP,
    LESS_EQUAL,
    MAXIMUM,
    MULTIPLY,
    NEGATE,
    SUBTRACT,
    WHERE,
    Pointwise,
)
from lockgrad.ir.ops.op import Arange, Constant, Op
from lockgrad.ir.ops.reductions import Einsum, Max, Sum
from lockgrad.ir.ops.views import Reshape, Transpose
from lockgrad.ir.rewrite import Rewriter
from lockgrad.ir.scan import Scan

# The labels of the queries, the keys and the scores: with a head of keys for each head, and with groups.
_LABELS = {Einsum(*each): each for each in (("bqhe", "bkhe", "bhqk"), ("bqgre", "bkge", "bgrqk"))}
_SWAP_HEADS = Transpose((0, 2, 1, 3))
_FEWEST_QUERIES = _FEWEST_KEYS = 64  # A smaller matrix of scores is cheaper to keep than to compute again.
_WIDEST_HEAD = 256  # A block of queries lies on the stack.


class _NoMatchError(Exception):
    pass


@dataclass
class _Match:
    """One attention's nodes."""

    queries: Node
    keys: Node
    shape: Shape
    """That of the scores: [batch, heads, queries, keys]."""
    values: Node = field(init=False)
    output: Node = field(init=False)
    scale: float = 1.0
    causal: bool = False
    may_see_nothing: bool = False
    kept_scale: float = 1.0
    masks: dict[str, Node] = field(default_factory=dict)
    """Any of a `ScoreRule`'s `bias`, `seen` and `kept`."""
    output_gradient: Node | None = None
    gradients: dict[Node, int] = field(default_factory=dict)
    """The gradients of the queries, keys and values, each with its place in that order."""


class _Matcher:
    """Walks from a product of queries and keys to the ops that read it, through both passes."""

    def __init__(self, scores: Node, users: dict[Node, list[Node]], outer: dict[Node, Node]) -> None:
        """In a scan's body, `outer` has the node outside that each input stands for."""
        self.outer = outer
        self.scores, self.users, self.inner = scores, users, {scores}
        self.query, self.key, self.score = next(x for op, x in _LABELS.items() if op == scores.op)
        batch, *heads, length, count = scores.shape
        self.match = _Match(scores.inputs[0], scores.inputs[1], (batch, math.prod(heads), length, count))
        self.conditions: list[Node] = []

    def run(self, results: list[Node]) -> _Match:
        match = self.match
        self._backward(*self._forward())
        inner = self.inner - {match.output, *match.gradients}
        is_closed = all(self.inner.issuperset(self.users[node]) for node in inner)
        is_long = match.shape[2] >= _FEWEST_QUERIES and match.shape[3] >= _FEWEST_KEYS
        fits = max(match.keys.shape[-1], match.values.shape[-1]) <= _WIDEST_HEAD
        if not (is_closed and inner.isdisjoint(results) and is_long and fits):
            raise _NoMatchError
        return match

    def _forward(self) -> tuple[Node, Node, Node, Node]:
        """Gives the softmax's powers, their total and its inverse, and the weights."""
        match, find, get = self.match, self._find, self._get
        scores, match.scale = self._scaled(self._reshaped(self.scores, match.shape))
        if biased := find(ADD, scores, None):
            scores, match.masks["bias"] = biased, biased.inputs[1]
        while masked := find(WHERE, None, scores, -math.inf):
            scores, condition = masked, masked.inputs[0]
            self.conditions.append(condition)
            if _is_causal(self.outer.get(condition, condition), match.shape):
                match.causal = True
            elif match.masks.setdefault("seen", condition) is not condition:
                raise _NoMatchError
        largest = get(Max((3,)), scores)
        clamped = find(MAXIMUM, largest, float(np.finfo(scores.dtype).min))
        powers = get(EXP, get(SUBTRACT, scores, clamped or largest))
        total, match.may_see_nothing = get(Sum((3,)), powers), clamped is not None
        inverse = get(DIVIDE, 1, get(MAXIMUM, total, 1) if clamped else total)
        weights, match.kept_scale = self._scaled(get(MULTIPLY, powers, inverse))
        if dropped := find(WHERE, None, weights, 0):
            weights, match.masks["kept"] = dropped, dropped.inputs[0]
        if weights.shape != match.shape or (match.masks.keys() & {"bias", "seen"} and not clamped):
            raise _NoMatchError
        weights = self._reshaped(weights, self.scores.shape)
        match.output = get(Einsum(self.score, self.key, self.query), weights, None)
        match.values = match.output.inputs[1]
        return powers, total, inverse, weights

    def _backward(self, powers: Node, total: Node, inverse: Node, weights: Node) -> None:
        match, find, get = self.match, self._find, self._get
        if of_values := find(Einsum(self.score, self.query, self.key), weights, None):
            match.gradients[of_values], match.output_gradient = 2, of_values.inputs[1]
        if not (weighted := find(MULTIPLY, None, powers)):
            return
        gradient = get(Einsum(self.query, self.key, self.score), match.output_gradient, match.values)
        match.output_gradient = gradient.inputs[0]
        gradient = self._reshaped(gradient, match.shape)
        if "kept" in match.masks:
            gradient = get(WHERE, match.masks["kept"], gradient, 0)
        gradient = self._times(gradient, match.kept_scale)
        if weighted.inputs[0] is not gradient:
            raise _NoMatchError
        of_total = get(MULTIPLY, get(NEGATE, get(Sum((3,)), weighted)), inverse)
        of_total = get(DIVIDE, of_total, inverse.inputs[1])
        if match.may_see_nothing:
            of_total = get(WHERE, get(LESS_EQUAL, 1, total), of_total, 0)
        gradient = get(MULTIPLY, get(ADD, get(MULTIPLY, gradient, inverse), of_total), powers)
        for condition in reversed(self.conditions):
            gradient = get(WHERE, condition, gradient, 0)
        gradient = self._reshaped(self._times(gradient, match.scale), self.scores.shape)
        if of_queries := find(Einsum(self.score, self.key, self.query), gradient, match.keys):
            match.gradients[of_queries] = 0
        if of_keys := find(Einsum(self.query, self.score, self.key), match.queries, gradient):
            match.gradients[of_keys] = 1

    def _find(self, op: Op, *inputs: Node | float | None) -> Node | None:
        """The first node of this op on these inputs. A number stands for a constant, None for any node."""

        def fits(node: Node, wanted: Node | float | None) -> bool:
            is_number = isinstance(node.op, Constant) and node.op.value == wanted
            return wanted is None or node is wanted or is_number

        for user in self.users[next(each for each in inputs if isinstance(each, Node))]:
            if user.op == op and all(map(fits, user.inputs, inputs)):
                self.inner.add(user)
                return user
        return None

    def _get(self, op: Op, *inputs: Node | float | None) -> Node:
        if node := self._find(op, *inputs):
            return node
        raise _NoMatchError

    def _reshaped(self, node: Node, shape: Shape) -> Node:
        return node if node.shape == shape else self._get(Reshape(shape), node)

    def _times(self, node: Node, factor: float) -> Node:
        return node if factor == 1 else self._get(MULTIPLY, node, factor)

    def _scaled(self, node: Node) -> tuple[Node, float]:
        """The node's product with a constant, if there is one, and that constant."""
        for user in self.users[node]:
            if user.op == MULTIPLY and isinstance(factor := user.inputs[1].op, Constant):
                return self._times(node, factor.value), factor.value
        return node, 1.0


def _is_causal(condition: Node, shape: Shape) -> bool:
    if condition.op != LESS_EQUAL:
        return False
    (keys, queries), (*_, length, count) = condition.inputs, shape
    is_column = queries.op == Reshape((length, 1)) and queries.inputs[0].op == Arange(length)
    return is_column and keys.op == Arange(count)


def attention_in_blocks(graph: Graph) -> Graph:
    may_attend = any(node.op in _LABELS or isinstance(node.op, Scan) for node in graph.nodes)
    return _InBlocks().run(graph) if may_attend else graph


class _InBlocks(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.matches: dict[Node, tuple[_Match, dict[Node, Node]]] = {}
        """For each node to be replaced: its attention, and what the nodes of its graph have become."""
        self.forward: dict[Node, tuple[ScoreRule, list[Node], list[Node], list[Node]]] = {}
        """For each replaced output: its op's rule, operands, inputs for masks, and results."""

    def _rewrite(self, graph: Graph, new: dict[Node, Node], guard: Node | None) -> dict[Node, Node]:
        users = graph.users()
        for scores in (node for node in graph.nodes if node.op in _LABELS):
            with contextlib.suppress(_NoMatchError):
                match = _Matcher(scores, users, new).run(graph.results)
                self.matches |= dict.fromkeys([match.output, *match.gradients], (match, new))
        return super()._rewrite(graph, new, guard)

    def emit(self, op: Op, *inputs: Node) -> Node:
        if self.current not in self.matches or op is not self.current.op:
            return self.add(op, *inputs)
        match, new = self.matches[self.current]
        node = self._output(match, new) if self.current is match.output else self._gradient(match, new)
        return self.reshape(node, self.current.shape)

    def _output(self, match: _Match, new: dict[Node, Node]) -> Node:
        # A head's keys and values are read again for each block of queries, so they get to lie together.
        pairs = (self.add(Copy(), self.add(_SWAP_HEADS, new[each])) for each in (match.keys, match.values))
        operands = [self._by_head(new[match.queries], match), *pairs]
        rule, sources = _score_rule(match, {x: new[mask] for x, mask in match.masks.items()}, self.guard)
        results = add_tuple(self.add, Attention(rule), *operands, *sources)
        self.forward[match.output] = rule, operands, sources, results
        return results[0]

    def _gradient(self, match: _Match, new: dict[Node, Node]) -> Node:
        assert match.output_gradient
        rule, operands, sources, (output, statistics) = self.forward[match.output]
        given = self._by_head(new[match.output_gradient], match)
        mean = self.add(Sum((3,)), self.add(MULTIPLY, given, output))
        results = add_tuple(self.add, AttentionGradient(rule), *operands, given, mean, statistics, *sources)
        gradient = results[match.gradients[self.current]]
        if gradient is results[0]:
            return gradient
        (batch, heads, count, width), groups = gradient.shape, match.keys.shape[2]
        if groups != heads:
            grouped = self.reshape(gradient, (batch, groups, heads // groups, count, width))
            gradient = self.reshape(self.add(Sum((2,)), grouped), (batch, groups, count, width))
        return self.add(_SWAP_HEADS, gradient)

    def _by_head(self, node: Node, match: _Match) -> Node:
        """An operand of [batch, length, heads, width]. If it lies so already, the copy joins its kernel."""
        return self.reshape(self.add(Copy(), node), (*node.shape[:2], match.shape[1], node.shape[-1]))


def _score_rule(match: _Match, masks: dict[str, Node], guard: Node | None) -> tuple[ScoreRule, list[Node]]:
    """The rule and its inputs. A mask that is computed for each query and key is never stored."""

    def is_inlined(node: Node) -> bool:
        can_run = node.guard in (None, guard)
        return isinstance(node.op, Pointwise) and node.shape[-2:] == match.shape[2:] and can_run

    def visit(node: Node) -> None:
        for source in node.inputs if is_inlined(node) and node not in found else ():
            visit(source)
        found[node] = None

    found: dict[Node, None] = {}
    for mask in masks.values():
        visit(mask)
    order = sorted(found, key=is_inlined)
    steps = tuple(
        (node.op, tuple(map(order.index, node.inputs)))
        for node in order
        if isinstance(node.op, Pointwise) and is_inlined(node)
    )
    places = {name: order.index(mask) for name, mask in masks.items()}
    rule = ScoreRule(match.scale, match.causal, match.may_see_nothing, match.kept_scale, steps, **places)
    return rule, order[: len(order) - len(steps)]


def lower_attention(node: Node, results: list[Node]) -> tuple[Routine, list[Node], list[Node]]:
    """An `Attention`'s kernel, the node behind each of its arguments, and those that it uses row by row."""
    op = node.op
    assert isinstance(op, Attention)
    (batch, length, heads, _), count = node.inputs[0].shape, node.inputs[1].shape[2]
    own = [*map(base_of, node.inputs[: op.operands]), *results]
    specs = [each.spec for each in (*node.inputs[: op.operands], *results)]
    loaded: list[Node] = []
    terms: list[Term] = []
    for source in node.inputs[op.operands :]:
        layout = layout_of(source).broadcast((batch, heads, length, count))
        match layout.base.op:
            case Constant(value, dtype):
                terms.append(Number(value, dtype))
            case Arange():
                terms.append(Index(layout.strides, layout.offset, INT64))
            case _:
                terms.append(Load(Address(len(specs), source.dtype, layout.strides, layout.offset)))
                loaded.append(layout.base)
                specs.append(layout.base.spec)
    terms += [Apply(*step) for step in op.rule.steps]
    rows = batch if batch >= ENOUGH_ROWS else batch * heads
    row_wise = [each for each in own if rows == batch and each not in loaded]
    return Routine(op, tuple(specs), rows, tuple(terms)), own + loaded, row_wise
