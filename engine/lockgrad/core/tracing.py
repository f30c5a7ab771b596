"""Tracing a function into a graph, with its control flow: `switch`, and `if` on a tensor.

While tracing, each node in a branch carries a guard: a boolean that says whether the branch is
reached, its enclosing branches included. A `Merge` then takes the result of the one that ran. So
the graph stays flat, and grows with the sum of the branches, not with their product.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, cast

from lockgrad.core.autograd import as_grad, merge_gradients
from lockgrad.core.context import MAX_PATHS, Journal, Trace, changed, context, once, too_many_paths
from lockgrad.core.slots import same
from lockgrad.core.tensor import Gradient, Tensor, as_condition, as_tensor, placeholder
from lockgrad.core.trees import map_leaves, tensors_in
from lockgrad.errors import ShapeError, TraceError
from lockgrad.ir.dtypes import Spec, common
from lockgrad.ir.graph import Graph
from lockgrad.ir.node import Node
from lockgrad.ir.ops.elementwise import Merge
from lockgrad.ir.ops.views import Reshape

Result = TypeVar("Result")

StepFunction = Callable[..., Mapping[str, Tensor]]
Gradients = dict[Tensor, Gradient | None]


def trace_step(function: StepFunction, specs: Mapping[str, Spec], trace: Trace | None = None) -> Graph:
    """Record what `function` does to inputs of these shapes and types."""
    with trace or Trace() as trace:
        inputs = {name: placeholder(trace, name, *spec) for name, spec in specs.items()}
        results = every_path(lambda: dict(function(**inputs)))
        outputs = {name: as_tensor(result).node for name, result in results.items()}
    return trace.graph(outputs)


def switch(
    cases: Sequence[tuple[Callable[[], Tensor | bool], Callable[[], Result]]], default: Callable[[], Result]
) -> Result:
    """Run the body of the first (condition, body) whose condition holds, or else `default`."""
    trace = context.trace
    if trace is None:
        with changed(context, has_branched=False):
            chosen = next((body for condition, body in cases if condition()), default)
        return cast(Result, map_leaves(_renewed, every_path(chosen)))

    def trace_cases() -> Result:
        outcomes: list[tuple[Node | None, Result]] = []
        with changed(trace, guard=trace.guard):
            for condition, body in cases:
                taken, passed = trace.split(as_condition(as_tensor(every_path(condition))).node)
                trace.guard = taken
                outcomes.append((taken, every_path(body)))
                trace.guard = passed
            outcomes.append((trace.guard, every_path(default)))
        return _merge(trace, outcomes)

    return once(trace_cases)


def every_path(function: Callable[[], Result]) -> Result:
    """Call `function`; while tracing, once for each way through its `if`s on tensors."""
    trace = context.trace
    if trace is not None:
        return once(lambda: _trace_paths(trace, function))
    with changed(context, has_branched=False):
        result = function()
        return cast(Result, map_leaves(_renewed, result)) if context.has_branched else result


def _renewed(leaf: Any) -> Any:
    """An identity op in place of a `Merge`, so that gradients are summed in the order that one gives."""
    if not isinstance(leaf, Tensor) or not leaf.requires_grad:
        return leaf
    renewed = leaf.apply(Reshape(leaf.shape))
    if renewed.grad_fn:
        renewed.grad_fn.ends_branch = True
    return renewed


def _trace_paths(trace: Trace, function: Callable[[], Result]) -> Result:
    outcomes: list[tuple[Node | None, Result]] = []
    path_gradients: list[Gradients] = []
    pending, line = [Journal()], ""
    while pending:
        journal = pending.pop()
        line = journal.events[-1].line if journal.events else line
        if len(outcomes) == MAX_PATHS:
            raise too_many_paths(line)
        with changed(trace, journal=journal, guard=trace.guard):
            try:
                result = function()
            except Exception as error:
                if journal.has_branched:
                    error.add_note("A compiled step traces both sides of an `if` on a tensor.")
                raise
            outcomes.append((trace.guard, result))
        _refuse_stores_in_branch(journal)
        path_gradients.append(dict(context.gradients or {}))
        pending += journal.forks
    if len(outcomes) > 1:
        _keep_gradients(trace, [guard for guard, _ in outcomes], path_gradients)
    try:
        return _merge(trace, outcomes)
    except ShapeError as error:
        raise TraceError(f"{line}: {error}") from None


def _refuse_stores_in_branch(journal: Journal) -> None:
    """Every path is traced, so what one stores in a Python object would hold whichever is taken."""
    before = journal.stored_before_branch
    if before is None or context.python_state is None:
        return
    after = context.python_state.writes()
    for slot in before | after:
        value = after.get(slot, slot.value)
        tensors = tensors_in(value)
        # A tensor that was computed in the branch raises an error of its own wherever else it is used.
        stays_in_branch = tensors and all(each.traced and each.node.guard for each in tensors)
        if not stays_in_branch and not same(before.get(slot, slot.value), value):
            raise TraceError(
                f"{slot.where}: this sets {slot.label} after an `if` on a tensor, and a compiled step "
                "cannot make that depend on the branch; return the value, or `assign` it to an `nn.Buffer`"
            )


def _keep_gradients(trace: Trace, guards: list[Node | None], paths: list[Gradients]) -> None:
    """Leave each tensor the `grad` of the path that runs; zeros, if only other paths give it one."""
    merged: Gradients = {}
    for tensor in dict.fromkeys(tensor for path in paths for tensor in path):
        each = [path[tensor] if tensor in path else trace.first_gradient(tensor) for path in paths]
        merged[tensor] = each[0]
        if any(gradient is not each[0] for gradient in each):
            given = [(guard, value) for guard, value in zip(guards, each, strict=True) if value is not None]
            merged[tensor] = as_grad(merge_gradients(trace, given))
    context.gradients = merged


def _merge(trace: Trace, outcomes: Sequence[tuple[Node | None, Result]]) -> Result:
    guards, results = zip(*outcomes, strict=True)

    def merge_leaves(*leaves: Any) -> Any:
        if all(leaf is leaves[0] for leaf in leaves):
            return _renewed(leaves[0])
        _check_alike(leaves)
        dtype, operands = common([as_tensor(leaf).dtype for leaf in leaves]), []
        for position, guard in enumerate(guards):
            # The reshape changes nothing, but gives the backward pass an op inside the branch.
            with changed(trace, guard=guard):
                leaf = as_tensor(leaves[position]).astype(dtype)
                operands += [Tensor(guard), leaf.apply(Reshape(leaf.shape))]
        del operands[-2]  # The last branch is the one that is left.
        return operands[0].apply(Merge(), *operands[1:])

    return results[0] if len(results) == 1 else cast(Result, map_leaves(merge_leaves, *results))


def _check_alike(leaves: Sequence[Any]) -> None:
    def describe(leaf: Any) -> str:
        if isinstance(leaf, Tensor | int | float):
            return str(list(as_tensor(leaf).shape))
        if isinstance(leaf, dict | tuple | list):
            return f"a {type(leaf).__name__} of {sorted(leaf) if isinstance(leaf, dict) else len(leaf)}"
        return "nothing" if leaf is None else f"a {type(leaf).__name__}"

    found = list(dict.fromkeys(map(describe, leaves)))
    if len(found) > 1 or not isinstance(leaves[0], Tensor | int | float):
        raise ShapeError(f"every branch must give tensors of one shape, but they give {' and '.join(found)}")
