"""Kernels as every back end gets them, and what can be worked out from one alone.

A kernel is a plain value that names no buffer, so equal kernels, as in repeated blocks, are compiled once.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from lockgrad.compiler.ops import Attention, Copy, lowest
from lockgrad.ir.dtypes import DType, Shape, Spec
from lockgrad.ir.ops.elementwise import Pointwise
from lockgrad.ir.ops.op import Constant, Op
from lockgrad.ir.ops.reductions import RUN, is_long, total_type

_MOST_NAMES = 4  # of ops, in a kernel's title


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
    last_unmasked: int | None = field(default=None, repr=False, compare=False)
    """The last element that is read at index 0 of the loop's first axis, for padding along the other axes."""


@dataclass(frozen=True)
class Load:
    address: Address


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

    @property
    def identity(self) -> float:
        """The value from which its reduction starts."""
        return 0 if self.reduction == "sum" else lowest(self.address.dtype)

    def total_type(self, terms: int) -> DType:
        """The type of the accumulator in which its reduction takes in so many terms."""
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
    """The number of equal units of work along that axis. A row may span several of its indices."""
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
        """The number of terms in a whole sum."""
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
        """The view that the loop copies, if it does nothing else."""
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

    def walks(self) -> list[Address | Index]:
        """All that has a stride along each of the loop's axes."""
        return [*self.addresses(), *(term for term in self.terms if isinstance(term, Index))]


@dataclass(frozen=True)
class Routine:
    """One op that is no plain loop. Its arguments are its inputs, its result, and any scratch memory."""

    op: Op
    arguments: tuple[Spec, ...]
    rows: int
    terms: tuple[Term, ...] = ()
    """For attention: its masks, in a loop over the scores. What they load are the last arguments."""
    product = copied = None  # as for a loop that neither multiplies nor only copies


Kernel = Loop | Routine


def merge_axes(loop: Loop) -> Loop:
    """Join neighbouring axes that every address walks as one: longer loops, fewer ragged ends."""
    for axis in reversed(range(len(loop.shape) - 1)):
        walks = (walk.strides for walk in loop.walks())
        same_kind = (axis in loop.reduced) == (axis + 1 in loop.reduced)
        if same_kind and all(strides[axis] == strides[axis + 1] * loop.shape[axis + 1] for strides in walks):
            loop = replace(
                without_stride(loop, axis),
                shape=(*loop.shape[:axis], loop.shape[axis] * loop.shape[axis + 1], *loop.shape[axis + 2 :]),
                reduced=tuple(dict.fromkeys(each - (each > axis) for each in loop.reduced)),
                split=None if loop.split is None else loop.split - (loop.split > axis),
            )
    return loop


def without_stride(loop: Loop, axis: int) -> Loop:
    """The loop with one axis's stride taken out of every address and index. Its shape is left as it is."""

    def walk(old: Any) -> Any:
        return replace(old, strides=old.strides[:axis] + old.strides[axis + 1 :])

    def term(old: Term) -> Term:
        match old:
            case Load():
                return Load(walk(old.address))
            case Product():
                return Product(walk(old.left), walk(old.right))
        return walk(old) if isinstance(old, Index) else old

    stores = tuple(replace(store, address=walk(store.address)) for store in loop.stores)
    return replace(loop, terms=tuple(map(term, loop.terms)), stores=stores)


def stays_in_row(loop: Loop, address: Address, size: int) -> bool:
    """Whether each row of the loop touches only its own equal share of a buffer of `size` elements."""
    if loop.split is None or address.row is not None:
        return False
    share = address.strides[loop.split]
    if share * loop.shape[loop.split] != size:
        return False
    if address.last_unmasked is not None and loop.split == 0:
        return address.last_unmasked < share
    others = (axis for axis in range(len(loop.shape)) if axis != loop.split)
    reach = address.offset + sum((loop.shape[axis] - 1) * address.strides[axis] for axis in others)
    return address.offset >= 0 and reach < share


def title(kernel: Kernel) -> str:
    """A kernel's name in listings and profiles, such as `matmul 128×256×784 + add, relu`."""
    if not isinstance(kernel, Loop):
        return f"{str(kernel.op).partition('<')[0]} {'×'.join(map(str, kernel.arguments[0].shape))}"
    names = ["take" for address in kernel.loaded() if address.row is not None]
    lookups = {address.mask for address in kernel.addresses()} - {None}
    bookkeeping = {operand for mask in lookups if mask is not None for operand in _behind(kernel, mask)}
    for position, term in enumerate(kernel.terms):
        if isinstance(term, Apply) and not isinstance(term.op, Copy) and position not in bookkeeping:
            names.append(str(term.op).partition("<")[0])
    names += [store.reduction for store in kernel.stores if store.reduction]
    distinct = list(dict.fromkeys(names))
    listed = ", ".join(distinct[:_MOST_NAMES]) + (", …" if len(distinct) > _MOST_NAMES else "")
    shape = "×".join(map(str, kernel.shape)) or "1"
    if kernel.product:
        return f"matmul {shape}" + (f" + {listed}" if listed else "")
    return f"{listed or 'copy'} {shape}"


def _behind(loop: Loop, position: int) -> set[int]:
    term = loop.terms[position]
    operands = term.operands if isinstance(term, Apply) else ()
    return {position}.union(*(_behind(loop, operand) for operand in operands))


def matmul_operations(kernel: Kernel) -> int:
    if isinstance(kernel, Routine):
        return kernel.op.operations(*kernel.arguments) if isinstance(kernel.op, Attention) else 0
    return 2 * math.prod(kernel.shape) if kernel.product else 0


def bytes_moved(kernel: Kernel) -> int:
    """The bytes that a kernel loads and stores, counting each element once."""
    if not isinstance(kernel, Loop):
        return sum(spec.nbytes for spec in kernel.arguments)

    def touched(address: Address) -> int:
        sizes = zip(kernel.shape, address.strides, strict=True)
        return math.prod(size for size, stride in sizes if stride or address.row is not None)

    return sum(touched(address) * address.dtype.itemsize for address in kernel.addresses())
