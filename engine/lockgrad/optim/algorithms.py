"""The built-in optimizers. Each is its arguments, its initial state and its update rule."""

from dataclasses import dataclass

from lockgrad.component import Fraction, NonNegative, Positive
from lockgrad.core.functions import maximum
from lockgrad.core.tensor import Tensor
from lockgrad.optim.optimizer import Decaying, Optimizer, Slots, StepInfo


@dataclass(kw_only=True)
class SGD(Decaying):
    """Plain gradient descent."""

    def skips_absent_rows(self, decay: float) -> bool:
        return not decay

    def rule(self, weight: Tensor, gradient: Tensor, state: Slots, update: StepInfo) -> Tensor:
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

    def rule(self, weight: Tensor, gradient: Tensor, state: Slots, update: StepInfo) -> Tensor:
        state["velocity"] = velocity = self.momentum * state["velocity"] + gradient
        return weight - update.rate * (gradient + self.momentum * velocity if self.use_nesterov else velocity)


def average(state: Slots, slot: str, kept: float, value: Tensor) -> Tensor:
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

    def rule(self, weight: Tensor, gradient: Tensor, state: Slots, update: StepInfo) -> Tensor:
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

    def rule(self, weight: Tensor, gradient: Tensor, state: Slots, update: StepInfo) -> Tensor:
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

    def rule(self, weight: Tensor, gradient: Tensor, state: Slots, update: StepInfo) -> Tensor:
        variance = average(state, "square", self.rho, gradient**2)
        if self.centered:
            # Rounding can take the difference below zero where the gradient hardly varies.
            variance = (variance - average(state, "mean", self.rho, gradient) ** 2).relu()
        step = update.rate * gradient / (variance + self.epsilon).sqrt()
        if self.momentum:
            state["velocity"] = step = self.momentum * state["velocity"] + step
        return weight - step


@dataclass(kw_only=True)
class _Moments(Optimizer, abstract=True):
    """Adam and its relatives, which keep running averages of the gradient and of its size."""

    beta1: Fraction = 0.9
    """The share of the gradient's running average that is kept at each step."""
    beta2: Fraction = 0.999
    """The same for the running average of its size."""
    epsilon: Positive = 1e-8
    """Keeps the divisor above zero."""

    def initial_state(self) -> dict[str, float]:
        return {"mean": 0, "square": 0}

    def _mean(self, gradient: Tensor, state: Slots, update: StepInfo) -> Tensor:
        return average(state, "mean", self.beta1, gradient) * update.correction(self.beta1)

    def _divisor(self, square: Tensor, update: StepInfo) -> Tensor:
        return (square * update.correction(self.beta2)).sqrt() + self.epsilon


@dataclass(kw_only=True)
class Adam(_Moments, Decaying):
    """Steps along the average gradient, over the root of the average squared gradient."""

    amsgrad: bool = False
    """Divide by the largest such average so far."""
    lazy_mode: bool = False
    """Move and decay only those rows of a sparse embedding that are in the batch."""

    def initial_state(self) -> dict[str, float]:
        return super().initial_state() | ({"largest_square": 0} if self.amsgrad else {})

    def skips_absent_rows(self, decay: float) -> bool:
        return self.lazy_mode

    def rule(self, weight: Tensor, gradient: Tensor, state: Slots, update: StepInfo) -> Tensor:
        square = average(state, "square", self.beta2, gradient**2)
        if self.amsgrad:
            state["largest_square"] = square = maximum(state["largest_square"], square)
        return weight - update.rate * self._mean(gradient, state, update) / self._divisor(square, update)


@dataclass(kw_only=True)
class AdamW(Adam, name="adamw"):
    """Adam, with weight decay applied to the weights and not through the gradient."""

    weight_decay: NonNegative = 0.01
    """Each step shrinks the weights by this share times the rate."""

    decouples_decay = True

    def rule(self, weight: Tensor, gradient: Tensor, state: Slots, update: StepInfo) -> Tensor:
        decayed = weight * (1 - update.rate * update.decay) if update.decay else weight
        return super().rule(decayed, gradient, state, update)


@dataclass(kw_only=True)
class Adamax(_Moments, Decaying):
    """Adam with the largest recent gradient as its divisor."""

    def initial_state(self) -> dict[str, float]:
        return {"mean": 0, "largest": 0}

    def rule(self, weight: Tensor, gradient: Tensor, state: Slots, update: StepInfo) -> Tensor:
        state["largest"] = largest = maximum(self.beta2 * state["largest"] + self.epsilon, gradient.abs())
        return weight - update.rate * self._mean(gradient, state, update) / largest


@dataclass(kw_only=True)
class Lamb(_Moments):
    """Adam, with each parameter's step scaled to the norm of that parameter."""

    epsilon: Positive = 1e-6
    """Keeps the divisor above zero."""
    lamb_weight_decay: NonNegative = 0.01
    """This share of the weight is added to its step, before the scaling."""
    always_adapt: bool = False
    """Scale the step even for a parameter without weight decay."""

    decouples_decay = True

    @property
    def decay(self) -> float:
        return self.lamb_weight_decay

    def rule(self, weight: Tensor, gradient: Tensor, state: Slots, update: StepInfo) -> Tensor:
        square = average(state, "square", self.beta2, gradient**2)
        step = self._mean(gradient, state, update) / self._divisor(square, update)
        if update.decay:
            step = step + update.decay * weight
        if not (update.decay or self.always_adapt):
            return weight - update.rate * step
        weight_norm, step_norm = ((each**2).sum().sqrt() for each in (weight, step))
        trust = (weight_norm / step_norm).where((weight_norm != 0) & (step_norm != 0), 1)
        return weight - update.rate * trust * step
