"""What all optimizers share. Each one adds only its initial state and its update rule."""

import dataclasses
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, InitVar, dataclass
from fnmatch import fnmatchcase
from typing import Any, ClassVar, Literal, Self

from lockgrad.core import gradients
from lockgrad.core.component import Component, NonNegative, check_bounds
from lockgrad.core.context import context, no_grad
from lockgrad.core.devices import HOST_UPDATE
from lockgrad.core.dtypes import FLOAT64, INT64
from lockgrad.core.errors import ArgumentError
from lockgrad.core.functions import take, zeros
from lockgrad.core.sparse import Gradient, RowGradient
from lockgrad.core.storage import Deferred
from lockgrad.core.tensor import Tensor
from lockgrad.core.tracing import scope
from lockgrad.nn.module import Module
from lockgrad.optim.clipping import GradClip

Parameters = Module | Mapping[str, Tensor] | Iterable[Tensor]
State = dict[str, Tensor]


@dataclass(frozen=True)
class Update:
    """What an update rule knows besides the tensors of its parameter."""

    rate: Tensor
    count: Tensor
    """The updates so far, this one included."""
    decay: float
    """This parameter's weight decay."""

    def correction(self, beta: float) -> Tensor:
        """1/(1 - beta^t). It is worked out in float64, since the difference is small."""
        return 1 / (1 - beta ** self.count.astype(FLOAT64))


