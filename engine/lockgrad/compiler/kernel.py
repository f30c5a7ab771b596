"""Kernels, as every back end gets them.

They are plain values that name no buffer, so equal kernels, as in repeated blocks, are compiled once.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from lockgrad.compiler.ops import Copy
from lockgrad.core.dtypes import DType, Shape, Spec
from lockgrad.core.ops.elementwise import Pointwise
from lockgrad.core.ops.op import Constant, Op
from lockgrad.core.summation import RUN, is_long, total_type


@dataclass(frozen=True)
class Address:
    """Element `offset + index · strides + row · row_stride` of one of the kernel's arguments."""

    argument: int
    dtype: DType
    strides: Shape
    offset: int = 0
    row: int | None = None
    """The term that holds an id, for a lookup in a table."""
    row_stride: int = 0
    mask: int | None = None
    """A boolean term. Where it is false, a load gives zero and a store does nothing."""


@dataclass(frozen=True)
class Load:
    address: Address


@dataclass(frozen=True)
class Number(Constant):
    """A constant, written into the kernel's code."""


@dataclass(frozen=True)
class Index:
    """The integer `offset + index · strides`."""

    strides: Shape
    offset: int
    dtype: DType


@dataclass(frozen=True)
class Product:
    """The sum of `left * right` over the loop's reduced axes. `right` has stride 1 on the last kept axis."""

    left: Address
    right: Address


@dataclass(frozen=True)
class Apply:
    op: Pointwise
    operands: tuple[int, ...]
    """Earlier terms, by position."""


Term = Load | Number | Index | Product | Apply


@dataclass(frozen=True)
class Store:
    term: int
    address: Address
    reduction: Literal["sum", "max"] | None = None

    def total_type(self, terms: int) -> DType:
        """The type in which its reduction takes in so many terms, one after another."""
        dtype = self.address.dtype
        return total_type(terms, dtype) if self.reduction == "sum" else dtype


@dataclass(frozen=True)
class Loop:
    """At each index of `shape`: compute the terms in order, then do the stores.

    A store with a reduction combines its term over the `reduced` axes. A `Product` sums over them
    too; it is then the first term, and the other terms are computed once per finished sum.
    """

    shape: Shape
    reduced: tuple[int, ...]
    terms: tuple[Term, ...]
    stores: tuple[Store, ...]
    split: int | None
    """The axis along which the work can be shared out."""
    rows: int
    """The equal parts of that axis that work is counted in. A row may span several of its indices."""
    block: int | None
    """If set, the split axis is reduced, apart for each block of this many rows. The results of
    block b lie b times `result_size` further on."""

    @property
    def kept(self) -> tuple[int, ...]:
        return tuple(axis for axis in range(len(self.shape)) if axis not in self.reduced)

    @property
    def result_size(self) -> int:
        return math.prod(self.shape[axis] for axis in self.kept)

    @property
    def depth(self) -> int:
        """The terms of a whole sum."""
        return math.prod(self.shape[axis] for axis in self.reduced)

    @property
    def block_length(self) -> int:
        """The terms that go into one stored sum. A loop in blocks is split along its first reduced axis."""
        return self.depth if self.block is None else self.depth // self.rows * self.block

    @property
    def adds_in_runs(self) -> bool:
        """Whether its product's sums are so long that each run of terms is first summed by itself."""
        product = self.product
        return product is not None and is_long(self.depth, product.left.dtype) and self.block_length > RUN

    @property
    def row_size(self) -> int:
        return 1 if self.split is None else self.shape[self.split] // self.rows

    @property
    def product(self) -> Product | None:
        return self.terms[0] if isinstance(self.terms[0], Product) else None

    @property
    def copied(self) -> Address | None:
        """If the loop does nothing but copy a view: that view."""
        match self.terms, self.stores:
            case (Load(source), Apply(Copy())), (store,) if not self.reduced and store.address.row is None:
                return source
        return None

    def loaded(self) -> Iterator[Address]:
        for term in self.terms:
            if isinstance(term, Load):
                yield term.address
            elif isinstance(term, Product):
                yield from (term.left, term.right)

    def addresses(self) -> list[Address]:
        return [*self.loaded(), *(store.address for store in self.stores)]


@dataclass(frozen=True)
class Routine:
    """One op that is no plain loop. Its arguments are its inputs, its result, and any scratch memory."""

    op: Op
    arguments: tuple[Spec, ...]
    rows: int


Kernel = Loop | Routine
