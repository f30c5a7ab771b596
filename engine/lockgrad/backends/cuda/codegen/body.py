"""The body of a fused loop: its terms and its stores, for the element at the indices `i0`, `i1`, ..."""

from collections.abc import Iterable

from lockgrad.backends.cuda.codegen import c_math
from lockgrad.backends.cuda.codegen.code import Code, Value, literal, parts
from lockgrad.compiler.kernel import Address, Apply, Index, Load, Loop, Number, Term
from lockgrad.core.dtypes import Shape


class Body:
    def __init__(self, code: Code, loop: Loop) -> None:
        self.code, self.loop = code, loop
        self.values: list[Value] = []
        self.summed = loop.depth
        self.block_length = loop.block_length
        self.blocks = parts(self.summed, self.block_length)

    def sizes(self, axes: Iterable[int]) -> dict[str, int]:
        return {f"i{axis}": self.loop.shape[axis] for axis in axes}

    def define_block_range(self) -> None:
        """`first` and `end`: the terms of the sum, counted through the reduced axes, in number `block`."""
        length = self.block_length
        ragged = f"first + {length} < {self.summed} ? first + {length} : {self.summed}"
        self.code.define(
            first=f"block * {length}", end=ragged if self.summed % length else f"first + {length}"
        )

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
