"""Gradient descent, plain and with momentum."""

from dataclasses import dataclass

from lockgrad.core.component import NonNegative
from lockgrad.core.tensor import Tensor
from lockgrad.optim.optimizer import Decaying, State, Update


@dataclass(kw_only=True)
class SGD(Decaying):
    """Plain gradient descent."""

    def skips_absent_rows(self, decay: float) -> bool:
        return not decay

    def rule(self, weight: Tensor, gradient: Tensor, state: State, update: Update) -> Tensor:
        return weight - update.rate * gradient


@dataclass(kw_only=True)
class Momentum(Decaying):
    """Gradient descent along a decaying sum of the gradients."""

    momentum: NonNegative = 0.9
    """The share of that sum that is kept at each step."""
    use_nesterov: bool = False
    """Look one step ahead along the sum."""

    def initial_state(self) -> dict[str, float]:
        return {"velocity": 0}

    def rule(self, weight: Tensor, gradient: Tensor, state: State, update: Update) -> Tensor:
        state["velocity"] = velocity = self.momentum * state["velocity"] + gradient
        return weight - update.rate * (gradient + self.momentum * velocity if self.use_nesterov else velocity)