@dataclass
class Optimizer(Component):
    """The rule that turns gradients into new weights."""

    parameters: InitVar[Parameters] = ()
    _: KW_ONLY
    lr: InitVar[float | None] = None
    learning_rate: NonNegative = 0.001
    """The step size; `lr` is the same key. A scheduler starts from it."""
    grad_clip: GradClip | None = None
    """A limit on the gradients."""
    no_decay: tuple[str, ...] = ()
    """Names of parameters that weight decay leaves alone. `*` matches any text, as in `*.bias`."""
    unique: bool = True
    """Sum a sparse gradient's repeated ids before the update. The result is the same either way."""
    target: Literal["device", "cpu"] = "device"
    """With `cpu`, a GPU leaves sparse and host embeddings, and their state, to the host to update."""

    decouples_decay: ClassVar[bool] = False
    """Whether the rule applies the decay itself. If not, the decay is added to the gradient."""

    def initial_state(self) -> dict[str, float]:
        """The tensors that the rule keeps for each parameter, with the number that first fills each."""
        return {}

    def rule(self, weight: Tensor, gradient: Tensor, state: State, update: Update) -> Tensor:
        """The new weight. It replaces the entries of `state` with their new values."""
        raise NotImplementedError

    @property
    def decay(self) -> float:
        raise NotImplementedError

    def skips_absent_rows(self, decay: float) -> bool:
        """Whether a sparse update may leave alone the rows that are not in the batch."""
        return False

    def __post_init__(self, parameters: Parameters, lr: float | None) -> None:
        if lr is not None:
            vars(self)["learning_rate"] = lr
        super().__post_init__()
        self.trained = {name: each for name, each in _by_name(parameters).items() if each.requires_grad}
        self._states = {
            name: {
                slot: Tensor(Deferred.filled(each.spec, fill)) for slot, fill in self.initial_state().items()
            }
            for name, each in self.trained.items()
        }
        for name in filter(self._updates_on_host, self.trained):
            for tensor in (self.trained[name], *self._states[name].values()):
                tensor.on_host = True
        self._count = Tensor(0, INT64)
        self._rate = Tensor(self.learning_rate, FLOAT64)

    def __setattr__(self, name: str, value: Any) -> None:
        """The rate may change at any time. The other arguments are constants in a compiled step."""
        built = "_rate" in vars(self)
        if built and name in self.__dataclass_fields__ and name != "learning_rate":
            raise ArgumentError(name, "cannot change once the optimizer is made; only `learning_rate` can")
        vars(self)[name] = value
        if built and name == "learning_rate":
            if context.trace is not None:
                raise ArgumentError(name, "must be set outside the compiled step, between its calls")
            check_bounds(self)
            self._rate.assign(value)

    def over(self, parameters: Parameters) -> Self:
        """A new optimizer with these arguments, for these parameters."""
        return dataclasses.replace(self, parameters=parameters, lr=None)

    def state_dict(self) -> State:
        """The tensors themselves, not copies."""
        slots = {
            f"{name}.{slot}": each for name, state in self._states.items() for slot, each in state.items()
        }
        return {"count": self._count, **slots}

    def slots(self) -> dict[Tensor, Tensor]:
        """Each tensor that the rule keeps, with the parameter that it is for."""
        return {each: self.trained[name] for name, state in self._states.items() for each in state.values()}

    def zero_grad(self) -> None:
        for parameter in self.trained.values():
            parameter.grad = None

    def step(self, rate: Tensor | float | None = None) -> None:
        """Update every parameter, at `rate` if it is given. A missing gradient counts as zero."""
        with no_grad(), scope("optimizer"):
            self._count.assign(self._count + 1)
            rate = (
                self._rate
                if rate is None
                else Tensor(rate, FLOAT64)
                if isinstance(rate, int | float)
                else rate
            )
            found = self._clipped_gradients()
            for name in self.trained:
                spared = any(fnmatchcase(name, pattern) for pattern in self.no_decay)
                with scope(name + (HOST_UPDATE if self._updates_on_host(name) else " update")):
                    self._update(
                        name, found.get(name), Update(rate, self._count, 0 if spared else self.decay)
                    )

    def _updates_on_host(self, name: str) -> bool:
        parameter = self.trained[name]
        return self.target == "cpu" and (parameter.on_host or getattr(parameter, "sparse", False))

    def _clipped_gradients(self) -> dict[str, Gradient]:
        found = {
            name: gradients.coalesced(gradient) if isinstance(gradient, RowGradient) else gradient
            for name, parameter in self.trained.items()
            if (gradient := parameter.grad) is not None
        }
        if self.grad_clip is None:
            return found
        clipped = self.grad_clip(
            [each.rows if isinstance(each, RowGradient) else each for each in found.values()]
        )
        return {
            name: dataclasses.replace(gradient, rows=new) if isinstance(gradient, RowGradient) else new
            for (name, gradient), new in zip(found.items(), clipped, strict=True)
        }

    def _update(self, name: str, gradient: Gradient | None, update: Update) -> None:
        parameter = self.trained[name]
        stored = {"weight": parameter, **self._states[name]}
        by_rows = self.skips_absent_rows(update.decay)
        if by_rows and isinstance(gradient, RowGradient):
            rows = {slot: take(tensor, gradient.ids) for slot, tensor in stored.items()}
            for slot, new in self._new_values(rows, gradient.rows, update).items():
                stored[slot].assign_rows(gradient.ids, new.astype(parameter.dtype))
            return
        if gradient is None:
            if by_rows and getattr(parameter, "sparse", False):
                return
            gradient = zeros(parameter.shape, parameter.dtype)
        whole = gradients.spread(gradient) if isinstance(gradient, RowGradient) else gradient
        for slot, new in self._new_values(dict(stored), whole, update).items():
            stored[slot].assign(new)

    def _new_values(self, values: State, gradient: Tensor, update: Update) -> State:
        weight = values.pop("weight")
        if update.decay and not self.decouples_decay:
            gradient = gradient + update.decay * weight
        values["weight"] = self.rule(weight, gradient, values, update)
        return values


@dataclass(kw_only=True)
class Decaying(Optimizer, abstract=True):
    weight_decay: NonNegative = 0.0
    """Adds this share of each weight to its gradient."""

    @property
    def decay(self) -> float:
        return self.weight_decay


def in_optimizer(scope_name: str) -> bool:
    """Whether the nodes traced under this scope come from `Optimizer.step`."""
    return scope_name == "optimizer" or scope_name.endswith(" update")


def _by_name(parameters: Parameters) -> Mapping[str, Tensor]:
    if isinstance(parameters, Module):
        return parameters.named_parameters()
    if isinstance(parameters, Mapping):
        return parameters
    return {str(position): parameter for position, parameter in enumerate(dict.fromkeys(parameters))}
