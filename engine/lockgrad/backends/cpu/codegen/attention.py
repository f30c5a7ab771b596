"""Attention and its gradients, a block of queries and a block of keys at a time.

Vectors run along the queries. So a softmax's maximum and total never cross lanes, and keys and values are
read an element at a time, whatever their width. The forward pass keeps a running softmax. The backward pass
computes each block of weights again, from the maximum and the total that the forward pass saved.
Blocks that a causal mask hides are skipped. One thread does a whole head, so threads change no bit.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np

from lockgrad.backends.cpu.codegen.builder import Integer, Value, Variable
from lockgrad.backends.cpu.codegen.function import Body, KernelFunction, Lanes
from lockgrad.backends.cpu.codegen.loops import transposed
from lockgrad.backends.cpu.codegen.pointers import Pointer
from lockgrad.backends.cpu.codegen.vector_math import exp, maximum, multiply_add, where
from lockgrad.compiler.kernel import Loop, Routine
from lockgrad.compiler.ops import QUERY_BLOCK, Attention, AttentionGradient, ceil_div
from lockgrad.ir.dtypes import INT32

_ROWS, _VECTORS = 6, 2  # of a tile, whose sums fit in the registers of every target
_KEY_BLOCK = 16 * _ROWS  # A panel's scores for so many keys stay in the first-level cache.
_UNROLLED = 4  # terms

Sums = list[list[Variable]]


def emit_attention(function: KernelFunction, routine: Routine) -> None:
    kernel = (_Backward if isinstance(routine.op, AttentionGradient) else _Forward)(function, routine)
    heads_in_row = kernel.batch * kernel.heads // routine.rows
    for number in function.loop(function.first_row * heads_in_row, function.end_row * heads_in_row):
        kernel.start_head(number)
        for first in function.loop(0, kernel.length, QUERY_BLOCK):
            kernel.emit_block(first)


class _Kernel:
    """What the two passes share. A panel is as many queries as a tile is wide.

    On the stack, a block of queries lies panel by panel. Each panel has a row for each key or feature.
    """

    def __init__(self, function: KernelFunction, routine: Routine) -> None:
        assert isinstance(routine.op, Attention)
        self.function, self.rule, specs = function, routine.op.rule, routine.arguments
        self.arguments = [function.argument(position, spec.dtype) for position, spec in enumerate(specs)]
        self.batch, self.length, self.heads, self.key_width = specs[0].shape
        _, self.groups, self.count, self.value_width = specs[2].shape
        self.dtype = specs[0].dtype
        self.lanes = function.target.lanes(self.dtype)
        self.panel = _VECTORS * self.lanes
        self.padded_length = ceil_div(self.length, QUERY_BLOCK) * QUERY_BLOCK
        shape = (self.batch, self.heads, self.length, self.count)
        self.masks = Body(function, Loop(shape, (), routine.terms, (), None, 1, None), vector_axis=2)

    def start_head(self, number: Integer) -> None:
        self.number, self.row = number, number // self.heads
        self.head = number - self.row * self.heads
        group = number // (self.heads // self.groups)
        self.keys = self.arguments[1] + group * self.count * self.key_width
        self.values = self.arguments[2] + group * self.count * self.value_width

    def emit_block(self, first: Integer) -> None:
        raise NotImplementedError

    def room(self, rows: int) -> Pointer:
        """Memory on the stack for so many numbers for each query of a block, in whole vectors."""
        return Pointer.on_stack(self.function, self.padded(rows) * QUERY_BLOCK, self.dtype)

    def padded(self, rows: int) -> int:
        return ceil_div(rows, self.lanes) * self.lanes

    def clear(self, start: Pointer, count: int) -> None:
        size = self.function.number(count * self.dtype.itemsize)
        self.function.call_void("llvm.memset.p0.i64", [f"ptr {start.text}", "i8 0", size, "i1 false"])

    def filled(self, number: float, lanes: int | None = None) -> Value:
        return self.function.number(number, self.dtype).spread(lanes or self.lanes)

    def at_query(self, array: Pointer, query: Integer, width: int) -> Pointer:
        """A query's features in an array of [batch, length, heads, width]."""
        return array + ((self.row * self.length + query) * self.heads + self.head) * width

    def queries(self, first: Integer, step: int) -> Iterator[Integer]:
        """Loop over the block that starts at the query `first`, up to its last panel that holds any query."""
        end = ceil_div(self.length, self.panel) * self.panel
        return self.function.loop(0, self.function.smaller(end - first, QUERY_BLOCK), step)

    def keys_seen(self, queries_end: Integer) -> Integer:
        """How many keys the queries before this one need, in whole tiles or up to the last key."""
        if not self.rule.causal:
            return self.count
        return self.function.smaller((queries_end + _ROWS - 1) // _ROWS * _ROWS, self.count)

    def panels(self, first: Integer, first_key: Integer) -> Iterator[tuple[Integer, Integer]]:
        """Loop over the panels that see any of a block of keys: where each starts, and how many it needs."""
        function = self.function
        for panel in self.queries(first, self.panel):
            count = function.smaller(self.keys_seen(first + panel + self.panel) - first_key, _KEY_BLOCK)
            with function.when(function.number(count) > 0):
                yield panel, count

    def squares(
        self, first: Integer, room: Pointer, width: int
    ) -> Iterator[tuple[Integer, Integer, Lanes, Pointer]]:
        """Loop over squares of queries by features: the first of each, the lanes, and a place in `room`."""
        for query in self.queries(first, self.lanes):
            panel = query & -self.panel
            for feature, lanes in self.function.vectors(0, width, self.lanes):
                yield (
                    query,
                    feature,
                    lanes,
                    room + (panel * self.padded(width) + feature * self.panel + query - panel),
                )

    def load_block(self, array: Pointer, first: Integer, width: int, copy: Pointer | None = None) -> Pointer:
        """A block's features in panels, with zeros past the last query. `copy` gets them untransposed."""
        function, room = self.function, self.room(width)
        for query, feature, lanes, place in self.squares(first, room, width):
            rows = []
            for each in range(self.lanes):
                index = first + query + each
                source = self.at_query(array, function.smaller(index, self.length - 1), width) + feature
                rows.append(source.load(self.lanes, lanes.mask))
                if self.length % self.panel:
                    rows[-1] = where(function.number(index) < self.length, rows[-1], 0)
                if copy:
                    strip = feature & -self.panel
                    (copy + (strip * QUERY_BLOCK + (query + each) * self.panel + feature - strip)).store(
                        rows[-1]
                    )
            for each, column in enumerate(transposed(rows)):
                (place + each * self.panel).store(column)
        return room

    def store_block(
        self, room: Pointer, array: Pointer, first: Integer, width: int, factors: Pointer | None = None
    ) -> None:
        """Store a block's features from their panels, each query's times its factor."""
        for query, feature, lanes, place in self.squares(first, room, width):
            columns = [(place + each * self.panel).load(self.lanes) for each in range(self.lanes)]
            if factors:
                columns = [column * (factors + query).load(self.lanes) for column in columns]
            for each, row in enumerate(transposed(columns)):
                index = first + query + each
                with self.below(index, self.length, self.panel):
                    (self.at_query(array, index, width) + feature).store(row, lanes.mask)

    def below(self, index: Integer, end: int, step: int) -> AbstractContextManager[None]:
        """Write code for an index that may pass the end of its axis, unless that has whole steps."""
        return self.function.when(self.function.number(index) < end) if end % step else nullcontext()

    def tile(self, rows: int, vectors: int = _VECTORS) -> Sums:
        return [[Variable(self.filled(0)) for _ in range(vectors)] for _ in range(rows)]

    def multiply(
        self, sums: Sums, left: Sequence[Pointer], stride: int, right: Pointer, terms: Integer
    ) -> None:
        """Add a product to a tile. Each row's terms lie `stride` apart in `left`, and `right` is a panel."""
        times = math.gcd(terms, _UNROLLED) if isinstance(terms, int) else 1
        for term in self.function.unrolled(0, terms, times):
            columns = [
                (right + (term * self.panel + n * self.lanes)).load(self.lanes) for n in range(len(sums[0]))
            ]
            for start, row in zip(left, sums, strict=True):
                factor = start[term * stride].spread(self.lanes)
                for total, column in zip(row, columns, strict=True):
                    total.set(multiply_add(factor, column, total.get()))

    def dot_products(
        self, pairs: Pointer, width: int, first_key: Integer, count: Integer, panel: Pointer, result: Pointer
    ) -> None:
        """Multiply each of some keys, or their values, with each query of a panel."""
        for key in self.function.loop(0, count, _ROWS):
            keys = (self.function.smaller(first_key + key + each, self.count - 1) for each in range(_ROWS))
            rows, sums = [pairs + each * width for each in keys], self.tile(_ROWS)
            self.multiply(sums, rows, 1, panel, width)
            (result + key * self.panel).store_all(total.get() for total in itertools.chain(*sums))

    def add_over_keys(
        self,
        pairs: Pointer,
        width: int,
        count: Integer,
        weights: Pointer,
        panel: Pointer,
        decays: Sequence[Value] = (),
    ) -> None:
        """Add a weighted sum of some keys or values to a panel, after that is multiplied by any `decays`."""
        for feature, height in self.function.tiles(0, width, _ROWS, width):
            sums = self.tile(height)
            self.multiply(sums, [pairs + (feature + each) for each in range(height)], width, weights, count)
            for position, total in enumerate(itertools.chain(*sums)):
                place = panel + (feature * self.panel + position * self.lanes)
                old = place.load(self.lanes)
                place.store(
                    multiply_add(old, decays[position % _VECTORS], total.get())
                    if decays
                    else old + total.get()
                )

    def mask_terms(self, query: Integer, key: Integer) -> Mapping[int, Value]:
        """The terms of the rule's masks, for one key and a panel of queries."""
        lanes = self.function.first_lanes(
            self.panel, self.length - query if self.length % self.panel else self.panel
        )
        return self.masks.compute(dict(enumerate((self.row, self.head, query, key))), lanes)

    def score(self, product: Value, query: Integer, key: Integer) -> Value:
        rule, terms = self.rule, self.mask_terms(query, key)
        score = product * rule.scale
        if rule.bias is not None:
            score = score + terms[rule.bias]
        return self.where_seen(score, query, key, -math.inf)

    def where_seen(self, value: Value, query: Integer, key: Integer, otherwise: float) -> Value:
        if self.rule.seen is not None:
            value = where(self.mask_terms(query, key)[self.rule.seen], value, otherwise)
        if self.rule.causal:
            ahead = self.function.number(key - query).astype(INT32)
            value = where(self.function.numbers(range(self.panel), INT32) < ahead, otherwise, value)
        return value

    def dropped(self, query: Integer, key: Integer, *values: Value) -> list[Value]:
        """These values after dropout, under one mask."""
        rule = self.rule
        scaled = [each if rule.kept_scale == 1 else each * rule.kept_scale for each in values]
        kept = None if rule.kept is None else self.mask_terms(query, key)[rule.kept]
        return scaled if kept is None else [where(kept, each, 0) for each in scaled]

    def each_key(self, first_key: Integer, count: Integer) -> Iterator[tuple[Integer, Integer]]:
        """Loop over a panel's scores: each key, and the place of its row.

        A row is taken as one long vector, whose parts LLVM interleaves. An exponential and dropout's hash
        get a loop each, since in one they run out of registers and wait for each other.
        """
        return ((first_key + key, key * self.panel) for key in self.function.loop(0, count))

    def statistics(self, array: Pointer, first: Integer) -> tuple[Pointer, Pointer]:
        """Where a block's largest scores lie, and the inverses of its totals."""
        start = array + (self.number * 2 * self.padded_length + first)
        return start, start + self.padded_length


class _Forward(_Kernel):
    def emit_block(self, first: Integer) -> None:
        function, lanes, key_width, value_width = self.function, self.lanes, self.key_width, self.value_width
        largest, totals = self.statistics(self.arguments[4], first)
        queries = self.load_block(self.arguments[0], first, key_width)
        output, scores = (
            self.room(value_width),
            Pointer.on_stack(function, _KEY_BLOCK * self.panel, self.dtype),
        )
        self.clear(output, self.padded(value_width) * QUERY_BLOCK)
        for query in self.queries(first, lanes):
            (largest + query).store(self.filled(float(np.finfo(self.dtype).min)))
            (totals + query).store(self.filled(0))
        for first_key in function.loop(0, self.keys_seen(first + QUERY_BLOCK), _KEY_BLOCK):
            for panel, count in self.panels(first, first_key):
                self.dot_products(
                    self.keys, key_width, first_key, count, queries + panel * self.padded(key_width), scores
                )
                decays = self._softmax(
                    scores, first + panel, first_key, count, largest + panel, totals + panel
                )
                values, sums = (
                    self.values + first_key * value_width,
                    output + panel * self.padded(value_width),
                )
                self.add_over_keys(values, value_width, count, scores, sums, decays)
        for query in self.queries(first, lanes):
            total = (totals + query).load(lanes)
            (totals + query).store(
                1 / (maximum(total, self.filled(1)) if self.rule.may_see_nothing else total)
            )
        self.store_block(output, self.arguments[3], first, value_width, totals)

    def _softmax(
        self,
        scores: Pointer,
        query: Integer,
        first_key: Integer,
        count: Integer,
        largest: Pointer,
        totals: Pointer,
    ) -> list[Value]:
        """Turn a panel's products into powers. Gives the factors by which the earlier keys' powers shrink."""
        panel = self.panel
        most, total = Variable(old := largest.load(panel)), Variable(self.filled(0, panel))
        for key, place in self.each_key(first_key, count):
            score, so_far = self.score((scores + place).load(panel), query, key), most.get()
            (scores + place).store(score)
            most.set(where(score > so_far, score, so_far))  # A NaN reaches the total by itself.
        largest.store(new := most.get())
        for _, place in self.each_key(first_key, count):
            (scores + place).store(power := exp((scores + place).load(panel) - new))
            total.set(total.get() + power)
        if self.rule.kept is not None or self.rule.kept_scale != 1:
            for key, place in self.each_key(first_key, count):
                (scores + place).store(*self.dropped(query, key, (scores + place).load(panel)))
        decay = exp(old - new)
        totals.store(multiply_add(totals.load(panel), decay, total.get()))
        return [decay.shuffle(decay, range(x, x + self.lanes)) for x in range(0, panel, self.lanes)]


class _Backward(_Kernel):
    def start_head(self, number: Integer) -> None:
        super().start_head(number)
        self.of_keys = self.arguments[7] + number * self.count * self.key_width
        self.of_values = self.arguments[8] + number * self.count * self.value_width
        self.clear(self.of_keys, self.count * self.key_width)
        self.clear(self.of_values, self.count * self.value_width)

    def emit_block(self, first: Integer) -> None:
        function, key_width, value_width = self.function, self.key_width, self.value_width
        plain_queries, plain_given = (
            self.room(ceil_div(x, self.panel) * self.panel) for x in (key_width, value_width)
        )
        queries = self.load_block(self.arguments[0], first, key_width, plain_queries)
        given = self.load_block(self.arguments[3], first, value_width, plain_given)
        means, of_queries = self.room(1), self.room(key_width)
        for query in self.queries(first, 1):
            means[query] = self.at_query(
                self.arguments[4], function.smaller(first + query, self.length - 1), 1
            )[0]
        self.clear(of_queries, self.padded(key_width) * QUERY_BLOCK)
        weights, of_scores = self.room(_KEY_BLOCK), self.room(_KEY_BLOCK)
        seen = self.keys_seen(first + QUERY_BLOCK)
        for first_key in function.loop(0, seen, _KEY_BLOCK):
            for panel, count in self.panels(first, first_key):
                own, gradients = weights + panel * _KEY_BLOCK, of_scores + panel * _KEY_BLOCK
                for_keys, for_values = panel * self.padded(key_width), panel * self.padded(value_width)
                self.dot_products(self.keys, key_width, first_key, count, queries + for_keys, own)
                self.dot_products(self.values, value_width, first_key, count, given + for_values, gradients)
                self._softmax(own, gradients, first + panel, first_key, count, means + panel)
                self.add_over_keys(
                    self.keys + first_key * key_width, key_width, count, gradients, of_queries + for_keys
                )
            keys = first_key, function.smaller(first_key + _KEY_BLOCK, seen)
            self._add_over_queries(weights, plain_given, self.of_values, value_width, first, keys)
            self._add_over_queries(of_scores, plain_queries, self.of_keys, key_width, first, keys)
        self.store_block(of_queries, self.arguments[6], first, key_width)

    def _softmax(
        self,
        weights: Pointer,
        gradients: Pointer,
        query: Integer,
        first_key: Integer,
        count: Integer,
        means: Pointer,
    ) -> None:
        """Turn a panel's products into its weights, and the weights' gradients into the products'."""
        panel = self.panel
        largest, inverse, mean = (x.load(panel) for x in (*self.statistics(self.arguments[5], query), means))
        for key, place in self.each_key(first_key, count):
            score = self.score((weights + place).load(panel), query, key)
            (weights + place).store(exp(score - largest) * inverse)
        for key, place in self.each_key(first_key, count):
            weight = (weights + place).load(panel)
            kept_weight, given = self.dropped(query, key, weight, (gradients + place).load(panel))
            (weights + place).store(kept_weight)
            gradient = self.where_seen((given - mean) * weight, query, key, 0)
            (gradients + place).store(gradient * self.rule.scale)

    def _add_over_queries(
        self,
        weights: Pointer,
        features: Pointer,
        result: Pointer,
        width: int,
        first: Integer,
        keys: tuple[Integer, Integer],
    ) -> None:
        """For each of a range of keys, add a weighted sum of a block's features to its row of `result`."""
        function = self.function
        for feature, columns in function.tiles(0, width, self.panel, width):
            vectors = [function.first_lanes(self.lanes, left) for left in range(columns, 0, -self.lanes)]
            for key in function.loop(*keys, _ROWS):
                sums = self.tile(_ROWS, len(vectors))
                for panel in self.queries(first, self.panel):
                    with function.when(function.number(key) < self.keys_seen(first + panel + self.panel)):
                        corner = weights + (panel * _KEY_BLOCK + (key - keys[0]) * self.panel)
                        rows = [corner + each * self.panel for each in range(_ROWS)]
                        self.multiply(
                            sums, rows, 1, features + (feature * QUERY_BLOCK + panel * self.panel), self.panel
                        )
                for each, row in enumerate(sums):
                    with self.below(key + each, self.count, _ROWS):
                        for position, (lanes, total) in enumerate(zip(vectors, row, strict=True)):
                            place = result + ((key + each) * width + feature + position * self.lanes)
                            place.store(place.load(self.lanes, lanes.mask) + total.get(), lanes.mask)
