"""Fused elementwise loops and reductions in CUDA C. Each emitter returns the number of blocks to launch."""

import math
from collections.abc import Iterable

from lockgrad.backends.cuda.codegen import c_math
from lockgrad.backends.cuda.codegen.builder import THREADS, TYPES, Code, Value, literal
from lockgrad.compiler.kernel import Address, Apply, Index, Load, Loop, Number, Store, Term
from lockgrad.compiler.ops import ceil_div
from lockgrad.ir.dtypes import Shape

_WARP = 32
_FEWEST_TERMS = 4  # for a thread; with fewer, its team's barriers take longer than its additions
_ENOUGH_THREADS = 1 << 17  # about as many as a large GPU runs at once


class Body:
    """Writes a fused loop's terms and stores, for the element at the indices `i0`, `i1`, ..."""

    def __init__(self, code: Code, loop: Loop) -> None:
        self.code, self.loop = code, loop
        self.values: list[Value] = []
        self.blocks = ceil_div(loop.depth, loop.block_length)

    def sizes(self, axes: Iterable[int]) -> dict[str, int]:
        return {f"i{axis}": self.loop.shape[axis] for axis in axes}

    def define_block_range(self) -> None:
        """Define `first` and `end`, the range of the sum's terms that belongs to the block `block`."""
        length, depth = self.loop.block_length, self.loop.depth
        end = f"first + {length}"
        ragged = f"{end} < {depth} ? {end} : {depth}"
        self.code.define(first=f"block * {length}", end=ragged if depth % length else end)

    def compute(self, product: Value | None = None) -> None:
        self.values = [] if product is None else [product]
        for term in self.loop.terms[len(self.values) :]:
            self.values.append(self._evaluate(term))

    def store_elements(self) -> None:
        """Do the stores that are no reductions."""
        for store in self.loop.stores:
            if store.reduction is None:
                address = store.address
                condition = "" if address.mask is None else f"if ({self.values[address.mask]}) "
                place = self.result(address) if self.loop.product else self.element(address)
                self.code.write(f"{condition}{place} = {self.values[store.term]};")

    def element(self, address: Address, *more: str) -> str:
        row = [] if address.row is None else [f"{self.values[address.row]} * {address.row_stride}"]
        return f"a{address.argument}[{_weighted_sum(address.strides, address.offset, *row, *more)}]"

    def result(self, address: Address) -> str:
        """Where a finished sum goes: each block has its own results."""
        return self.element(address, *[f"block * {self.loop.result_size}"] * (self.blocks > 1))

    def _evaluate(self, term: Term) -> Value:
        match term:
            case Number(value, dtype):
                return self.code.number(value, dtype)
            case Index(strides, offset, dtype):
                return self.code.value(_weighted_sum(strides, offset), dtype)
            case Load(address):
                text = self.element(address)
                if address.mask is not None:
                    text = f"{self.values[address.mask]} ? {text} : {literal(0, address.dtype)}"
                return self.code.value(text, address.dtype)
            case Apply(op, operands):
                result: Value = op.evaluate(c_math, *(self.values[operand] for operand in operands))
                return result
        raise AssertionError("the matmul kernel computes a product itself")


def _weighted_sum(strides: Shape, offset: int, *more: str) -> str:
    terms = [f"i{axis} * {stride}".removesuffix(" * 1") for axis, stride in enumerate(strides) if stride]
    return " + ".join([*terms, *more, *[str(offset)] * bool(offset)]).replace("+ -", "- ") or "0"


def emit_elementwise(code: Code, loop: Loop) -> int:
    """Write a kernel with a thread for each element."""
    body, count = Body(code, loop), math.prod(loop.shape)
    code.define(element=f"(index)blockIdx.x * {THREADS} + (index)threadIdx.x")
    with code.block(f"if (element < {count})"):
        code.unravel("element", body.sizes(loop.kept))
        body.compute()
        body.store_elements()
    return ceil_div(count, THREADS)


def emit_reduction(code: Code, loop: Loop) -> int:
    """A team of threads for each result. Each member takes every so many terms, and a tree joins them.

    The shapes alone fix the team's size, and so the order of every sum.
    """
    body = Body(code, loop)
    results = body.blocks * loop.result_size
    team, spacing = _team(body, results)
    teams = THREADS // team
    code.define(thread="threadIdx.x", member=f"thread / {spacing} % {team}")
    team_number = f"thread / {team}" if spacing == 1 else f"thread % {teams}"
    code.define(result=f"(index)blockIdx.x * {teams} + {team_number}")
    code.unravel("result", {"block": body.blocks, **body.sizes(loop.kept)})
    body.define_block_range()
    reductions = [store for store in loop.stores if store.reduction]
    terms = loop.block_length // team
    totals = {store: Value(code, f"total{n}", store.total_type(terms)) for n, store in enumerate(reductions)}
    for store, total in totals.items():
        code.write(f"{TYPES[total.dtype]} {total} = {literal(store.identity, total.dtype)};")
    with code.block(f"if (result < {results})"), code.loop("term", "first + member", "end", team):
        code.unravel("term", body.sizes(loop.reduced))
        body.compute()
        body.store_elements()
        for store, total in totals.items():
            _combine(store, total, body.values[store.term].astype(total.dtype))
    if team > 1:
        _join_team(code, totals, team, spacing)
    with code.block(f"if (result < {results} && member == 0)"):
        for store, total in totals.items():
            code.write(f"{body.result(store.address)} = {total};")
    return ceil_div(results, teams)


def _team(body: Body, results: int) -> tuple[int, int]:
    """A team's size, and how far apart its threads are, so that neighbours read neighbouring memory."""
    team = min(_power_of_two_below(body.loop.block_length // _FEWEST_TERMS), THREADS)
    if len(body.loop.shape) - 1 in body.loop.reduced:
        return min(team, max(_power_of_two_below(_ENOUGH_THREADS // results), _WARP)), 1
    side_by_side = min(_power_of_two_below(body.loop.shape[-1]), _WARP)
    team = min(team, THREADS // side_by_side, _power_of_two_below(_ENOUGH_THREADS // results))
    return team, THREADS // team


def _join_team(code: Code, totals: dict[Store, Value], team: int, spacing: int) -> None:
    """Leaves the team's result with its first member. A round writes only places that it does not read."""
    for total in totals.values():
        code.write(f"__shared__ {TYPES[total.dtype]} shared_{total}[{THREADS}];")
    with code.block(f"for (index half = {team // 2}; half > 0; half /= 2)"):
        with code.block("if (member >= half && member < 2 * half)"):
            for total in totals.values():
                code.write(f"shared_{total}[thread] = {total};")
        code.write("__syncthreads();")
        with code.block("if (member < half)"):
            for store, total in totals.items():
                _combine(store, total, code.value(f"shared_{total}[thread + half * {spacing}]", total.dtype))


def _combine(store: Store, total: Value, term: Value) -> None:
    combined = total + term if store.reduction == "sum" else c_math.maximum(total, term)
    total.code.write(f"{total} = {combined};")


def _power_of_two_below(number: int) -> int:
    return 1 << max(number.bit_length() - 1, 0)
