"""Optimizers that scale each element's step by the size of its past gradients."""

from dataclasses import dataclass

from lockgrad.core.component import Fraction, NonNegative, Positive
from lockgrad.core.tensor import Tensor
from lockgrad.optim.optimizer import Decaying, State, Update


def average(state: State, slot: str, kept: float, value: Tensor) -> Tensor:
    """Move the running average in `state[slot]` towards `value`."""
    state[slot] = kept * state[slot] + (1 - kept) * value
    return state[slot]


@dataclass(kw_only=True)
class Adagrad(Decaying):
    """Divides by the root of the sum of all squared gradients so far."""

    epsilon: Positive = 1e-6
    """Keeps the divisor above zero."""
    initial_accumulator_value: NonNegative = 0.0
    """Where that sum starts."""

    def initial_state(self) -> dict[str, float]:
        return {"square": self.initial_accumulator_value}

    def skips_absent_rows(self, decay: float) -> bool:
        return not decay

    def rule(self, weight: Tensor, gradient: Tensor, state: State, update: Update) -> Tensor:
        state["square"] = square = state["square"] + gradient**2
        return weight - update.rate * gradient / (square.sqrt() + self.epsilon)


@dataclass(kw_only=True)
class Adadelta(Decaying):
    """Scales by the size of recent steps over that of recent gradients. It suits rates near 1."""

    rho: Fraction = 0.95
    """The share of both running averages that is kept at each step."""
    epsilon: Positive = 1e-6
    """Added to both averages; it sets the size of the first steps."""

    def initial_state(self) -> dict[str, float]:
        return {"square": 0, "step_square": 0}

    def rule(self, weight: Tensor, gradient: Tensor, state: State, update: Update) -> Tensor:
        square = average(state, "square", self.rho, gradient**2)
        step = gradient * ((state["step_square"] + self.epsilon) / (square + self.epsilon)).sqrt()
        average(state, "step_square", self.rho, step**2)
        return weight - update.rate * step


@dataclass(kw_only=True)
class RMSProp(Decaying):
    """Divides by the root of a running average of the squared gradients."""

    rho: Fraction = 0.95
    """The share of the average that is kept at each step."""
    epsilon: Positive = 1e-6
    """Keeps the divisor above zero; it is added inside the root."""
    momentum: NonNegative = 0.0
    """The share of the last step that is added to the next."""
    centered: bool = False
    """Divide by the gradients' deviation about their running mean."""

    def initial_state(self) -> dict[str, float]:
        return (
            {"square": 0}
            | ({"mean": 0} if self.centered else {})
            | ({"velocity": 0} if self.momentum else {})
        )

    def rule(self, weight: Tensor, gradient: Tensor, state: State, update: Update) -> Tensor:
        variance = average(state, "square", self.rho, gradient**2)
        if self.centered:
            # Rounding can take the difference below zero where the gradient hardly varies.
            variance = (variance - average(state, "mean", self.rho, gradient) ** 2).relu()
        step = update.rate * gradient / (variance + self.epsilon).sqrt()
        if self.momentum:
            state["velocity"] = step = self.momentum * state["velocity"] + step
        return weight - step
