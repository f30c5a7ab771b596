"""Moving a scan's products out of its loop, where all the rows together make one large product.

That is done for a row times a shared matrix, such as an input's projection, and for sums over all the
iterations, such as a weight's gradient. What is left in the loop often keeps the batch's rows apart.
"""

from collections.abc import Callable
from dataclasses import replace

from lockgrad.ir.node import Node
from lockgrad.ir.ops.elementwise import ADD, Cast
from lockgrad.ir.ops.reductions import Einsum, Sum
from lockgrad.ir.ops.views import Pad, Reshape, Transpose
from lockgrad.ir.rewrite import Rewriter, ScanResults
from lockgrad.ir.scan import OpenScan, running_sums

Stacks = Callable[[Node], Node]
"""For a node of the loop, the one outside that holds its value in every iteration."""


class Hoist(Rewriter):
    def emit_scan(self, loop: OpenScan, outer: dict[Node, Node], finals: list[Node]) -> ScanResults:
        if loop.iterations.saves_memory:
            return super().emit_scan(loop, outer, finals)
        varying = {*loop.inside, *loop.carries, *loop.rows}

        def is_projection(node: Node) -> bool:
            is_product = isinstance(node.op, Einsum) and node.guard is loop.guard
            return is_product and len(varying.intersection(node.inputs)) == 1

        for node in filter(is_projection, loop.inside):
            if not set(loop.rows).isdisjoint(node.inputs):
                outer[node] = self._for_all_rows(node, varying, outer.__getitem__)
                loop.rows.append(node)
        read = {source for node in loop.inside for source in node.inputs} | {
            *loop.carries.values(),
            *loop.rows,
        }
        later = [node for node in loop.stacked if node not in read and is_projection(node)]
        needed = [source for node in later for source in node.inputs if source in varying]
        sums = {}
        for carry, term in running_sums(loop).items():
            if carry in finals and (factors := _factors(term, varying, loop.guard)) is not None:
                sums[carry] = term
                needed += factors

        stacked = [node for node in (*loop.stacked, *needed) if node not in later and node not in loop.rows]
        finals = [carry for carry in finals if carry not in sums]
        results = super().emit_scan(replace(loop, stacked=stacked), outer, finals)
        results |= {(True, row): outer[row] for row in loop.rows}

        def stack(node: Node) -> Node:
            return results[True, node]

        results |= {(True, node): self._for_all_rows(node, varying, stack) for node in later}
        for carry, term in sums.items():
            results[False, carry] = self.add(ADD, outer[carry], self._total(term, stack))
        return results

    def _for_all_rows(self, product: Node, varying: set[Node], stack: Stacks) -> Node:
        """A product of every iteration, stacked."""
        op = product.op
        assert isinstance(op, Einsum)
        self.current, label = product, op.unused_label
        left, right = (label * (each in varying) for each in product.inputs)
        operands = (stack(each) if each in varying else each for each in product.inputs)
        return self.add(Einsum(left + op.left, right + op.right, label + op.result), *operands)

    def _total(self, node: Node, stack: Stacks) -> Node:
        """The sum of a node over the iterations, from the stacks of its `_factors`."""
        op = node.op
        if isinstance(op, Einsum):
            label = op.unused_label
            op, operands = Einsum(label + op.left, label + op.right, op.result), [*map(stack, node.inputs)]
        elif isinstance(op, Sum):
            self.current = node
            total = self.add(Sum((0, *(axis + 1 for axis in op.axes))), stack(node.inputs[0]))
            return self.reshape(total, node.shape)
        else:
            operands = [self._total(each, stack) for each in node.inputs]
        self.current = node
        return self.add(op, *operands)


def _factors(node: Node, varying: set[Node], guard: Node | None) -> list[Node] | None:
    """The operands of the products and sums that `node` is a linear function of, if it is nothing else."""
    if node not in varying or not node.inputs or node.guard is not guard:
        return None
    if isinstance(node.op, Einsum | Sum):
        return list(node.inputs) if varying.issuperset(node.inputs) else None
    widens = isinstance(node.op, Cast) and node.inputs[0].dtype.kind == "f" == node.dtype.kind
    if not (widens or node.op == ADD or isinstance(node.op, Reshape | Transpose | Pad)):
        return None
    found = [_factors(each, varying, guard) for each in node.inputs]
    return None if None in found else [factor for factors in found for factor in factors or ()]
