"""`lockgrad.grad`: gradients as values, to any order, and the requests for one that it refuses."""

from collections.abc import Iterable

from lockgrad.core.autograd import dense, history, record_op, vjp
from lockgrad.core.context import changed, context, once
from lockgrad.core.functions import ones, zeros
from lockgrad.core.tensor import Operand, Tensor, as_tensor
from lockgrad.errors import GradientError, ShapeError, user_line

_WITHOUT_GRAPH = (
    "it is computed from a gradient that has no history; give `lockgrad.grad` `create_graph=True`, "
    "or `detach()` the gradient if it is meant as a constant"
)


def grad(
    output: Tensor,
    inputs: Tensor | Iterable[Tensor],
    create_graph: bool = False,
    *,
    grad_outputs: Operand | None = None,
    allow_unused: bool = False,
) -> list[Tensor]:
    """The gradient of a single number with respect to each of `inputs`. No tensor's `grad` changes.

    With `create_graph`, the gradients can be differentiated in turn. `grad_outputs` weighs the elements of
    an output that has several. With `allow_unused`, an input that the output does not depend on gets zeros.
    """
    sources = [inputs] if isinstance(inputs, Tensor) else list(inputs)
    _check_output(output, grad_outputs)
    _check_inputs(output, sources, allow_unused)

    def compute() -> list[Tensor]:
        with changed(context, records_gradients=create_graph):
            weights = ones(output.shape) if grad_outputs is None else as_tensor(grad_outputs)
            if weights.shape != output.shape:
                raise ShapeError(f"`grad_outputs` is {list(weights.shape)}, not {list(output.shape)}")
            found = vjp(output, weights.astype(output.dtype), sources, create_graph)
            totals = [dense(found[x]) if x in found else zeros(x.shape, x.dtype) for x in sources]
        return [_with_history(total, output) if create_graph else _without_history(total) for total in totals]

    return list(once(compute))


def _with_history(gradient: Tensor, output: Tensor) -> Tensor:
    """The gradient, as depending on all that `output` does: the slope of a constant one is then zero."""
    result = gradient.detach()
    record_op(result, lambda position, total: None if position else total, (gradient, output), [])
    return result


def _without_history(gradient: Tensor) -> Tensor:
    result = gradient.detach()
    result.no_gradient = _WITHOUT_GRAPH
    return result


def _check_output(output: Tensor, weights: Operand | None) -> None:
    if not isinstance(output, Tensor):
        raise _refusal(f"its output must be one tensor, not a {type(output).__name__}")
    if output.size != 1 and weights is None:
        raise ShapeError(
            f"{user_line()}: `grad` needs a single number, not {list(output.shape)}; where each row of the "
            "output comes from one row of the input, the gradient of `output.sum()` holds every row's"
        )
    if output.no_gradient:
        raise _refusal(output.no_gradient)
    if not output.requires_grad:
        raise _refusal(
            "it has no history; set `requires_grad = True` on the input before it is used, and under "
            "`no_grad` compute the value in a `with lockgrad.enable_grad()` block"
        )


def _check_inputs(output: Tensor, sources: list[Tensor], allow_unused: bool) -> None:
    made, leaves = history(output)
    steps = [tensor.grad_fn for tensor in made]
    behind, skipped = leaves.union(made), {tensor for step in steps for tensor in step.skipped}
    # Eager mode cannot know what a branch that did not run would have used, of all that existed by then.
    last_branch = max((step.creation for step in steps if step.ends_branch), default=-1)
    outside = context.trace.computed_outside if context.trace else set()
    for place, source in enumerate(sources):
        if not isinstance(source, Tensor) or source.dtype.kind != "f":
            raise _refusal(f"input {place} is no tensor of floats")
        label = f"input {place}" + (f" (`{source.name}`)" if source.name else "")
        if not source.requires_grad:
            raise _refusal(f"{label} has no gradient; set its `requires_grad = True` before it is used")
        if source in skipped:
            raise _refusal(f"{label} is used inside the compiled call that returned it; call `grad` in there")
        if (source in outside or not source.traced) and (cut := (leaves & outside) - {source}):
            raise _refusal(
                f"`{cut.pop().name}` was computed outside the compiled function, and may depend on {label}; "
                "compute it inside, or detach it"
            )
        precedes_branch = (source.grad_fn.creation if source.grad_fn else -1) < last_branch
        if not (source in behind or precedes_branch or allow_unused):
            raise _refusal(
                f"it does not depend on {label}; give the very tensor that it was computed from, and slice "
                "the gradient afterwards, or pass `allow_unused=True` to get zeros"
            )


def _refusal(problem: str) -> GradientError:
    return GradientError(f"{user_line()}: `grad` cannot differentiate this value: {problem}")
