"""Letting a kernel write its result over an operand that nothing reads again.

Logits, their exponentials and their gradient then take one buffer, a block of which stays in the cache.
"""

from collections import Counter
from collections.abc import Iterator, Sequence, Set
from dataclasses import replace

from lockgrad.compiler.kernel import Address, Load, Loop
from lockgrad.compiler.plan import Buffer, Launch


def find_hosts(
    phases: Sequence[Sequence[list[Launch]]], private: Set[Buffer], outside: Set[Buffer]
) -> dict[Buffer, Buffer]:
    """The buffers that can lie in a later one's memory, each with that one. A phase is a list of chains.

    Those in `outside` are known outside the phases, and keep their memory to themselves. A `private` buffer
    holds only a block of rows, so it can host no whole one. The launches are visited from the last to the
    first, so that `needed` holds the buffers that may not be overwritten yet.
    """
    hosts: dict[Buffer, Buffer] = {}
    needed = set(outside)
    for phase in reversed(phases):
        chains = Counter(buffer for chain in phase for buffer in {x for each in chain for x in each.buffers})
        # Another thread may still be reading what two chains use, or what is not read row by row.
        needed |= {buffer for buffer, count in chains.items() if count > 1}
        launches = [launch for chain in phase for launch in chain]
        needed |= {buffer for launch in launches for buffer in set(launch.buffers) - launch.row_wise}
        for launch in reversed(launches):
            free = (launch.writes & launch.row_wise) - outside
            for operand, result in _in_same_place(launch):
                host = hosts.get(result, result)
                if operand not in needed and result in free and (operand in private or host not in private):
                    hosts[operand] = host
                    needed.add(operand)
                    free.remove(result)
            needed.update(launch.buffers)
    return hosts


def _in_same_place(launch: Launch) -> Iterator[tuple[Buffer, Buffer]]:
    """The operands and results of which a loop reads only the element that it is about to write."""
    loop, arguments = launch.kernel, launch.arguments
    if not isinstance(loop, Loop):
        return

    def place(address: Address) -> Address:
        return replace(address, argument=0)

    factors = (loop.product.left, loop.product.right) if loop.product else ()
    unfit = launch.writes | {launch.guard} | {arguments[address.argument] for address in factors}
    places: dict[Buffer, set[Address]] = {}
    for address in (term.address for term in loop.terms if isinstance(term, Load)):
        places.setdefault(arguments[address.argument], set()).add(place(address))
    for store in loop.stores:
        for operand, read_at in places.items():
            if store.reduction is None and operand not in unfit and read_at == {place(store.address)}:
                yield operand, arguments[store.address.argument]
