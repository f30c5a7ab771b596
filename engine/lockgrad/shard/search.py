"""`auto`: the scheme with the shortest step among those that fit in a device's memory.

It reads no clock, so every rank comes to the same answer.
"""

from collections.abc import Callable

from lockgrad.shard.costs import Machine
from lockgrad.shard.layout import Mesh
from lockgrad.shard.plan import Plan
from lockgrad.shard.schemes import Estimator, Proposal, Scheme

# From time alone to memory alone, in units of the time that sending a byte takes.
_MEMORY_PRICES = (0, 1, 8, 64, 1e9)
_FITTING_PLANS = 3
"""Planning a scheme in full takes a pass over the graph, so the search ends once so many fit."""
_MOST_PLANS = 8


def best_scheme(
    estimator: Estimator, plan_of: Callable[[Scheme], Plan], mesh: Mesh, machine: Machine
) -> Scheme:
    """If none fits, the one that comes closest."""
    data_parallel, *others = _proposals(estimator, mesh, machine)
    leanest = min([data_parallel, *others], key=lambda each: each.weight_bytes)
    pending = sorted(others, key=lambda each: each.seconds)
    planned = [(data_parallel, plan_of(data_parallel.scheme))]

    def fits(plan: Plan) -> bool:
        return plan.memory <= machine.memory

    while pending and len(planned) < _MOST_PLANS and sum(fits(plan) for _, plan in planned) < _FITTING_PLANS:
        _, plan = planned[-1]
        if not fits(plan):  # Nor would those whose weights, with their optimizer's state, are too large.
            growth = 1 + plan.state_bytes / max(plan.parameter_bytes, 1)
            pending = [each for each in pending if each.weight_bytes * growth <= machine.memory]
        planned += [(each, plan_of(each.scheme)) for each in pending[:1]]
        del pending[:1]
    if not any(fits(plan) or each is leanest for each, plan in planned):
        planned.append((leanest, plan_of(leanest.scheme)))
    return min(planned, key=lambda each: (max(each[1].memory, machine.memory), each[1].seconds))[0].scheme


def _proposals(estimator: Estimator, mesh: Mesh, machine: Machine) -> list[Proposal]:
    """Plain data parallelism, and then each other scheme once."""
    found = [estimator.propose(len(mesh.sizes), 0)]
    for batch_axes in reversed(mesh.axes):
        for price in _MEMORY_PRICES:
            proposal = estimator.propose(batch_axes, price / machine.bandwidth)
            if {"columns", "rows"} & set(proposal.scheme.roles.values()) and proposal not in found:
                found.append(proposal)
    return found
