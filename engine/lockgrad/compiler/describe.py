"""What a kernel does and how much, for listings and profiles."""

import math

from lockgrad.compiler.kernel import Address, Apply, Kernel, Loop
from lockgrad.compiler.ops import Copy

_MOST_NAMES = 4


def title(kernel: Kernel) -> str:
    """Such as `matmul 128×256×784 + add, relu`."""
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
    return 2 * math.prod(kernel.shape) if isinstance(kernel, Loop) and kernel.product else 0


def bytes_moved(kernel: Kernel) -> int:
    """Counting each element that it loads or stores once."""
    if not isinstance(kernel, Loop):
        return sum(spec.nbytes for spec in kernel.arguments)

    def touched(address: Address) -> int:
        sizes = zip(kernel.shape, address.strides, strict=True)
        return math.prod(size for size, stride in sizes if stride or address.row is not None)

    return sum(touched(address) * address.dtype.itemsize for address in kernel.addresses())
