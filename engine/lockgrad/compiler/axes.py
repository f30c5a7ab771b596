"""Facts about a loop's axes: which can be merged into one, and which arguments are used row by row."""

from collections.abc import Callable
from dataclasses import replace

from lockgrad.compiler.kernel import Address, Index, Load, Loop, Product, Term
from lockgrad.core.dtypes import Shape


def merge_axes(loop: Loop) -> Loop:
    """Join neighbouring axes that every address walks as one: longer loops, fewer ragged ends."""
    for axis in reversed(range(len(loop.shape) - 1)):
        walks = [address.strides for address in loop.addresses()]
        walks += [term.strides for term in loop.terms if isinstance(term, Index)]
        same_kind = (axis in loop.reduced) == (axis + 1 in loop.reduced)
        if same_kind and all(strides[axis] == strides[axis + 1] * loop.shape[axis + 1] for strides in walks):
            loop = _joined(loop, axis)
    return loop


def _joined(loop: Loop, axis: int) -> Loop:
    def renumbered(old: int) -> int:
        return old - (old > axis)

    return replace(
        with_strides(loop, lambda strides: strides[:axis] + strides[axis + 1 :]),
        shape=(*loop.shape[:axis], loop.shape[axis] * loop.shape[axis + 1], *loop.shape[axis + 2 :]),
        reduced=tuple(dict.fromkeys(map(renumbered, loop.reduced))),
        split=None if loop.split is None else renumbered(loop.split),
    )


def with_strides(loop: Loop, change: Callable[[Shape], Shape]) -> Loop:
    def address(old: Address) -> Address:
        return replace(old, strides=change(old.strides))

    def term(old: Term) -> Term:
        match old:
            case Load():
                return Load(address(old.address))
            case Product():
                return Product(address(old.left), address(old.right))
            case Index():
                return replace(old, strides=change(old.strides))
        return old

    stores = tuple(replace(store, address=address(store.address)) for store in loop.stores)
    return replace(loop, terms=tuple(map(term, loop.terms)), stores=stores)


def stays_in_row(loop: Loop, address: Address, size: int) -> bool:
    """Whether each row of the loop touches only its own equal share of a buffer of `size` elements."""
    if loop.split is None or address.row is not None:
        return False
    part = address.strides[loop.split]
    if part * loop.shape[loop.split] != size:
        return False
    others = (axis for axis in range(len(loop.shape)) if axis != loop.split)
    reach = address.offset + sum((loop.shape[axis] - 1) * address.strides[axis] for axis in others)
    return address.offset >= 0 and reach < part
